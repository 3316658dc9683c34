//! Which of an offering's servers its Savings Plan pays for.
//!
//! A plan pays for any `count` servers of its flavor, and OVHcloud bills the rest by the second.
//! The shard never deletes a RESERVED machine, so we must delete those that no plan pays for.

use std::cmp::Reverse;

use super::{
    Millis, elapsed,
    lifecycle::State,
    machine::Machine,
    slot::Slot,
    timing::{ScaledDuration, Timing},
};

/// As long as the shard keeps an IDLE machine that it pays for by the second.
const UNWANTED_AFTER: ScaledDuration = ScaledDuration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    Reserved,
    OnDemand,
    /// IDLE, and beyond the plan.
    Surplus,
}

/// `plan` is the count of a reserved offering, and `None` for any other offering or for none.
/// A FAILED machine is left out, since its clean-up decides when its server goes.
pub fn review<'a>(
    machines: &[&'a Machine],
    plan: Option<u32>,
    timing: &Timing,
    now: Millis,
) -> Vec<(&'a Machine, Cover)> {
    let count = plan.unwrap_or(0);
    let index = |machine: &Machine| Slot::of(&machine.id).map_or(u32::MAX, |slot| slot.index);
    let is_unwanted = |machine: &Machine| {
        let is_long_idle = elapsed(machine.since, now) >= timing.scale(UNWANTED_AFTER);
        machine.phase.state() == State::Idle && (index(machine) >= count || is_long_idle)
    };
    let mut ranked = machines.to_vec();
    ranked.retain(|machine| !matches!(machine.phase.state(), State::Failed | State::Deleting));
    // A machine that has the plan keeps it against an equal, so that prices do not change hands.
    ranked.sort_by_cached_key(|machine| {
        (
            is_unwanted(machine),
            Reverse(machine.spec.is_reserved),
            index(machine),
        )
    });

    let cover_of = |(rank, machine): (u32, &'a Machine)| {
        let is_beyond_plan = rank >= count || index(machine) >= count;
        let is_ours_to_delete = plan.is_some() || machine.spec.is_reserved;
        let cover = if is_unwanted(machine) && is_beyond_plan && is_ours_to_delete {
            Cover::Surplus
        } else if rank < count {
            Cover::Reserved
        } else {
            Cover::OnDemand
        };
        (machine, cover)
    };
    (0..).zip(ranked).map(cover_of).collect()
}

#[cfg(test)]
mod tests {
    use super::{Cover::*, *};

    #[test]
    fn a_plan_covers_busy_machines_first_and_idle_ones_beyond_it_go() {
        let states = [
            State::Idle,
            State::Idle,
            State::Configured,
            State::Idle,
            State::Configured,
        ];
        let machines: Vec<_> = (0..)
            .zip(states)
            .map(|(index, state)| Machine::example(index, state, |spec| spec.is_reserved = true))
            .collect();
        let covers = |plan, minutes: u64| -> Vec<_> {
            let all: Vec<_> = machines.iter().collect();
            let mut reviewed = review(&all, plan, &Timing::unscaled(), minutes * 60_000);
            reviewed.sort_by_key(|(machine, _)| &machine.id);
            reviewed.into_iter().map(|(_, cover)| cover).collect()
        };
        assert_eq!(covers(Some(5), 999), [Reserved; 5]);
        assert_eq!(
            covers(Some(3), 9),
            [Reserved, Reserved, Reserved, Surplus, OnDemand]
        );
        assert_eq!(
            covers(Some(3), 10),
            [Reserved, Surplus, Reserved, Surplus, Reserved]
        );
        assert_eq!(
            covers(None, 0),
            [Surplus, Surplus, OnDemand, Surplus, OnDemand]
        );
    }
}
