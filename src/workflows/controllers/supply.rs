//! Keeps each offering's free slots true to what the cloud can deliver.

use std::collections::{BTreeMap, BTreeSet};

use super::findings;

use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        cost::Spend,
        finding::{Finding, Subject},
        ids::Region,
        supply, text,
    },
    store::{
        findings::Topic,
        offerings::{OfferingUpdate, StoredOffering},
    },
    workflows::worker_context::WorkerContext,
};

/// Applies the stored cloud facts, and withdraws or relists slots. Returns the offerings' regions.
pub async fn reconcile(worker: &WorkerContext) -> Outcome<BTreeSet<Region>> {
    let store = &worker.store;
    let offerings = store.offerings().await?;
    let spend = store.spend().await?;
    let is_decommissioning = store.decommission_order().await?.is_some();
    let mut has_updated = false;
    for published in &offerings {
        let spec = published.offering.spec.machine_spec(&published.facts);
        let by_cloud = match published.danger() {
            Some(_) => Some(0),
            None => supply::max_listed(
                published.backoff.as_ref(),
                published.facts.quota_left,
                worker.timing.offering_back_off,
                published.read_at,
            ),
        };
        let by_cap = spend
            .servers_that_fit(spec.usd_per_hour)
            .filter(|fit| *fit < published.offering.count);
        let by_order = is_decommissioning.then_some(0);
        let max_listed = [by_cloud, by_cap, by_order].into_iter().flatten().min();
        if spec == published.machine_spec && max_listed == published.max_listed {
            continue;
        }
        let updates = [
            OfferingUpdate::MachineSpec(&spec),
            OfferingUpdate::MaxListed(max_listed),
        ];
        store.update_offering(published, &updates).await?;
        has_updated = true;
        if max_listed != published.max_listed
            && published.danger().is_none()
            && max_listed == by_cloud
        {
            log_new_limit(published, max_listed);
        }
    }
    if has_updated {
        store.sync_slots().await?;
    } else {
        keep_equal_prices_equal(worker, &offerings).await?;
    }
    report_full_cap(worker, &offerings, spend).await?;
    Ok(offerings
        .into_iter()
        .map(|published| published.machine_spec.region)
        .collect())
}

/// A shard remembers the price at which it first saw a slot. If equal offerings were first seen on
/// different days, it would fill the one that was a little cheaper then.
async fn keep_equal_prices_equal(worker: &WorkerContext, offerings: &[StoredOffering]) -> Outcome {
    let mut equals = BTreeMap::<_, Vec<_>>::new();
    for stored in offerings
        .iter()
        .filter(|stored| stored.announced_price.is_some())
    {
        let spec = &stored.machine_spec;
        let key = (&spec.flavor, &spec.region, spec.usd_per_hour.to_bits());
        equals.entry(key).or_default().push(stored);
    }
    for group in equals.values() {
        if group
            .iter()
            .any(|stored| stored.announced_price != group[0].announced_price)
        {
            worker.store.announce_again(group).await?;
        }
    }
    Ok(())
}

/// With no free slot to buy, the shard sends no Create that could say why its pods wait.
async fn report_full_cap(
    worker: &WorkerContext,
    offerings: &[StoredOffering],
    spend: Spend,
) -> Outcome {
    let mut found = Vec::new();
    for stored in offerings.iter().filter(|stored| stored.offering.count > 0) {
        if let Some(cap) = spend.cap
            && spend.servers_that_fit(stored.machine_spec.usd_per_hour) == Some(0)
        {
            found.push(Finding {
                code: Code::OverBudget,
                subject: Subject::Offering(stored.offering.id.to_string()),
                cause: format!(
                    "--max-spend of {} an hour has no room for one more of its servers",
                    text::usd(cap.usd())
                ),
                since: stored.read_at,
                usd_per_hour: 0.0,
            });
        }
    }
    findings::save(&worker.store, Topic::Spend, found).await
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
