//! An unhealthy node is rebooted first, and replaced only if that does not help.

use super::{
    Action, ActionKind, Case, Facts, Planner, Reboot, Upkeep,
    health::{EXEMPT_ANNOTATION, NodeHealth, Symptom, View},
    policy::RepairMode,
};
use crate::domain::{
    Millis,
    code::Code,
    elapsed,
    finding::Subject,
    machine::{Machine, RemovalReason},
    millis, text,
    timing::ScaledDuration,
};

/// Above this share of unhealthy nodes, the cause is more likely the cluster's than the nodes'.
const MAX_UNHEALTHY_PERCENT: usize = 20;
/// A node that falls ill again within this time of its cure is replaced.
const REMEMBER_REBOOT_FOR: ScaledDuration = ScaledDuration::from_mins(60);

/// With a bad image, each replacement would fall ill in turn, without end.
const MAX_FAILED_CURES: u32 = 3;
/// A replacement has proved itself once it has been well for this many times `--unhealthy-after`.
const PROVEN_AFTER: u32 = 3;
const REMEMBER_FAILED_CURES_FOR: ScaledDuration = ScaledDuration::from_mins(24 * 60);

fn is_too_many(unhealthy: usize, all: usize) -> bool {
    unhealthy > 1 && unhealthy * 100 > all * MAX_UNHEALTHY_PERCENT
}

