//! A roll shows a machine as DRAINING while it still serves, so that its shard buys a replacement.
//! The machine is evicted only once the cluster can spare it.

use super::{
    Action, ActionKind, DECOMMISSIONING, Facts, Planner, Roll,
    health::{EXEMPT_ANNOTATION, Symptom, View},
    spares::Spares,
};
use crate::domain::{
    Millis,
    code::Code,
    lifecycle::State,
    machine::{Machine, RemovalReason},
    millis,
};

const FAILED_JOINS_BEFORE_STOP: u32 = 3;
/// Shown only between a resume and the next plan. Until then, the pause itself is shown.
const WAS_PAUSED: &str = "it has only just been resumed";
const SHARD_IS_SILENT: &str = "its shard is not listing, so nothing would buy a replacement";
const NO_SPARE: &str =
    "no slot is free for a replacement; raise the offering's count, the quota or --max-spend";

/// Why no more machines begin to leave.
enum Hindrance {
    /// It ends by itself, or has a finding of its own.
    Passing(String),
    NeedsPerson(&'static str),
}

impl Hindrance {
    fn passing(why: &str) -> Self {
        Self::Passing(why.into())
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn plan_roll(&mut self, spares: &mut Spares<'_>) {
        let Facts {
            to_roll,
            is_decommissioning,
            ..
        } = *self.facts;
        let is_queued =
            |machine: &&Machine| is_decommissioning || to_roll.contains_key(&machine.id);
        let mut queue: Vec<_> = self.configured().filter(is_queued).collect();
        queue.sort_by_key(|machine| machine.since);

        let before = self.plan.upkeep.roll.take();
        if queue.is_empty() && self.plan.upkeep.count_rolling() == 0 {
            return;
        }
        let mut roll = before.unwrap_or_else(|| self.new_roll());
        let is_exempt = |machine: &&&Machine| {
            self.facts.view.is_exempt(&machine.id) && !self.facts.held.contains(&machine.id)
        };
        roll.exempt = queue.iter().filter(is_exempt).count();
        roll.queued = queue.len();
        roll.waits_for = match self.advance(&mut roll, &queue, spares) {
            Ok(()) => None,
            Err(Hindrance::Passing(why)) => Some(why),
            Err(Hindrance::NeedsPerson(why)) => {
                self.report_cluster(Code::RollBlocked, &format!("its roll waits, since {why}"));
                Some(why.into())
            }
        };
        self.plan.upkeep.roll = Some(roll);
    }

    fn new_roll(&self) -> Roll {
        let now = self.facts.now;
        let mut roll = Roll {
            began: now,
            counts_from: now,
            ..Roll::default()
        };
        // After a restore, machines may be waiting already.
        roll.floor = self.count_serving(&roll);
        roll
    }

    fn advance(
        &mut self,
        roll: &mut Roll,
        queue: &[&'a Machine],
        spares: &mut Spares<'_>,
    ) -> Result<(), Hindrance> {
        let facts = self.facts;
        if let Some(pause) = &facts.pause {
            roll.was_halted = true;
            self.report_cluster(Code::RollStopped, &format!("its roll was {pause}"));
            return Err(Hindrance::passing(WAS_PAUSED));
        }
        if std::mem::take(&mut roll.was_halted) {
            roll.counts_from = facts.now;
            roll.gave_up_at = None;
            for leaving in self.plan.upkeep.leaving.values_mut() {
                leaving.waited_ms = 0;
            }
        }
        if matches!(facts.view, View::NotReadYet | View::Lost(_)) {
            return Err(Hindrance::passing("its Nodes cannot be read just now"));
        }
        if let Some(why) = facts.obstacle {
            return Err(Hindrance::passing(why));
        }
        if facts.is_decommissioning {
            for machine in self.waiting() {
                if self.may_disturb(machine) {
                    self.allow_eviction(machine);
                }
            }
        } else {
            if self.has_too_many_unhealthy() {
                self.stop_if_failing(roll, spares)?;
                return Err(Hindrance::NeedsPerson(
                    "over 20% of its nodes are unhealthy",
                ));
            }
            self.evict_those_replaced(roll);
            self.stop_if_failing(roll, spares)?;
            self.wait_or_give_up(roll, spares)?;
        }
        self.begin_more(roll, queue, spares)
    }

    /// The machines that are DRAINING and still serve, the earliest first.
    fn waiting(&self) -> Vec<&'a Machine> {
        let is_waiting = |machine: &&Machine| {
            let leaving = self.plan.upkeep.leaving.get(&machine.id);
            leaving.is_some_and(|leaving| !leaving.may_evict)
        };
        let mut waiting: Vec<_> = self
            .facts
            .members
            .iter()
            .copied()
            .filter(is_waiting)
            .collect();
        waiting.sort_by_key(|machine| machine.since);
        waiting
    }

    fn joined_since(&self, time: Millis) -> impl Iterator<Item = &'a Machine> + use<'a> {
        self.configured()
            .filter(move |machine| machine.since >= time)
    }

    fn is_in_service(&self, machine: &Machine) -> bool {
        !self
            .facts
            .view
            .symptom(&machine.id)
            .is_some_and(Symptom::is_out_of_service)
    }

    fn is_seen_well(&self, machine: &Machine) -> bool {
        let view = self.facts.view;
        matches!(view, View::Unwatched)
            || view
                .node(&machine.id)
                .is_some_and(|node| node.symptom.is_none())
    }

    /// A node that joined during the roll counts only once it has been seen to be well.
    fn count_serving(&self, roll: &Roll) -> usize {
        let is_unproven =
            |machine: &Machine| machine.since >= roll.counts_from && !self.is_seen_well(machine);
        let proven = self.configured().filter(|machine| !is_unproven(machine));
        proven
            .chain(self.waiting())
            .filter(|machine| self.is_in_service(machine))
            .count()
    }

    /// Until a Node has been read, it may have the annotation.
    fn may_disturb(&self, machine: &Machine) -> bool {
        self.facts.view.has_read(&machine.id) && !self.is_left_alone(machine)
    }

    fn allow_eviction(&mut self, machine: &Machine) {
        if let Some(leaving) = self.plan.upkeep.leaving.get_mut(&machine.id) {
            leaving.may_evict = true;
        }
    }

    /// It counts nodes, since nothing links a machine to its replacement.
    fn evict_those_replaced(&mut self, roll: &Roll) {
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

    fn stop_if_failing(&mut self, roll: &mut Roll, spares: &Spares<'_>) -> Result<(), Hindrance> {
        match self.find_failure(roll, spares) {
            Some(why) => Err(self.stop(roll, why)),
            None => Ok(()),
        }
    }

    fn stop(&mut self, roll: &mut Roll, why: String) -> Hindrance {
        roll.was_halted = true;
        self.plan.stop = Some(why);
        Hindrance::passing(WAS_PAUSED)
    }

    fn find_failure(&self, roll: &Roll, spares: &Spares<'_>) -> Option<String> {
        for new in self.joined_since(roll.counts_from) {
            if let Some(symptom) = self.facts.view.symptom(&new.id)
                && self.is_due(new)
            {
                return Some(format!(
                    "the new machine {} is unhealthy: {}",
                    new.id,
                    symptom.in_words()
                ));
            }
        }
        let waiting = self.waiting();
        let since = waiting.first()?.since.max(roll.counts_from);
        if let Some(failing) = self.facts.failing
            && failing.failures >= FAILED_JOINS_BEFORE_STOP
            && failing.latest_at >= since
        {
            return Some(format!(
                "new machines fail to join: {}",
                failing.common_cause()
            ));
        }
        let mut backoffs = waiting
            .iter()
            .filter_map(|machine| spares.backoff_for(&machine.spec));
        let backoff = backoffs.find(|backoff| backoff.began_at >= since)?;
        Some(format!("new servers fail to start: {}", backoff.cause))
    }

    /// A shard buys no replacement if its demand has fallen. But a machine is never given up on while
    /// anything else could explain why its replacement is missing.
    fn wait_or_give_up(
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
            || self
                .joined_since(waiting_since)
                .any(|new| !self.is_seen_well(new))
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
            return Err(self.stop(roll, why.into()));
        }
        self.allow_eviction(machine);
        roll.gave_up_at = Some(self.facts.now);
        roll.floor = self.count_serving(roll);
        Ok(())
    }

    fn begin_more(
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
        }
        let is_at_a_standstill =
            self.plan.actions.is_empty() && self.plan.upkeep.leaving.is_empty();
        if lacks_spare && is_at_a_standstill {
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
        match self
            .joined_since(roll.counts_from)
            .find(|new| !self.is_seen_well(new))
        {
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
