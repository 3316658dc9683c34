//! Keeps each offering's free slots true to what the cloud can deliver.

use std::collections::BTreeSet;

use crate::{
    activities::Outcome,
    domain::{ids::Region, supply},
    store::offerings::OfferingUpdate,
    workflows::worker_context::WorkerContext,
};

/// Applies what has been learnt, and withdraws or returns slots. Gives the offerings' regions.
pub async fn reconcile(worker: &WorkerContext) -> Outcome<BTreeSet<Region>> {
    let offerings = worker.store.offerings().await?;
    let mut has_updated = false;
    for published in &offerings {
        let spec = published.offering.spec.machine_spec(&published.facts);
        let backoff = published.backoff.as_ref();
        let quota_left = published.facts.quota_left;
        let max_listed = match published.danger() {
            Some(_) => Some(0),
            None => supply::max_listed(
                backoff,
                quota_left,
                worker.timing.offering_back_off,
                published.read_at,
            ),
        };
        if spec == published.machine_spec && max_listed == published.max_listed {
            continue;
        }
        worker
            .store
            .update_offering(
                published,
                &[
                    OfferingUpdate::MachineSpec(&spec),
                    OfferingUpdate::MaxListed(max_listed),
                ],
            )
            .await?;
        has_updated = true;
        let offering = published.offering.id.as_str();
        match (max_listed, backoff) {
            _ if max_listed == published.max_listed || published.danger().is_some() => {}
            (None, _) => tracing::info!(
                offering,
                "all of the offering's free slots are listed again"
            ),
            (Some(listed @ ..=1), Some(backoff)) => {
                tracing::warn!(
                    offering,
                    listed,
                    cause = backoff.cause,
                    "the offering's free slots are withdrawn"
                );
            }
            (Some(listed), _) => tracing::info!(
                offering,
                listed,
                "the quota limits the offering's free slots"
            ),
        }
    }
    if has_updated {
        worker.store.sync_slots().await?;
    }
    Ok(offerings
        .into_iter()
        .map(|published| published.machine_spec.region)
        .collect())
}

/// Reads a region's flavors, images and quota, and notes what they mean for its offerings.
pub async fn learn(worker: &WorkerContext, region: &Region) -> Outcome {
    let mut offerings = worker.store.offerings().await?;
    offerings.retain(|published| published.machine_spec.region == *region);
    if offerings.is_empty() {
        return Ok(());
    }
    let cloud = &worker.activities.cloud;
    let sizes = cloud.sizes(region).await?;
    let quota = cloud.quota(region).await?;
    for published in &offerings {
        let Some(&size) = sizes.get(&published.machine_spec.flavor) else {
            continue;
        };
        let quota_left = quota
            .servers_that_fit(size)
            .filter(|quota_left| *quota_left < published.offering.count);
        if (Some(size), quota_left) != (published.facts.size, published.facts.quota_left) {
            worker
                .store
                .update_offering(
                    published,
                    &[
                        OfferingUpdate::Size(size),
                        OfferingUpdate::QuotaLeft(quota_left),
                    ],
                )
                .await?;
        }
        // An image that cannot be found fails each Create, which says so.
        if let Ok(resolved_ids) = cloud.resolve(&published.machine_spec).await
            && published.facts.image.as_ref() != Some(&resolved_ids.image)
        {
            worker
                .store
                .update_offering(published, &[OfferingUpdate::Image(&resolved_ids.image)])
                .await?;
        }
    }
    Ok(())
}
