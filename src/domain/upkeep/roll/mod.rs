//! A roll shows a machine as DRAINING while it still serves, so that its shard buys a replacement.
//! The machine is evicted only once the cluster can spare it.

mod evictions;
mod starts;
mod stops;

use super::{
    EvictionPermission, Facts, Leaving, Planner, Roll,
    health::{Symptom, View},
    spares::Spares,
};
use crate::domain::{Millis, code::Code, machine::Machine};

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
            self.report_pause(pause);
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
            leaving.is_some_and(Leaving::is_waiting)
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

    /// Those that joined since that time, and could yet show a bad image. No image cordons a Node.
    fn unproven_since(&self, time: Millis) -> impl Iterator<Item = &'a Machine> {
        self.joined_since(time).filter(|new| {
            !self.is_seen_well(new)
                && self.facts.view.symptom(&new.id) != Some(&Symptom::CordonedAndEmpty)
        })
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
            leaving.eviction = EvictionPermission::GivenAt(self.facts.now);
        }
    }
}
