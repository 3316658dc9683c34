//! Repairs and rolls: which of a cluster's nodes to reboot or replace, and when.
//!
//! The leader calls [`plan`] for each cluster. It stores the new [`Upkeep`] and starts the actions in
//! one transaction, so that two leaders cannot pass a budget between them.

pub mod health;
pub mod policy;
mod repair;
mod roll;
pub mod spares;
#[cfg(test)]
mod tests;
pub mod window;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use self::{health::View, policy::Policy, spares::Spares};
use super::{
    Millis,
    code::Code,
    elapsed,
    failing_cluster::FailingCluster,
    finding::{Finding, Subject},
    ids::{ClusterId, MachineId, ServerId},
    lifecycle::State,
    machine::{Machine, RemovalReason},
    millis, text,
    timing::{ScaledDuration, Timing},
};

pub const DECOMMISSIONING: &str = "the provider is being decommissioned";
/// A cluster that has not answered for longer than this has had an outage.
const OUTAGE: ScaledDuration = ScaledDuration::from_secs(30);
/// After an outage, kubelets need a while to report again.
const CALM_AFTER_OUTAGE: ScaledDuration = ScaledDuration::from_mins(3);

/// What the leader remembers of one cluster. A cluster in which all is well has no record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Upkeep {
    /// The latest look whose time has been counted. It is 0 while nothing is being timed.
    seen_at: Millis,
    lost_since: Option<Millis>,
    /// How much longer the cluster must be seen before repairs go on.
    calm_left_ms: Millis,
    pub cases: BTreeMap<MachineId, Case>,
    pub leaving: BTreeMap<MachineId, Leaving>,
    pub roll: Option<Roll>,
    /// By offering.
    failed_cures: BTreeMap<String, FailedCures>,
}

/// Replacements in a row whose own replacement fell ill too, as with a bad image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct FailedCures {
    replacements: u32,
    latest_at: Millis,
}

/// A CONFIGURED machine that has a symptom, or that a reboot has lately cured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    /// The case ends if the machine is configured anew.
    configured_at: Millis,
    /// How long the symptom has been seen. `None` while the Node is well.
    unhealthy_ms: Option<Millis>,
    /// The latest part of that time in which the symptom proved a fault, and nobody had exempted the node.
    repairable_ms: Option<Millis>,
    is_cordoned: bool,
    pub reboot: Option<Reboot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reboot {
    /// Written down before the request is sent.
    Decided,
    Sent {
        waited_ms: Millis,
    },
    Cured {
        at: Millis,
    },
}

/// A machine that the Replace workflow has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leaving {
    /// How long its shard has been seen to be able to buy a replacement.
    waited_ms: Millis,
    pub eviction: EvictionPermission,
    is_repair: bool,
}

/// Whether a leaving machine's Node may be cordoned and emptied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionPermission {
    #[default]
    Awaited,
    /// A roll found at this time that the cluster could spare the node.
    GivenAt(Millis),
    NotNeeded,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roll {
    pub began: Millis,
    /// Joins and failures from before this time are not the roll's. A resume moves it.
    counts_from: Millis,
    /// No eviction may take the cluster below this many nodes.
    floor: usize,
    /// By a pause, or by the end of its window.
    was_halted: bool,
    /// When a machine last went with no replacement.
    gave_up_at: Option<Millis>,
    /// The machines that have yet to begin leaving.
    pub queued: usize,
    /// Those of them that only an annotation keeps.
    pub exempt: usize,
    pub replaced: usize,
    /// Why no more machines begin to leave just now.
    pub waits_for: Option<String>,
}

/// An operator's order to roll one machine. It ends with the server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollOrder {
    pub server: ServerId,
    pub why: String,
}