impl<'a> Planner<'a, '_> {
    pub(super) fn plan_repairs(&mut self) {
        self.track_cases();
        self.forget_failed_cures();
        let Facts { view, policy, .. } = *self.facts;
        let has_too_many = self.has_too_many_unhealthy();
        let mut is_any_due = false;
        for machine in self.configured() {
            if let Some(symptom) = view.symptom(&machine.id)
                && self.is_due(machine)
            {
                is_any_due = true;
                self.repair_or_report(machine, symptom, has_too_many);
            }
        }
        if is_any_due && has_too_many && policy.repair == RepairMode::On {
            let cause = format!(
                "over {MAX_UNHEALTHY_PERCENT}% of its nodes are unhealthy, so none is repaired or rolled"
            );
            self.report_cluster(Code::RepairStopped, &cause);
        }
    }

    /// Whether the machine has been seen unhealthy for `--unhealthy-after`.
    pub(super) fn is_due(&self, machine: &Machine) -> bool {
        let case = self.plan.upkeep.cases.get(&machine.id);
        let unhealthy_ms = case.and_then(|case| case.unhealthy_ms);
        unhealthy_ms.is_some_and(|time| time >= millis(self.facts.policy.unhealthy_after))
    }

    fn track_cases(&mut self) {
        let Facts {
            view, timing, now, ..
        } = *self.facts;
        let mut before = std::mem::take(&mut self.plan.upkeep.cases);
        if matches!(view, View::Unwatched) {
            return;
        }
        for machine in self.configured() {
            let earlier = before
                .remove(&machine.id)
                .filter(|case| case.configured_at == machine.since);
            let mut case = earlier.unwrap_or(Case {
                configured_at: machine.since,
                ..Case::default()
            });
            match view.node(&machine.id) {
                Some(NodeHealth {
                    symptom: Some(symptom),
                    ..
                }) => case.count_illness(symptom, self.is_left_alone(machine), self.step_ms),
                Some(_) => case.note_well(now),
                None => {}
            }
            let is_remembered = matches!(
                case.reboot,
                Some(Reboot::Cured { at }) if elapsed(at, now) < timing.scale(REMEMBER_REBOOT_FOR)
            );
            if case.unhealthy_ms.is_some() || is_remembered {
                self.plan.upkeep.cases.insert(machine.id.clone(), case);
            }
        }
    }

    fn forget_failed_cures(&mut self) {
        let Facts {
            view,
            policy,
            timing,
            now,
            ..
        } = *self.facts;
        let mut failed_cures = std::mem::take(&mut self.plan.upkeep.failed_cures);
        let cases = &self.plan.upkeep.cases;
        failed_cures.retain(|offering, failed| {
            let is_newer = |machine: &&Machine| {
                machine.since > failed.latest_at && machine.spec.offering_key() == *offering
            };
            let (ill, well): (Vec<_>, Vec<_>) = self
                .configured()
                .filter(is_newer)
                .partition(|machine| cases.contains_key(&machine.id));
            let is_proven = |machine: &&Machine| {
                view.has_read(&machine.id)
                    && elapsed(machine.since, now) >= policy.unhealthy_after * PROVEN_AFTER
            };
            let is_recent =
                elapsed(failed.latest_at, now) < timing.scale(REMEMBER_FAILED_CURES_FOR);
            !well.iter().any(is_proven) && (is_recent || !ill.is_empty())
        });
        self.plan.upkeep.failed_cures = failed_cures;
    }

    /// A symptom counts from its first sight, so that the first node of many is not repaired.
    /// Our own nodes are judged apart too, since a bad image may harm only them.
    pub(super) fn has_too_many_unhealthy(&self) -> bool {
        let View::Seen { health, .. } = self.facts.view else {
            return false;
        };
        let upkeep = &self.plan.upkeep;
        let being_repaired = upkeep.leaving.len() - upkeep.count_rolling();
        let unhealthy = self
            .configured()
            .filter(|machine| self.counts_as_unhealthy(machine));
        let ours = self.configured().count() + upkeep.count_waiting() + being_repaired;
        is_too_many(unhealthy.count() + being_repaired, ours)
            || is_too_many(health.all_not_ready, health.all_nodes)
    }

    fn counts_as_unhealthy(&self, machine: &Machine) -> bool {
        match self.facts.view.symptom(&machine.id) {
            // Every new node looks so for a moment.
            Some(Symptom::PodsNotStarting {
                has_sandbox_failed: false,
            }) => self.is_due(machine),
            // That is how maintenance looks.
            Some(Symptom::CordonedAndEmpty) => !self.is_left_alone(machine),
            Some(_) => true,
            None => {
                let case = self.plan.upkeep.cases.get(&machine.id);
                case.is_some_and(|case| case.unhealthy_ms.is_some())
            }
        }
    }

    fn repair_or_report(&mut self, machine: &'a Machine, symptom: &Symptom, has_too_many: bool) {
        let what = symptom.in_words();
        let outlook = match self.why_not_repair(machine, symptom, has_too_many) {
            Some(why) => format!("It is not repaired, since {why}"),
            None => self.repair(machine, symptom),
        };
        let subject = Subject::Machine(machine.id.to_string());
        let cause = format!("{what}. {outlook}");
        self.report(
            Code::NodeUnhealthy,
            subject,
            &cause,
            machine.spec.usd_per_hour,
        );
    }

    fn why_not_repair(
        &self,
        machine: &Machine,
        symptom: &Symptom,
        has_too_many: bool,
    ) -> Option<String> {
        let facts = self.facts;
        let repairable_ms = self.plan.upkeep.cases[&machine.id].repairable_ms;
        let is_too_soon = repairable_ms < Some(millis(facts.policy.unhealthy_after));
        if facts.view.is_exempt(&machine.id) {
            return Some(format!("its Node has the annotation {EXEMPT_ANNOTATION}"));
        }
        let reasons = [
            facts.held.contains(&machine.id).then_some("it is held"),
            (facts.policy.repair == RepairMode::Off).then_some("--repair is off"),
            symptom.doubt(),
            facts.obstacle,
            facts
                .is_decommissioning
                .then_some("it will be decommissioned"),
            has_too_many.then_some("too many of its cluster's nodes are unhealthy"),
            (self.plan.upkeep.calm_left_ms > 0)
                .then_some("its cluster has only just come back into view"),
            is_too_soon.then_some(
                "--unhealthy-after began anew when its symptom, hold or annotation changed",
            ),
        ];
        reasons.into_iter().flatten().next().map(Into::into)
    }

    /// Returns what happens next, for the finding.
    fn repair(&mut self, machine: &'a Machine, symptom: &Symptom) -> String {
        let reboot_wait = self.facts.policy.reboot_wait;
        let replace = ActionKind::Replace(RemovalReason::Repair);
        let (kind, history) = match self.plan.upkeep.cases[&machine.id].reboot {
            // A reboot lifts no cordon.
            _ if *symptom == Symptom::CordonedAndEmpty => (replace, ""),
            None | Some(Reboot::Decided) => (ActionKind::Reboot, ""),
            Some(Reboot::Sent { waited_ms }) if waited_ms < millis(reboot_wait) => {
                return format!(
                    "Its server has been rebooted, and it is replaced unless it is well within {}",
                    text::format_duration(reboot_wait)
                );
            }
            Some(Reboot::Sent { .. }) => (replace, "; a reboot did not help"),
            Some(Reboot::Cured { .. }) => (replace, "; a reboot helped only for a while"),
        };
        if kind == replace && self.plan.upkeep.has_cure_kept_failing(machine) {
            let cause = format!(
                "{MAX_FAILED_CURES} replacements in a row have fallen ill, so no more are made; check their image, then roll or retire the unhealthy machines"
            );
            self.report_cluster(Code::RepairStopped, &cause);
            return "It is not replaced, since the replacements before it fell ill too".into();
        }
        let why = format!("{}{history}", symptom.in_words());
        self.plan.actions.push(Action { machine, kind, why });
        match kind {
            ActionKind::Reboot => "Its server is to be rebooted".into(),
            ActionKind::Replace(_) => "It is to be replaced".into(),
        }
    }
}

