//! Watches the clusters' Nodes, repairs the unhealthy ones, and rolls or decommissions machines.
//! `domain::upkeep` decides.

mod actions;
mod fleet;
mod observer;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::future::join_all;
use tokio::time::Instant;

use self::{
    actions::ClusterPass,
    fleet::Fleet,
    observer::{Assignment, Observer},
};
use super::{findings, idle, supervisor::Controller};
use crate::{
    activities::Outcome,
    domain::{
        ids::{ClusterId, MachineId},
        lifecycle::State,
        machine::Machine,
        timing::ScaledDuration,
        upkeep::{self, Facts, health::View, policy::Policy},
    },
    store::{findings::Topic, upkeep::orders::UpkeepOrders},
    workflows::worker_context::WorkerContext,
};

/// A pass reads every machine's record, so it is rarer while nothing is under way.
const INTERVAL_AT_REST: ScaledDuration = ScaledDuration::from_secs(30);

pub struct Upkeep {
    worker: Arc<WorkerContext>,
    policy: Arc<Policy>,
    observers: BTreeMap<ClusterId, Observer>,
    /// Until this time, a pass is needed only if the orders differ from these.
    resting: Option<(Instant, UpkeepOrders)>,
    last_read_took: Duration,
}

#[async_trait]
impl Controller for Upkeep {
    async fn run_once(&mut self) -> Outcome {
        let worker = self.worker.clone();
        let orders = worker.store.upkeep_orders().await?;
        if matches!(&self.resting, Some((until, known)) if *known == orders && Instant::now() < *until)
        {
            return Ok(());
        }
        self.resting = None;
        let began = Instant::now();
        let fleet = Fleet::read(&worker, orders).await?;
        self.last_read_took = began.elapsed();

        let to_roll = fleet.to_roll(&self.policy);
        let is_busy = self.tend_clusters(&fleet, &to_roll).await?;
        let has_deleted = self.delete_idle(&fleet, &to_roll).await?;
        self.forget_finished_orders(&fleet).await?;
        worker
            .store
            .save_outdated_counts(&fleet.count_outdated())
            .await?;
        if !is_busy && !has_deleted {
            self.resting = Some((began + worker.timing.scale(INTERVAL_AT_REST), fleet.orders));
        }
        Ok(())
    }

    /// Reading a very large fleet must leave Redis time for other work.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        tokio::time::sleep(interval.max(self.last_read_took)).await;
    }
}

impl Upkeep {
    pub fn new(worker: Arc<WorkerContext>, policy: Arc<Policy>) -> Self {
        Self {
            worker,
            policy,
            observers: BTreeMap::new(),
            resting: None,
            last_read_took: Duration::ZERO,
        }
    }

    /// Returns whether anything is under way.
    async fn tend_clusters(
        &mut self,
        fleet: &Fleet<'_>,
        to_roll: &HashMap<MachineId, String>,
    ) -> Outcome<bool> {
        let (worker, policy) = (self.worker.clone(), self.policy.clone());
        let clusters = fleet.clusters();
        self.observers
            .retain(|cluster, observer| clusters.contains_key(cluster) && observer.is_running());
        let views: Vec<_> = clusters
            .iter()
            .map(|(cluster, members)| self.view_of(fleet, cluster, members))
            .collect();
        let creating = fleet.in_state(State::Creating);
        let mut spares = fleet.spares();
        let mut is_busy = false;
        let mut passes = Vec::new();
        for ((&cluster, members), view) in clusters.iter().zip(&views) {
            let facts = Facts {
                cluster,
                members,
                view,
                held: &fleet.held,
                to_roll,
                creating: &creating,
                failing: fleet.failing.get(cluster),
                pause: fleet.orders.pause_in_words(Some(cluster)),
                obstacle: fleet.obstacle(members),
                is_shard_listing: fleet.is_shard_listing(members),
                is_decommissioning: fleet.orders.decommission.is_some(),
                policy: &policy,
                timing: &worker.timing,
                now: fleet.now,
            };
            let as_read = fleet.upkeeps.get(cluster).cloned().unwrap_or_default();
            let plan = upkeep::plan(&facts, as_read.upkeep.clone(), &mut spares);
            is_busy |= plan.upkeep.is_timing()
                || plan.upkeep != as_read.upkeep
                || !plan.actions.is_empty();
            let pass = ClusterPass {
                worker: &worker,
                policy: &policy,
                orders: &fleet.orders,
                cluster,
                as_read,
                now: fleet.now,
            };
            passes.push(pass.carry_out(plan));
        }
        let found: Vec<_> = join_all(passes).await.into_iter().collect::<Outcome<_>>()?;
        findings::save(&worker.store, Topic::Upkeep, found.concat()).await?;
        Ok(is_busy)
    }