/// What the leader knows about one cluster, and about the fleet around it.
pub struct Facts<'a> {
    pub cluster: &'a ClusterId,
    /// The machines that are bound to the cluster.
    pub members: &'a [&'a Machine],
    pub view: &'a View,
    pub held: &'a HashSet<MachineId>,
    /// The machines of the whole fleet that are to be rolled, each with the reason.
    pub to_roll: &'a HashMap<MachineId, String>,
    /// Those of the whole fleet, since a CREATING machine has no cluster yet.
    pub creating: &'a [&'a Machine],
    pub failing: Option<&'a FailingCluster>,
    /// Who paused the cluster's roll, and why.
    pub pause: Option<String>,
    /// Why nothing may be begun in the cluster, whatever its Nodes show.
    pub obstacle: Option<&'static str>,
    pub is_shard_listing: bool,
    pub is_decommissioning: bool,
    pub policy: &'a Policy,
    pub timing: &'a Timing,
    pub now: Millis,
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// Without the actions. [`Upkeep::note_begun`] adds each action that goes ahead.
    pub upkeep: Upkeep,
    pub actions: Vec<Action<'a>>,
    /// Why the roll stops itself, if it does so now.
    pub stop: Option<String>,
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct Action<'a> {
    pub machine: &'a Machine,
    pub kind: ActionKind,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    Reboot,
    Replace(RemovalReason),
}

/// One cluster's plan, as it is being made.
struct Planner<'a, 'f> {
    facts: &'f Facts<'a>,
    plan: Plan<'a>,
    /// How long the cluster has been seen since the last plan.
    step_ms: Millis,
}

pub fn plan<'a>(facts: &Facts<'a>, before: Upkeep, spares: &mut Spares<'_>) -> Plan<'a> {
    let mut planner = Planner {
        facts,
        plan: Plan {
            upkeep: before,
            ..Plan::default()
        },
        step_ms: 0,
    };
    planner.count_time();
    planner.track_leaving();
    planner.plan_repairs();
    planner.plan_roll(spares);
    let mut plan = planner.plan;
    if !plan.upkeep.is_timing() {
        plan.upkeep.seen_at = 0;
    }
    plan
}

impl Upkeep {
    pub fn note_begun(&mut self, action: &Action<'_>, now: Millis) {
        let id = &action.machine.id;
        match action.kind {
            ActionKind::Reboot => self.set_reboot(id, Reboot::Decided),
            ActionKind::Replace(reason) => {
                self.cases.remove(id);
                self.leaving.insert(id.clone(), Leaving::new(reason));
                if reason == RemovalReason::Repair {
                    self.count_replacement(action.machine, now);
                } else if let Some(roll) = &mut self.roll {
                    roll.queued -= 1;
                }
            }
        }
    }

    /// True from when a reboot is written down until Nova is known to have its request.
    pub fn has_decided_reboot(&self, machine: &MachineId) -> bool {
        self.cases
            .get(machine)
            .is_some_and(|case| case.reboot == Some(Reboot::Decided))
    }

    pub fn set_reboot(&mut self, machine: &MachineId, reboot: Reboot) {
        if let Some(case) = self.cases.get_mut(machine) {
            case.reboot = Some(reboot);
        }
    }

    /// The machine waits again, until the leader finds anew that its cluster can spare it.
    pub fn withdraw_eviction(&mut self, machine: &MachineId) {
        if let Some(leaving) = self.leaving.get_mut(machine) {
            leaving.eviction = EvictionPermission::Awaited;
            // Or a roll that had given up on its replacement would allow the eviction uncounted.
            leaving.waited_ms = 0;
        }
    }

    /// How many machines are on their way out for a roll or a decommission.
    pub fn count_rolling(&self) -> usize {
        self.leaving
            .values()
            .filter(|leaving| !leaving.is_repair)
            .count()
    }

    /// Those of them that still serve.
    pub fn count_waiting(&self) -> usize {
        self.leaving
            .values()
            .filter(|leaving| leaving.is_waiting())
            .count()
    }

    /// The machines that are being repaired, each with how far that has come.
    pub fn repairs(&self) -> Vec<(&MachineId, &'static str)> {
        let replaced = self
            .leaving
            .iter()
            .filter(|(_, leaving)| leaving.is_repair)
            .map(|(id, _)| (id, "being replaced"));
        let unhealthy = self
            .cases
            .iter()
            .filter(|(_, case)| case.unhealthy_ms.is_some())
            .map(|(id, case)| match case.reboot {
                Some(Reboot::Decided | Reboot::Sent { .. }) => (id, "rebooted, and not well yet"),
                Some(Reboot::Cured { .. }) | None => (id, "unhealthy, and being watched"),
            });
        replaced.chain(unhealthy).collect()
    }