impl Upkeep {
    /// Machines that fell ill side by side count as one.
    pub(super) fn count_replacement(&mut self, machine: &Machine, now: Millis) {
        let failed = self
            .failed_cures
            .entry(machine.spec.offering_key())
            .or_default();
        if machine.since >= failed.latest_at {
            failed.replacements += 1;
            failed.latest_at = now;
        }
    }

    fn has_cure_kept_failing(&self, machine: &Machine) -> bool {
        let failed = self.failed_cures.get(&machine.spec.offering_key());
        failed.is_some_and(|failed| {
            failed.replacements >= MAX_FAILED_CURES && machine.since >= failed.latest_at
        })
    }
}

impl Case {
    pub(super) fn is_rebooting(&self, reboot_wait_ms: Millis) -> bool {
        matches!(self.reboot, Some(Reboot::Sent { waited_ms }) if waited_ms < reboot_wait_ms)
    }

    /// A person who empties an unhealthy Node, or ends an exemption, gets the whole time again.
    fn count_illness(&mut self, symptom: &Symptom, is_left_alone: bool, step_ms: Millis) {
        let add_step = |time: Option<Millis>| Some(time.map_or(0, |time| time + step_ms));
        let is_cordoned = *symptom == Symptom::CordonedAndEmpty;
        if is_left_alone || symptom.doubt().is_some() || is_cordoned != self.is_cordoned {
            self.repairable_ms = None;
        }
        self.is_cordoned = is_cordoned;
        self.repairable_ms = add_step(self.repairable_ms);
        self.unhealthy_ms = add_step(self.unhealthy_ms);
        if let Some(Reboot::Sent { waited_ms }) = &mut self.reboot {
            *waited_ms += step_ms;
        }
    }

    fn note_well(&mut self, now: Millis) {
        self.repairable_ms = None;
        self.unhealthy_ms = None;
        self.reboot = match self.reboot {
            Some(Reboot::Sent { .. }) => Some(Reboot::Cured { at: now }),
            Some(Reboot::Decided) => None,
            unchanged => unchanged,
        };
    }
}
