//! Which of the machines that are leaving may be evicted.

use super::{Hindrance, NO_SPARE, SHARD_IS_SILENT};
use crate::domain::{
    Millis,
    lifecycle::State,
    machine::Machine,
    millis,
    upkeep::{Facts, Planner, Roll, spares::Spares},
};

impl Planner<'_, '_> {
    /// It counts nodes, since nothing links a machine to its replacement.
    pub(super) fn evict_those_replaced(&mut self, roll: &Roll) {
        let mut serving = self.count_serving(roll);
        for machine in self.waiting() {
            let serving_after = serving - usize::from(self.is_in_service(machine));
            let has_new_node = self
                .joined_since(machine.since)
                .any(|new| self.is_seen_well(new));
            if has_new_node && serving_after >= roll.floor && self.may_disturb(machine) {
                self.allow_eviction(machine);
                serving = serving_after;
            }
        }
    }

    /// A shard buys no replacement if its demand has fallen. But a machine is never given up on while
    /// anything else could explain why its replacement is missing.
    pub(super) fn wait_or_give_up(
        &mut self,
        roll: &mut Roll,
        spares: &mut Spares<'_>,
    ) -> Result<(), Hindrance> {
        let Facts { policy, now, .. } = *self.facts;
        let roll_wait = millis(policy.roll_wait);
        let mut hindrance = None;
        for machine in self.waiting() {
            let waiting_since = machine.since.max(roll.counts_from);
            let explanation = self.explain_wait(machine, waiting_since, spares);
            let leaving = self
                .plan
                .upkeep
                .leaving
                .entry(machine.id.clone())
                .or_default();
            leaving.waited_ms = if explanation.is_some() {
                0
            } else {
                leaving.waited_ms + self.step_ms
            };
            if leaving.waited_ms >= roll_wait {
                self.give_up(roll, machine)?;
            } else if now > waiting_since + roll_wait {
                hindrance = hindrance.or(explanation);
            }
        }
        hindrance.map_or(Ok(()), |why| Err(Hindrance::NeedsPerson(why)))
    }

    /// Why the machine has no replacement yet, if that may be for another reason than a fall in demand.
    fn explain_wait(
        &self,
        machine: &Machine,
        waiting_since: Millis,
        spares: &mut Spares<'_>,
    ) -> Option<&'static str> {
        let facts = self.facts;
        let has_spare = spares.take(machine);
        if !facts.is_shard_listing {
            Some(SHARD_IS_SILENT)
        } else if !self.may_disturb(machine) {
            Some("a machine that is DRAINING is held, has the annotation, or cannot be read")
        } else if self.may_replacement_come(waiting_since) {
            Some("a replacement is slow to join, or has failed")
        } else {
            (!has_spare).then_some(NO_SPARE)
        }
    }

    /// A Create names no cluster. So only the early ones count, or a busy fleet would hold the machine
    /// for ever.
    fn may_replacement_come(&self, waiting_since: Millis) -> bool {
        let facts = self.facts;
        let roll_wait = millis(facts.policy.roll_wait);
        let purchase_time = waiting_since..waiting_since + roll_wait;
        facts
            .creating
            .iter()
            .any(|bought| purchase_time.contains(&bought.since))
            || facts
                .members
                .iter()
                .any(|member| member.phase.state() == State::Configuring)
            || self.unproven_since(waiting_since).next().is_some()
            || facts
                .failing
                .is_some_and(|failing| failing.latest_at + roll_wait > facts.now)
    }

    /// A shard reclaims the nodes that it no longer needs. So if a second batch goes unreplaced, it is
    /// more likely that the shard cannot use what it buys.
    fn give_up(&mut self, roll: &mut Roll, machine: &Machine) -> Result<(), Hindrance> {
        if let Some(gave_up_at) = roll.gave_up_at
            && machine.since >= gave_up_at
            && self.joined_since(gave_up_at).next().is_none()
        {
            let why =
                "no node has joined for two batches in a row; check that its shard can make a blob";
            return Err(self.stop(roll, why));
        }
        self.allow_eviction(machine);
        roll.gave_up_at = Some(self.facts.now);
        roll.floor = self.count_serving(roll);
        Ok(())
    }
}
