//! Which machines begin to leave.

use super::{Hindrance, NO_SPARE, SHARD_IS_SILENT};
use crate::domain::{
    machine::{Machine, RemovalReason},
    millis,
    upkeep::{
        Action, ActionKind, DECOMMISSIONING, Planner, Roll, health::EXEMPT_ANNOTATION,
        spares::Spares,
    },
};

impl<'a> Planner<'a, '_> {
    pub(super) fn begin_more(
        &mut self,
        roll: &mut Roll,
        queue: &[&'a Machine],
        spares: &mut Spares<'_>,
    ) -> Result<(), Hindrance> {
        let facts = self.facts;
        if queue.is_empty() {
            return Ok(());
        }
        self.check_window(roll)?;
        if !facts.is_decommissioning {
            self.check_may_buy(roll)?;
        }
        let is_being_repaired = |machine: &Machine| {
            self.plan
                .actions
                .iter()
                .any(|action| action.machine.id == machine.id)
        };
        let mut candidates = queue.to_vec();
        candidates.retain(|machine| self.may_disturb(machine));
        if candidates.is_empty() {
            return Err(self.why_the_rest_stay(roll));
        }
        candidates.retain(|machine| !is_being_repaired(machine));
        if self.waiting().is_empty() {
            let in_service = self
                .configured()
                .filter(|machine| self.is_in_service(machine));
            roll.floor = roll.floor.max(in_service.count());
        }
        let mut room = self.room_in_budget();
        if room == 0 && self.plan.upkeep.count_rolling() == 0 {
            return Err(Hindrance::passing("repairs use up its --roll-budget"));
        }
        // A planned repair is no progress, since its server's state may forbid it in every pass.
        let mut is_moving = !self.plan.upkeep.leaving.is_empty();
        let mut lacks_spare = false;
        for machine in candidates {
            if room == 0 {
                break;
            }
            let (reason, why) = if facts.is_decommissioning {
                (RemovalReason::Decommission, DECOMMISSIONING.into())
            } else if spares.take(machine) {
                (RemovalReason::Roll, facts.to_roll[&machine.id].clone())
            } else {
                lacks_spare = true;
                continue;
            };
            self.plan.actions.push(Action {
                machine,
                kind: ActionKind::Replace(reason),
                why,
            });
            room -= 1;
            is_moving = true;
        }
        if lacks_spare && !is_moving {
            return Err(Hindrance::NeedsPerson(NO_SPARE));
        }
        Ok(())
    }

    /// An annotation may stay for good under `--roll=outdated`, but a decommission is meant to end.
    fn why_the_rest_stay(&self, roll: &Roll) -> Hindrance {
        if self.facts.is_decommissioning && roll.exempt > 0 {
            return Hindrance::NeedsPerson(
                "some of its Nodes have the annotation bigfleet.io/do-not-disturb",
            );
        }
        Hindrance::Passing(format!(
            "the rest are held, have the annotation {EXEMPT_ANNOTATION}, or have yet to be read"
        ))
    }

    fn check_window(&self, roll: &mut Roll) -> Result<(), Hindrance> {
        if self.facts.policy.is_window_open(self.facts.now) {
            return Ok(());
        }
        // What the cluster does until the next window is not the roll's doing.
        if self.plan.upkeep.leaving.is_empty() {
            roll.floor = 0;
            roll.was_halted = true;
        }
        Err(Hindrance::passing("it is outside --roll-window"))
    }

    /// A bad image can give nodes that are Ready and start no pod, so new nodes must be well too.
    fn check_may_buy(&self, roll: &Roll) -> Result<(), Hindrance> {
        if !self.facts.is_shard_listing {
            return Err(Hindrance::NeedsPerson(SHARD_IS_SILENT));
        }
        match self.unproven_since(roll.counts_from).next() {
            Some(new) => Err(Hindrance::Passing(format!(
                "the new machine {} has yet to be seen well",
                new.id
            ))),
            None => Ok(()),
        }
    }

    /// Repairs use up the budget too, though the budget does not hold them back.
    fn room_in_budget(&self) -> usize {
        let upkeep = &self.plan.upkeep;
        let reboot_wait = millis(self.facts.policy.reboot_wait);
        let rebooting = upkeep
            .cases
            .values()
            .filter(|case| case.is_rebooting(reboot_wait));
        let in_use = upkeep.leaving.len() + rebooting.count() + self.plan.actions.len();
        let size = self.configured().count() + self.waiting().len();
        self.facts
            .policy
            .roll_budget
            .of(size)
            .saturating_sub(in_use)
    }
}
