//! How many warm servers an offering lacks, and which of them must go.

use std::{collections::HashSet, time::Duration};

use super::{
    Millis, elapsed,
    ids::ShardId,
    lifecycle::State,
    machine::Machine,
    machine_spec::MachineSpec,
    slot::Slot,
    timing::{ScaledDuration, Timing},
};

/// A shard has seen a machine, and has sent any Configure that it decided on, within this time.
const SHARD_ACTS_WITHIN: ScaledDuration = ScaledDuration::from_mins(1);

/// An offering that is still offered.
pub struct Pool<'a> {
    pub wanted: usize,
    pub count: u32,
    /// What its next server would be.
    pub spec: &'a MachineSpec,
}

#[derive(Default)]
pub struct Review<'a> {
    /// The slots to launch into. The shard buys the lowest first, so these are the highest.
    pub to_launch: Vec<u32>,
    /// Each with the reason.
    pub to_delete: Vec<(&'a Machine, &'static str)>,
}

/// `machines` are all of the offering's that are not free slots.
pub fn review<'a>(
    machines: &[&'a Machine],
    pool: Option<&Pool<'_>>,
    purchases: &Purchases<'_>,
) -> Review<'a> {
    let mut review = Review::default();
    let mut members: Vec<_> = machines
        .iter()
        .copied()
        .filter(|machine| is_member(machine))
        .collect();
    // The surplus comes from the end, and only an IDLE machine can be deleted.
    members.sort_by_key(|machine| (machine.phase.state() != State::Idle, machine.since));
    let wanted = pool.map_or(0, |pool| pool.wanted);
    for (rank, machine) in members.iter().enumerate() {
        if machine.phase.state() != State::Idle || machine.spec.is_reserved {
            continue;
        }
        let why = match pool.filter(|_| rank < wanted) {
            None => "its offering keeps fewer warm servers",
            Some(pool) if !is_like(&machine.spec, pool.spec) => "its offering has changed",
            Some(_) if purchases.pass_over(machine) => {
                "its shard bought a new server in its place, and so has written it off"
            }
            Some(_) => continue,
        };
        review.to_delete.push((machine, why));
    }

    if let Some(pool) = pool {
        let room = (pool.count as usize).saturating_sub(machines.len());
        let missing = wanted.saturating_sub(members.len()).min(room);
        let slots = machines.iter().filter_map(|machine| Slot::of(&machine.id));
        let taken: HashSet<_> = slots.map(|slot| slot.index).collect();
        let free = (0..pool.count).rev().filter(|index| !taken.contains(index));
        review.to_launch = free.take(missing).collect();
    }
    review
}

/// A launch that failed counts until its clean-up ends, so that failures do not make a quick loop.
/// A Configure that has yet to stamp the server may give the machine back.
/// The shard keeps a reserved machine too, so that serves as well as a warm one.
pub fn is_member(machine: &Machine) -> bool {
    match machine.phase.state() {
        State::Creating | State::Configuring | State::Failed => machine.spec.is_warm,
        State::Idle => machine.spec.is_listed_as_reserved(),
        _ => false,
    }
}

fn is_like(warm: &MachineSpec, offered: &MachineSpec) -> bool {
    warm.launch_options == offered.launch_options
        && warm.labels == offered.labels
        && warm.zone == offered.zone
}

/// The Creates that shards have sent, in any offering, and that show what a shard has written off.
pub struct Purchases<'a> {
    creating: Vec<&'a Machine>,
    first_shard: Option<&'a ShardId>,
    margin: Duration,
}

impl<'a> Purchases<'a> {
    pub fn among(
        machines: &'a [Machine],
        first_shard: Option<&'a ShardId>,
        timing: &Timing,
        now: Millis,
    ) -> Self {
        let margin = timing.scale(SHARD_ACTS_WITHIN);
        // A Configure that the shard decided on in the same cycle may still be on its way.
        let is_settled_purchase = |machine: &&Machine| {
            machine.phase.state() == State::Creating
                && !machine.spec.is_warm
                && machine.owner.is_some()
                && elapsed(machine.since, now) >= margin / 2
        };
        Self {
            creating: machines.iter().filter(is_settled_purchase).collect(),
            first_shard,
            margin,
        }
    }

    /// A shard takes any IDLE machine that it still knows before it buys one of the same kind.
    fn pass_over(&self, warm: &Machine) -> bool {
        let owner = warm.owner.as_ref().or(self.first_shard);
        self.creating.iter().any(|bought| {
            elapsed(warm.since, bought.since) >= self.margin
                && (owner.is_none() || owner == bought.owner.as_ref())
                && bought.spec.flavor == warm.spec.flavor
                && bought.spec.zone() == warm.spec.zone()
                && bought.spec.labels == warm.spec.labels
                && bought.spec.resources == warm.spec.resources
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{machine::Phase, pairs::pairs};

    fn warm(index: u32, state: State) -> Machine {
        Machine::example(index, state, |spec| spec.is_warm = true)
    }

    /// The slots to launch into, and the number of machines to delete.
    fn outcome(machines: &[Machine], wanted: usize, seconds: u64) -> (Vec<u32>, usize) {
        let spec = &Machine::example(0, State::Idle, |_| {}).spec;
        let pool = Pool {
            wanted,
            count: 5,
            spec,
        };
        let all: Vec<_> = machines.iter().collect();
        let first_shard = ShardId::new("first");
        let purchases = Purchases::among(
            machines,
            Some(&first_shard),
            &Timing::unscaled(),
            seconds * 1000,
        );
        let review = review(&all, Some(&pool), &purchases);
        (review.to_launch, review.to_delete.len())
    }

    #[test]
    fn the_pool_is_filled_within_the_count_and_only_warm_machines_leave_it() {
        let drained = Machine::example(0, State::Idle, |_| {});
        let machines = [warm(4, State::Idle), warm(2, State::Failed), drained];
        assert_eq!(outcome(&machines, 3, 0), (vec![3], 0));
        assert_eq!(outcome(&machines, 5, 0), (vec![3, 1], 0));
        assert_eq!(outcome(&machines, 1, 0), (vec![], 0));
        assert_eq!(outcome(&machines, 0, 0), (vec![], 1));
        assert_eq!(outcome(&[warm(4, State::Configuring)], 1, 0), (vec![], 0));
    }

    #[test]
    fn a_warm_server_that_can_no_longer_serve_is_replaced() {
        let outdated = Machine::example(4, State::Idle, |spec| {
            spec.is_warm = true;
            spec.labels = pairs([("team", "old")]);
        });
        assert_eq!(outcome(&[outdated], 1, 0), (vec![], 1));

        let purchase = |shard: &str, seconds: u64| Machine {
            phase: Phase::Creating(None),
            since: seconds * 1000,
            owner: Some(ShardId::new(shard)),
            ..Machine::example(0, State::Idle, |_| {})
        };
        for (shard, bought, now, deleted) in [
            ("first", 59, 999, 0),
            ("first", 60, 89, 0),
            ("second", 60, 90, 0),
            ("first", 60, 90, 1),
        ] {
            let machines = [warm(4, State::Idle), purchase(shard, bought)];
            assert_eq!(outcome(&machines, 1, now), (vec![], deleted));
        }
    }
}