    /// Starts the cluster's observer, or tells it of the cluster's machines as they are now.
    fn view_of(
        &mut self,
        fleet: &Fleet<'_>,
        cluster: &ClusterId,
        members: &[&Machine],
    ) -> Arc<View> {
        let worker = &self.worker;
        let is_watched = |machine: &&&Machine| {
            machine.phase.state() == State::Configured || machine.removal_reason().is_some()
        };
        let machines: Arc<[_]> = members
            .iter()
            .filter(is_watched)
            .copied()
            .cloned()
            .collect();
        if worker.settings.trusts_hook
            || worker.timing.reconcile_interval.is_zero()
            || machines.is_empty()
        {
            self.observers.remove(cluster);
            return Arc::new(View::Unwatched);
        }
        let is_urgent = fleet
            .upkeeps
            .get(cluster)
            .is_some_and(|stored| stored.upkeep.is_timing());
        let assignment = Assignment {
            machines,
            is_urgent,
        };
        let start = || {
            Observer::start(
                worker.clone(),
                self.policy.clone(),
                cluster.clone(),
                assignment.clone(),
            )
        };
        let observer = self.observers.entry(cluster.clone()).or_insert_with(start);
        observer.assign(assignment);
        observer.view(fleet.now)
    }

    /// A shard takes an IDLE machine before it buys one, so an old one must go too. Returns whether any did.
    async fn delete_idle(
        &self,
        fleet: &Fleet<'_>,
        to_roll: &HashMap<MachineId, String>,
    ) -> Outcome<bool> {
        let is_decommissioning = fleet.orders.decommission.is_some();
        let may_begin = is_decommissioning || self.policy.is_window_open(fleet.now);
        if !may_begin || fleet.orders.pause_in_words(None).is_some() {
            return Ok(false);
        }
        let mut idle = fleet.in_state(State::Idle);
        idle.retain(|machine| !fleet.held.contains(&machine.id));
        let doomed: Vec<_> = if is_decommissioning {
            idle.iter()
                .map(|machine| (machine, upkeep::DECOMMISSIONING))
                .collect()
        } else {
            // A warm server that is being launched again counts, so that a bad image cannot empty a pool.
            let is_moving = |machine: &&Machine| match machine.phase.state() {
                State::Deleting => true,
                State::Creating | State::Failed => machine.spec.is_warm,
                _ => false,
            };
            let moving = fleet.machines.iter().filter(is_moving).count();
            let room = self
                .policy
                .roll_budget
                .of(idle.len() + moving)
                .saturating_sub(moving);
            let queued = idle
                .iter()
                .filter_map(|machine| Some((machine, to_roll.get(&machine.id)?.as_str())));
            queued.take(room).collect()
        };
        for (machine, why) in &doomed {
            idle::delete(&self.worker, machine, why).await?;
        }
        Ok(!doomed.is_empty())
    }

    async fn forget_finished_orders(&self, fleet: &Fleet<'_>) -> Outcome {
        let with_host = fleet
            .machines
            .iter()
            .filter_map(|machine| Some((&machine.id, &machine.phase.serving_host()?.server)));
        let servers: HashMap<_, _> = with_host.collect();
        for (id, order) in &fleet.orders.rolls {
            if servers.get(id) != Some(&&order.server) {
                self.worker.store.forget_roll_order(id, order).await?;
            }
        }
        Ok(())
    }
}
