//! What one pass of the `upkeep` controller reads from the store.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::{
    activities::Outcome,
    domain::{
        Millis,
        build::OutdatedCounts,
        cost::Spend,
        elapsed,
        failing_cluster::FailingCluster,
        ids::{ClusterId, MachineId, Region, ShardId},
        lifecycle::{State, WorkflowKind},
        machine::{Host, Machine},
        shards::roster::{Roster, SILENT_AFTER},
        upkeep::{
            policy::{Policy, RollMode},
            spares::{Spares, Supply},
        },
    },
    store::{
        offerings::Standards,
        upkeep::{StoredUpkeep, orders::UpkeepOrders},
    },
    workflows::worker_context::WorkerContext,
};

pub struct Fleet<'a> {
    worker: &'a WorkerContext,
    pub orders: UpkeepOrders,
    pub upkeeps: BTreeMap<ClusterId, StoredUpkeep>,
    pub machines: Vec<Machine>,
    pub held: HashSet<MachineId>,
    pub failing: HashMap<ClusterId, FailingCluster>,
    pub now: Millis,
    standards: Standards,
    spend: Spend,
    roster: Roster,
    untrusted_regions: BTreeSet<Region>,
    is_replace_paused: bool,
}

impl<'a> Fleet<'a> {
    /// The orders and the clusters' records come before the machines, and the offerings after. So every
    /// machine that a record names is seen as it has been since, and no machine is newer than its offering.
    pub async fn read(worker: &'a WorkerContext, orders: UpkeepOrders) -> Outcome<Self> {
        let store = &worker.store;
        let upkeeps = store.upkeeps().await?;
        let machines: Vec<_> = store.occupied().await?.into_values().flatten().collect();
        let regions: BTreeSet<_> = machines
            .iter()
            .map(|machine| &machine.spec.region)
            .collect();
        let mut untrusted_regions = BTreeSet::new();
        for region in regions {
            if !worker.trusts_records(region).await? {
                untrusted_regions.insert(region.clone());
            }
        }
        Ok(Self {
            worker,
            orders,
            upkeeps,
            held: store.holds().await?.into_keys().collect(),
            failing: store.failing_clusters().await?.into_iter().collect(),
            standards: store.standards().await?,
            spend: store.spend().await?,
            roster: store.roster().await?,
            is_replace_paused: store.pauses().await?.contains_key(&WorkflowKind::Replace),
            now: store.now().await?,
            untrusted_regions,
            machines,
        })
    }

    /// With every cluster that has a record, so that the record is cleared.
    pub fn clusters(&self) -> BTreeMap<&ClusterId, Vec<&Machine>> {
        let mut clusters: BTreeMap<_, Vec<_>> = self
            .upkeeps
            .keys()
            .map(|cluster| (cluster, Vec::new()))
            .collect();
        for machine in &self.machines {
            if let Some(binding) = machine.phase.binding() {
                clusters.entry(&binding.cluster).or_default().push(machine);
            }
        }
        clusters
    }

    pub fn in_state(&self, state: State) -> Vec<&Machine> {
        self.machines
            .iter()
            .filter(|machine| machine.phase.state() == state)
            .collect()
    }

    fn at_rest(&self) -> impl Iterator<Item = (&Machine, &Host)> {
        let is_at_rest =
            |machine: &&Machine| matches!(machine.phase.state(), State::Idle | State::Configured);
        self.machines
            .iter()
            .filter(is_at_rest)
            .filter_map(|machine| Some((machine, machine.phase.host()?)))
    }

    /// Each with the reason.
    pub fn to_roll(&self, policy: &Policy) -> HashMap<MachineId, String> {
        let reason = |machine: &Machine, host: &Host| match self.orders.rolls.get(&machine.id) {
            Some(order) if order.server == host.server => Some(order.why.clone()),
            _ if policy.roll == RollMode::Outdated => {
                let create_timeout = self.worker.timing.create_timeout;
                self.standards
                    .of(&machine.spec)
                    .reason_to_roll(host, create_timeout, self.now)
            }
            _ => None,
        };
        self.at_rest()
            .filter_map(|(machine, host)| Some((machine.id.clone(), reason(machine, host)?)))
            .collect()
    }

    pub fn count_outdated(&self) -> OutdatedCounts {
        let mut counts = OutdatedCounts::default();
        for machine in &self.machines {
            if let Some(host) = machine.phase.serving_host() {
                counts.add(&self.standards.of(&machine.spec).judge(host, self.now));
            }
        }
        counts
    }

    pub fn spares(&self) -> Spares<'_> {
        let provider = &self.worker.provider;
        let mut by_offering = HashMap::<_, Vec<_>>::new();
        for machine in &self.machines {
            by_offering
                .entry(machine.spec.offering(provider))
                .or_default()
                .push(machine);
        }
        let offered = self
            .standards
            .offerings
            .iter()
            .filter(|stored| stored.offering.count > 0);
        let supplies = offered.map(|stored| {
            let by_cap = self
                .spend
                .servers_that_fit(stored.machine_spec.usd_per_hour);
            let limits = [stored.max_listed, stored.facts.quota_left, by_cap];
            let machines = by_offering.remove(&stored.offering.id).unwrap_or_default();
            let free = (stored.offering.count as usize).saturating_sub(machines.len());
            Supply {
                id: &stored.offering.id,
                spec: &stored.machine_spec,
                backoff: stored.backoff.as_ref(),
                free_slots: limits
                    .into_iter()
                    .flatten()
                    .fold(free, |free, limit| free.min(limit as usize)),
                machines,
            }
        });
        Spares::new(provider, supplies.collect())
    }

    pub fn obstacle(&self, members: &[&Machine]) -> Option<&'static str> {
        if self.is_replace_paused {
            Some("the workflow replace is paused")
        } else if members
            .iter()
            .any(|machine| self.untrusted_regions.contains(&machine.spec.region))
        {
            Some("the store may be behind, or many servers look lost")
        } else {
            None
        }
    }

    /// Whether the shard of each of these machines has listed lately.
    pub fn is_shard_listing(&self, members: &[&Machine]) -> bool {
        let silent_after = self.worker.timing.scale(SILENT_AFTER);
        let has_listed =
            |shard: &ShardId| elapsed(self.roster.record(shard).listed_at, self.now) < silent_after;
        let owner_has_listed = |machine: &&Machine| {
            machine
                .owner
                .as_ref()
                .or(self.roster.first_shard())
                .is_some_and(has_listed)
        };
        has_listed(&ShardId::shared()) || members.iter().all(owner_has_listed)
    }
}
