//! Which of an offering's servers its Savings Plan pays for.
//!
//! The plan goes to the offering's slots, and a server in a slot beyond them is priced on demand.
//! OVHcloud would give the plan to that server while a slot is free. But the slot's next server
//! would then cost money that the spend cap was never asked for.
//!
//! The shard never deletes a RESERVED machine, so we must delete those that no plan pays for.

use super::{lifecycle::State, machine::Machine, slot::Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    Reserved,
    OnDemand,
    /// IDLE, and beyond the plan.
    Surplus,
}

/// `plan` is the count of a reserved offering, and `None` for any other offering or for none.
/// Returns `None` for a machine whose clean-up or Delete decides when its server goes.
pub fn cover(machine: &Machine, plan: Option<u32>) -> Option<Cover> {
    let index = Slot::of(&machine.id).map_or(u32::MAX, |slot| slot.index);
    let is_ours_to_delete = plan.is_some() || machine.spec.is_reserved;
    match machine.phase.state() {
        State::Failed | State::Deleting => None,
        _ if index < plan.unwrap_or(0) => Some(Cover::Reserved),
        State::Idle if is_ours_to_delete => Some(Cover::Surplus),
        _ => Some(Cover::OnDemand),
    }
}

#[cfg(test)]
mod tests {
    use super::{Cover::*, *};

    #[test]
    fn a_plan_covers_its_slots_and_only_idle_machines_beyond_them_go() {
        for (state, was_reserved, plan, expected) in [
            (State::Idle, false, Some(3), Some(Reserved)),
            (State::Idle, false, Some(2), Some(Surplus)),
            (State::Idle, true, None, Some(Surplus)),
            (State::Idle, false, None, Some(OnDemand)),
            (State::Configured, true, Some(2), Some(OnDemand)),
            (State::Configured, true, None, Some(OnDemand)),
            (State::Failed, true, None, None),
        ] {
            let machine = Machine::example(2, state, |spec| spec.is_reserved = was_reserved);
            assert_eq!(cover(&machine, plan), expected, "{state} {plan:?}");
        }
    }
}