    /// Whether some wait is running, so that the cluster should be looked at often.
    pub fn is_timing(&self) -> bool {
        self.calm_left_ms > 0
            || !self.leaving.is_empty()
            || self.cases.values().any(|case| case.unhealthy_ms.is_some())
    }
}

impl Leaving {
    /// Only a roll waits for the new node. A broken node has no capacity to lose.
    fn new(reason: RemovalReason) -> Self {
        Self {
            waited_ms: 0,
            eviction: match reason {
                RemovalReason::Roll => EvictionPermission::Awaited,
                RemovalReason::Repair | RemovalReason::Decommission => {
                    EvictionPermission::NotNeeded
                }
            },
            is_repair: reason == RemovalReason::Repair,
        }
    }

    fn is_waiting(&self) -> bool {
        self.eviction == EvictionPermission::Awaited
    }
}

impl<'a> Planner<'a, '_> {
    /// Only the time between two looks that follow one another counts.
    fn count_time(&mut self) {
        let Facts {
            view, timing, now, ..
        } = *self.facts;
        let outage = timing.scale(OUTAGE);
        let upkeep = &mut self.plan.upkeep;
        let (at, usual_gap) = match view {
            View::NotReadYet => return,
            View::Lost(why) => {
                let lost_since = *upkeep.lost_since.get_or_insert(now);
                if elapsed(lost_since, now) > outage {
                    let cause =
                        format!("its Nodes cannot be read, so none is repaired or rolled: {why}");
                    self.report_cluster(Code::RepairStopped, &cause);
                }
                return;
            }
            View::Unwatched => (now, outage),
            View::Seen { at, usual_gap, .. } => (*at, *usual_gap),
        };
        let lost_since = upkeep.lost_since.take();
        let gap = (upkeep.seen_at > 0).then(|| elapsed(upkeep.seen_at, at));
        let has_had_outage = lost_since.is_some_and(|since| elapsed(since, at) > outage)
            || gap.is_some_and(|gap| gap > usual_gap + outage);
        if has_had_outage {
            upkeep.calm_left_ms = millis(timing.scale(CALM_AFTER_OUTAGE));
        } else if lost_since.is_none() {
            self.step_ms = millis(gap.unwrap_or(Duration::ZERO).min(usual_gap));
            upkeep.calm_left_ms = upkeep.calm_left_ms.saturating_sub(self.step_ms);
        }
        upkeep.seen_at = upkeep.seen_at.max(at);
    }

    /// The machines' records decide, since a restored backup may be from two instants.
    fn track_leaving(&mut self) {
        let upkeep = &mut self.plan.upkeep;
        let mut before = std::mem::take(&mut upkeep.leaving);
        for machine in self.facts.members {
            if let Some(reason) = machine.removal_reason() {
                let leaving = before.remove(&machine.id).unwrap_or(Leaving::new(reason));
                upkeep.leaving.insert(machine.id.clone(), leaving);
            } else if machine.phase.state() == State::Failed {
                before.remove(&machine.id);
            }
        }
        if let Some(roll) = &mut upkeep.roll {
            roll.replaced += before.values().filter(|gone| !gone.is_repair).count();
        }
    }

    fn configured(&self) -> impl Iterator<Item = &'a Machine> + use<'a> {
        let members = self.facts.members.iter().copied();
        members.filter(|machine| machine.phase.state() == State::Configured)
    }

    fn is_left_alone(&self, machine: &Machine) -> bool {
        self.facts.held.contains(&machine.id) || self.facts.view.is_exempt(&machine.id)
    }

    fn report_cluster(&mut self, code: Code, cause: &str) {
        self.report(
            code,
            Subject::Cluster(self.facts.cluster.to_string()),
            cause,
            0.0,
        );
    }

    /// An operator's links stay whole.
    fn report_pause(&mut self, pause: &str) {
        self.plan.findings.push(Finding {
            code: Code::RollStopped,
            subject: Subject::Cluster(self.facts.cluster.to_string()),
            cause: format!("its roll was {}", text::scrub_keeping_links(pause)),
            since: self.facts.now,
            usd_per_hour: 0.0,
        });
    }

    fn report(&mut self, code: Code, subject: Subject, cause: &str, usd_per_hour: f64) {
        self.plan.findings.push(Finding {
            code,
            subject,
            cause: text::scrub(cause),
            since: self.facts.now,
            usd_per_hour,
        });
    }
}
