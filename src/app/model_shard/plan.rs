//! What the model shard decides in one cycle: acquire, preempt, reclaim and release.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use super::{Inventory, KnownMachine, Need};
use crate::{api::grpc::wire::CapacityType, domain::lifecycle::State};

/// One cycle reclaims this share of a cluster's machines at most, and at least one machine.
const RECLAIM_PERCENT: usize = 5;
const RECLAIM_GRACE_SECONDS: i64 = 600;
const PREEMPT_GRACE_SECONDS: i64 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Create,
    Configure(&'a Need),
    Drain { grace_seconds: i64 },
    Delete,
}

struct Cycle<'i, 'n> {
    inventory: &'i Inventory,
    /// The machines that a need has taken in this cycle.
    claimed: HashSet<&'i str>,
    actions: Vec<(String, Action<'n>)>,
}

/// A FAILED machine gets no action. A cluster that has no need is only ever preempted.
pub fn decide<'n>(
    inventory: &Inventory,
    needs: &'n [Need],
    idle_hold: Duration,
) -> Vec<(String, Action<'n>)> {
    let mut cycle = Cycle {
        inventory,
        claimed: HashSet::new(),
        actions: Vec::new(),
    };
    let mut by_priority: Vec<_> = needs.iter().collect();
    by_priority.sort_by_key(|need| Reverse(need.priority));
    for need in by_priority {
        cycle.meet(need);
    }
    let clusters: BTreeSet<_> = needs.iter().map(|need| &need.cluster).collect();
    for cluster in clusters {
        cycle.reclaim(cluster);
    }
    cycle.release_idle(idle_hold);
    cycle.actions
}

type IsUsable<'a> = &'a dyn Fn(&KnownMachine) -> bool;

impl<'n> Cycle<'_, 'n> {
    /// A DRAINING machine is no supply, so its replacement is bought at once. And a slow drain
    /// makes each cycle preempt again.
    fn meet(&mut self, need: &'n Need) {
        let is_in_cluster = |known: &KnownMachine| known.record.cluster == need.cluster;
        let is_own = |known: &KnownMachine| known.is_own_work;
        let is_lesser =
            |known: &KnownMachine| known.priority() < need.priority && !is_in_cluster(known);
        let any = |_: &KnownMachine| true;
        let preempt = Action::Drain {
            grace_seconds: PREEMPT_GRACE_SECONDS,
        };
        let sources: [(State, IsUsable<'_>, Option<Action<'n>>); 6] = [
            (State::Configured, &is_in_cluster, None),
            (State::Configuring, &is_in_cluster, None),
            (State::Idle, &any, Some(Action::Configure(need))),
            (State::Creating, &is_own, None),
            (State::Speculative, &any, Some(Action::Create)),
            (State::Configured, &is_lesser, Some(preempt)),
        ];
        let mut missing = need.replicas;
        for (state, is_usable, action) in sources {
            for known in self.inventory.cheapest_first(state) {
                let replicas = need.replicas_on(&known.record);
                let id = &known.record.id;
                if missing > 0 && replicas > 0 && is_usable(known) && self.claimed.insert(id) {
                    missing = missing.saturating_sub(replicas);
                    self.actions
                        .extend(action.map(|action| (id.clone(), action)));
                }
            }
        }
    }

    /// The dearest go first.
    fn reclaim(&mut self, cluster: &str) {
        let mut members = self.inventory.cheapest_first(State::Configured);
        members.retain(|known| known.record.cluster == cluster);
        let limit = (members.len() * RECLAIM_PERCENT / 100).max(1);
        members.retain(|known| !self.claimed.contains(known.record.id.as_str()));
        let drain = Action::Drain {
            grace_seconds: RECLAIM_GRACE_SECONDS,
        };
        for known in members.into_iter().rev().take(limit) {
            self.actions.push((known.record.id.clone(), drain));
        }
    }

    fn release_idle(&mut self, idle_hold: Duration) {
        for known in self.inventory.cheapest_first(State::Idle) {
            let is_paid_for = matches!(
                known.record.capacity_type(),
                CapacityType::Reserved | CapacityType::BareMetal
            );
            let is_claimed = self.claimed.contains(known.record.id.as_str());
            if !is_paid_for && !is_claimed && known.since.elapsed() >= idle_hold {
                self.actions.push((known.record.id.clone(), Action::Delete));
            }
        }
    }
}
