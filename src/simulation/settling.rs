//! What must be true once the faults are over.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::{
    clock::now,
    report::{Promise, breach},
    run::Run,
    shards::Player,
};
use crate::{
    api::admin::views::{CostGroup, Stuck},
    domain::{cost::Usage, lifecycle::State},
};

const PATIENCE: Duration = Duration::from_mins(30);
const CYCLES_BETWEEN_CHECKS: usize = 10;
/// Longer than a repair or a roll waits before its next move.
const SETTLED_AFTER: Duration = Duration::from_mins(1);
/// Several passes of every controller.
const QUIET_FOR: Duration = Duration::from_mins(1);
const LEDGER_TOLERANCE: f64 = 0.01;
/// In server-seconds. One takeover weighs more than 1% in a short run.
const LEDGER_SLACK: f64 = 120.0;

impl Run<'_> {
    /// The shards go on listing and calling meanwhile. False if it takes too long.
    pub(super) async fn cycle_until(
        &self,
        what: &str,
        players: &mut [Player<'_>],
        is_done: impl AsyncFn(&[Player<'_>]) -> bool,
    ) -> bool {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            for _ in 0..CYCLES_BETWEEN_CHECKS {
                join_all(players.iter_mut().map(Player::cycle)).await;
            }
            if is_done(players).await {
                tracing::info!("no longer waiting for {what}");
                return true;
            }
        }
        let findings = self.operator().stuck().await;
        let causes: Vec<_> = findings
            .iter()
            .map(|finding| (&finding.cause, &finding.subjects))
            .collect();
        let unsettled = self.unsettled(players, &findings).await;
        breach(
            Promise::Settles,
            format!("waited in vain for {what}: {unsettled:?}; stuck: {causes:?}"),
        );
        false
    }

    pub(super) async fn settle(&self, players: &mut [Player<'_>]) {
        let operator = self.operator();
        let last_change = Cell::new((0, Instant::now()));
        let is_settled = async |players: &[Player<'_>]| {
            let findings = operator.attend_to_findings().await;
            let revision = self.observer.borrow_mut().revision();
            if revision != last_change.get().0 {
                last_change.set((revision, Instant::now()));
            }
            last_change.get().1.elapsed() > SETTLED_AFTER
                && self.unsettled(players, &findings).await.is_empty()
        };
        self.world.get().mend_kubelets();
        if !self
            .cycle_until("the fleet to settle", players, is_settled)
            .await
        {
            return;
        }
        self.check_quiet(players).await;
        self.give_everything_back(players).await;
        self.check_ledger().await;

        let observer = self.observer.borrow();
        for operation in self.calls.borrow().acknowledged.difference(&observer.ended) {
            breach(
                Promise::Settles,
                format!("{operation} was acknowledged, and never ended"),
            );
        }
    }

    /// Each thing that the provider has yet to put right, with the promise that asks for it.
    async fn unsettled(
        &self,
        players: &[Player<'_>],
        findings: &[Stuck],
    ) -> Vec<(Promise, String)> {
        let operator = self.operator();
        let subjects = findings.iter().flat_map(|finding| &finding.subjects);
        let reported: HashSet<_> = subjects.map(|stuck| stuck.subject.id()).collect();
        let mut unsettled = Vec::new();

        for operation in operator
            .ask(async |admin| admin.api.store.pending().await.ok())
            .await
        {
            let (machine, step) = (&operation.machine, &operation.position.step);
            unsettled.push((Promise::Settles, format!("{machine} is at {step:?}")));
        }

        let orders = operator
            .ask(async |admin| admin.api.store.upkeep_orders().await.ok())
            .await;
        let lacks_a_slot = |finding: &Stuck| finding.cause.contains("no slot is free");
        for machine in orders
            .rolls
            .keys()
            .filter(|_| !findings.iter().any(lacks_a_slot))
        {
            unsettled.push((Promise::Settles, format!("{machine} has yet to roll")));
        }

        let machines = operator
            .ask(async |admin| admin.api.store.occupied().await.ok())
            .await;
        let mut recorded = HashSet::new();
        for machine in machines.values().flatten() {
            let server = machine.phase.host().map(|host| &host.server);
            if !server.is_some_and(|id| self.world.get().servers.contains_key(id)) {
                unsettled.push((Promise::OneServer, format!("{} has no server", machine.id)));
            }
            recorded.extend(server);
        }
        for (id, server) in &self.world.get().servers {
            if !recorded.contains(id) && !reported.contains(id.as_str()) {
                unsettled.push((
                    Promise::OneServer,
                    format!("{id} of {} has leaked", server.name()),
                ));
            }
        }

        for player in players {
            if !player.is_demand_met() {
                unsettled.push((Promise::Settles, format!("{:?} is not met", player.demand)));
            }
            let differences = self.differences(player).await;
            unsettled.extend(
                differences
                    .into_iter()
                    .map(|what| (Promise::ShardAgrees, what)),
            );
        }
        unsettled
    }

    /// One case has no cure but a restart of the shard. It missed the reply to a call, and the
    /// machine is CONFIGURED and serves pods.
    async fn differences(&self, player: &Player<'_>) -> Vec<String> {
        let listed = player.listed().await;
        let believed = &player.shard.inventory;
        let mut differences = Vec::new();
        for id in listed
            .keys()
            .chain(believed.keys())
            .collect::<BTreeSet<_>>()
        {
            let states = (
                believed.get(id).map(|known| known.state),
                listed.get(id).copied(),
            );
            let has_no_cure = states == (Some(State::Failed), Some(State::Configured))
                && self.calls.borrow().written_off.contains(id);
            if states.0 != states.1 && !has_no_cure {
                differences.push(format!("the shard's view and ours of {id}: {states:?}"));
            }
        }
        differences
    }

    async fn check_quiet(&self, players: &mut [Player<'_>]) {
        let before = self.observer.borrow_mut().revision();
        let began = Instant::now();
        self.cycle_until("time to pass", players, async |_| {
            began.elapsed() > QUIET_FOR
        })
        .await;
        let changes = self.observer.borrow_mut().revision() - before;
        if changes > 0 {
            breach(Promise::Quiet, format!("{changes} records changed"));
        }
    }

    /// With no demand, and shards that have forgotten what they wrote off, no server may be left.
    async fn give_everything_back(&self, players: &mut [Player<'_>]) {
        self.world.get().steady_demand.clear();
        for player in &mut *players {
            player.shard.restart();
            player.demand.values_mut().for_each(|wanted| *wanted = 0);
        }
        let is_empty = async |players: &[Player<'_>]| {
            let findings = self.operator().attend_to_findings().await;
            let has_no_server = self.world.get().servers.is_empty();
            has_no_server && self.unsettled(players, &findings).await.is_empty()
        };
        self.cycle_until("every server to be deleted", players, is_empty)
            .await;
    }

    async fn check_ledger(&self) {
        let ended = now();
        let is_booked = async |admin: crate::api::admin::Admin| {
            admin
                .costs_this_month()
                .await
                .ok()
                .filter(|costs| costs.until > ended)
        };
        let mut booked = BTreeMap::<_, f64>::new();
        for row in self.operator().ask(is_booked).await.rows {
            let seconds = row.server_hours * 3600.0;
            *booked.entry(None).or_default() += seconds;
            if let CostGroup::Cluster {
                kind: Usage::Cluster,
                cluster,
            } = row.group
            {
                *booked.entry(cluster).or_default() += seconds;
            }
        }
        for (cluster, simulated) in self.server_seconds() {
            let booked = booked.get(&cluster).copied().unwrap_or(0.0);
            let what = format!("{cluster:?}: {booked:.0} s were booked, of {simulated:.0} s");
            tracing::info!("{what}");
            if (booked - simulated).abs() > simulated * LEDGER_TOLERANCE + LEDGER_SLACK {
                breach(Promise::CountedOnce, what);
            }
        }
    }

    /// By cluster, and under `None` for all servers. Time after a machine has failed is no cluster's.
    fn server_seconds(&self) -> BTreeMap<Option<String>, f64> {
        let (world, observer) = (self.world.get(), self.observer.borrow());
        let mut seconds = BTreeMap::<_, f64>::new();
        for server in &world.deleted {
            let failed_at = observer
                .failed_at
                .get(server.name())
                .copied()
                .unwrap_or(now());
            let mut end = server.deleted_at.unwrap();
            for (since, cluster) in server.stamps.iter().rev() {
                let until =
                    |end: u64| Duration::from_millis(end.saturating_sub(*since)).as_secs_f64();
                *seconds.entry(None).or_default() += until(end);
                if let Some(cluster) = cluster {
                    *seconds.entry(Some(cluster.to_string())).or_default() +=
                        until(end.min(failed_at));
                }
                end = end.min(*since);
            }
        }
        seconds
    }
}
