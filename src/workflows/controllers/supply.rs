//! Keeps each offering's free slots true to what the cloud can deliver.

use std::collections::BTreeSet;

use crate::{
    activities::Outcome,
    domain::{ids::Region, supply},
    store::offerings::{OfferingUpdate, StoredOffering},
    workflows::worker_context::WorkerContext,
};

/// Applies the stored cloud facts, and withdraws or relists slots. Returns the offerings' regions.
pub async fn reconcile(worker: &WorkerContext) -> Outcome<BTreeSet<Region>> {
    let store = &worker.store;
    let offerings = store.offerings().await?;
    let mut has_updated = false;
    for published in &offerings {
        let spec = published.offering.spec.machine_spec(&published.facts);
        let max_listed = match published.danger() {
            Some(_) => Some(0),
            None => supply::max_listed(
                published.backoff.as_ref(),
                published.facts.quota_left,
                worker.timing.offering_back_off,
                published.read_at,
            ),
        };
        if spec == published.machine_spec && max_listed == published.max_listed {
            continue;
        }
        let updates = [
            OfferingUpdate::MachineSpec(&spec),
            OfferingUpdate::MaxListed(max_listed),
        ];
        store.update_offering(published, &updates).await?;
        has_updated = true;
        if max_listed != published.max_listed && published.danger().is_none() {
            log_new_limit(published, max_listed);
        }
    }
    if has_updated {
        store.sync_slots().await?;
    }
    Ok(offerings
        .into_iter()
        .map(|published| published.machine_spec.region)
        .collect())
}

fn log_new_limit(published: &StoredOffering, max_listed: Option<u32>) {
    let offering = published.offering.id.as_str();
    match (max_listed, published.backoff.as_ref()) {
        (None, _) => tracing::info!(
            offering,
            "all of the offering's free slots are listed again"
        ),
        (Some(listed @ ..=1), Some(backoff)) => tracing::warn!(
            offering,
            listed,
            cause = backoff.cause,
            "the offering's free slots are withdrawn"
        ),
        (Some(listed), _) => {
            tracing::info!(
                offering,
                listed,
                "the quota limits the offering's free slots"
            );
        }
    }
}

/// Reads a region's flavors, images and quota, and stores what they mean for its offerings.
pub async fn refresh_cloud_facts(worker: &WorkerContext, region: &Region) -> Outcome {
    let store = &worker.store;
    let mut offerings = store.offerings().await?;
    offerings.retain(|published| published.machine_spec.region == *region);
    if offerings.is_empty() {
        return Ok(());
    }
    let cloud = worker.cloud();
    let sizes = cloud.sizes(region).await?;
    let quota = cloud.quota(region).await?;
    for published in &offerings {
        let Some(&size) = sizes.get(&published.machine_spec.flavor) else {
            continue;
        };
        let quota_left = quota
            .servers_that_fit(size)
            .filter(|quota_left| *quota_left < published.offering.count);
        if published.facts.size != Some(size) || published.facts.quota_left != quota_left {
            let updates = [
                OfferingUpdate::Size(size),
                OfferingUpdate::QuotaLeft(quota_left),
            ];
            store.update_offering(published, &updates).await?;
        }
        // A missing image needs no report here, since each Create fails with that cause.
        if let Ok(ids) = cloud.resolve(&published.machine_spec).await
            && published.facts.image.as_ref() != Some(&ids.image)
        {
            let updates = [OfferingUpdate::Image(&ids.image)];
            store.update_offering(published, &updates).await?;
        }
    }
    Ok(())
}
