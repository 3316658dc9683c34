//! Gathers all that is known of each cluster.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use futures::future::try_join_all;

use super::{
    Admin, Refusal,
    attention::MAX_SUBJECTS,
    grouping,
    shared_traits::Fleet,
    stuck::Item,
    views::{Cluster, Clusters, CostGroup, JoinTimes, Repair},
};
use crate::{
    api::inventory::Cache,
    domain::{
        Millis,
        finding::Subject,
        ids::{ClusterId, ShardId},
        text,
    },
    store::{self, operations::list::PendingOperation},
};

type ByName = BTreeMap<String, Cluster>;

impl Admin {
    /// The clusters that have a machine, a finding, or a cost this month; or else the one that is named.
    pub async fn clusters(&self, name: Option<&str>) -> Result<Clusters, Refusal> {
        let store = &self.api.store;
        let registry = store.registry().await?;
        let pending = store.pending().await?;
        let items = self.all_items(&pending, &registry).await?;
        let first_shard = self.first_shard().await?;

        let mut clusters = ByName::new();
        let cache = self.api.inventory.current().await?;
        add_machines(&mut clusters, &cache, &pending);
        add_findings(
            &mut clusters,
            &cache,
            items,
            first_shard.as_ref(),
            registry.now,
        );
        drop(cache);
        self.add_costs_and_upkeep(&mut clusters).await?;

        if let Some(name) = name {
            if !clusters.contains_key(name) {
                let near = text::near_matches(name, clusters.keys().map(String::as_str));
                return Err(Refusal::NotFound(format!(
                    "no cluster {name:?} has had a machine this month{near}"
                )));
            }
            clusters.retain(|id, _| id == name);
        }
        let with_join_times = clusters.into_iter().map(async |(id, cluster)| {
            let join_times = summarise(store.join_times(&ClusterId::new(&id)).await?);
            store::Result::Ok(Cluster {
                id,
                join_times,
                ..cluster
            })
        });
        Ok(Clusters {
            now: registry.now,
            clusters: try_join_all(with_join_times).await?,
        })
    }

    async fn add_costs_and_upkeep(&self, clusters: &mut ByName) -> store::Result<()> {
        for row in self.costs_this_month().await?.rows {
            if let CostGroup::Cluster {
                cluster: Some(id), ..
            } = row.group
            {
                clusters.entry(id).or_default().usd_this_month += row.usd;
            }
        }
        for roll in self.rolls().await?.clusters {
            let cluster = clusters.entry(roll.cluster.clone()).or_default();
            cluster.roll = Some(roll);
        }
        for (id, stored) in self.api.store.upkeeps().await? {
            for (machine, stage) in stored.upkeep.repairs() {
                let repair = Repair {
                    machine: machine.to_string(),
                    stage: stage.into(),
                };
                clusters
                    .entry(id.to_string())
                    .or_default()
                    .repairs
                    .push(repair);
            }
        }
        Ok(())
    }
}

fn add_machines(clusters: &mut ByName, cache: &Cache, pending: &[Arc<PendingOperation>]) {
    let without_server: HashSet<_> = pending
        .iter()
        .filter(|pending| pending.position.has_no_server())
        .map(|pending| pending.machine.as_str())
        .collect();
    for record in cache.records.after(0) {
        let Some(id) = record.cluster() else { continue };
        let cluster = clusters.entry(id.into()).or_default();
        *cluster.machines.entry(record.state).or_default() += 1;
        if !without_server.contains(record.id()) {
            cluster.spend_usd_per_hour += record.shared.spec.usd_per_hour;
        }
    }
}

fn add_findings(
    clusters: &mut ByName,
    cache: &Cache,
    items: Vec<Item>,
    first_shard: Option<&ShardId>,
    now: Millis,
) {
    let fleet = Fleet::new(
        cache,
        &grouping::group(items.clone(), now, None),
        first_shard,
        now,
    );
    let mut by_cluster = HashMap::<String, Vec<Item>>::new();
    for item in items {
        let cluster = match &item.finding.subject {
            Subject::Machine(id) => fleet.cluster_of(id),
            Subject::Cluster(id) => Some(id.as_str()),
            _ => None,
        };
        if let Some(cluster) = cluster {
            by_cluster.entry(cluster.into()).or_default().push(item);
        }
    }
    for (id, items) in by_cluster {
        let mut findings = grouping::group(items, now, Some(&id));
        for finding in &mut findings {
            fleet.examine(finding);
            finding.subjects.truncate(MAX_SUBJECTS);
        }
        clusters.entry(id).or_default().stuck = findings;
    }
}

/// `times` has the latest last.
fn summarise(mut times: Vec<Millis>) -> Option<JoinTimes> {
    let latest_ms = *times.last()?;
    times.sort_unstable();
    Some(JoinTimes {
        count: times.len(),
        latest_ms,
        median_ms: times[times.len() / 2],
        slowest_ms: *times.last()?,
    })
}
