//! The words for one machine, and for its operations.

use std::time::Duration;

use super::span;
use crate::{
    api::admin::views::{Description, Machine, Operation, Retirement},
    domain::{Millis, elapsed, operation::EventKind, text},
};

/// A summary leaves out a smaller move of the deadline.
const MIN_MOVE_SHOWN_MS: Millis = 1000;

impl Machine {
    /// How old its server is.
    pub fn age_in_words(&self, now: Millis) -> Option<String> {
        let created = self.created.filter(|_| !self.is_server_deleted)?;
        Some(text::format_duration(
            elapsed(created, now).max(Duration::from_secs(1)),
        ))
    }

    pub fn remarks(&self) -> Vec<&'static str> {
        let all = [(self.is_withdrawn, "withdrawn"), (self.is_held, "held")];
        all.into_iter()
            .filter_map(|(applies, remark)| applies.then_some(remark))
            .collect()
    }

    /// A deleted server's id still finds it in the cloud's own records.
    pub fn server_in_words(&self) -> Option<String> {
        let server = self.server.as_ref()?;
        Some(if self.is_server_deleted {
            format!("{server} (deleted)")
        } else {
            server.clone()
        })
    }
}

impl Description {
    pub fn has_server(&self) -> bool {
        self.machine
            .as_ref()
            .is_some_and(|machine| machine.server.is_some() && !machine.is_server_deleted)
    }

    /// The labels and values that the page and the command both show first.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = Vec::new();
        if let Some(machine) = &self.machine {
            let state_label = if self.is_retired {
                "Last state"
            } else {
                "State"
            };
            facts.push((state_label, Some(state_in_words(machine))));
            facts.push(("Offering", Some(offering_in_words(machine))));
            facts.push(("Server", machine.server_in_words()));
            facts.push(("Image", image_in_words(machine)));
            facts.push(("Zone", Some(machine.zone.clone())));
            facts.push(("Age", machine.age_in_words(self.now)));
            facts.push(("Cluster", machine.cluster.clone()));
            facts.push(("Shard", machine.shard.clone()));
        }
        if self.has_server() {
            facts.push(("Address", self.address.clone()));
            facts.push(("Node", self.node.clone()));
        }
        facts.push((
            "Retirement",
            self.retirement
                .map(|retirement| retirement_in_words(retirement, self.now)),
        ));
        for mark in &self.marks {
            let fence = format!(
                "shard {:?} at epoch {}, sequence {}",
                mark.shard, mark.epoch, mark.sequence
            );
            facts.push(("Fence", Some(fence)));
        }
        facts
            .into_iter()
            .filter_map(|(label, value)| Some((label, text::printable(&value?))))
            .collect()
    }
}

fn retirement_in_words(retirement: Retirement, now: Millis) -> String {
    if !retirement.can_be_called_off {
        return "ordered; it is too late to call it off, since its server is gone or being removed"
            .into();
    }
    let left = retirement
        .waits_until
        .filter(|until| *until > now)
        .map(|until| format!(", for {} more", span(until - now)));
    format!(
        "ordered; its server is untouched, so cancel can still call it off{}",
        left.unwrap_or_default()
    )
}

fn image_in_words(machine: &Machine) -> Option<String> {
    let (name, id) = machine.image.as_ref().zip(machine.image_id.as_ref())?;
    Some(if name == id {
        name.clone()
    } else {
        format!("{name} ({id})")
    })
}

fn state_in_words(machine: &Machine) -> String {
    let withdrawn = if machine.is_withdrawn {
        ", withdrawn"
    } else {
        ""
    };
    let since = text::format_time(machine.since);
    format!("{} since {since} UTC{withdrawn}", machine.state)
}

fn offering_in_words(machine: &Machine) -> String {
    let price = text::usd(machine.usd_per_hour);
    format!(
        "{} in {}, {price}/h ({})",
        machine.flavor, machine.region, machine.offering
    )
}

impl Operation {
    /// The operation's error, unless its history already shows that error.
    pub fn error_not_in_history(&self) -> Option<&String> {
        let is_in_history = self
            .history
            .iter()
            .any(|event| event.what == EventKind::Failed);
        if is_in_history {
            None
        } else {
            self.error.as_ref()
        }
    }

    /// One line on the operation's progress, with each reason for which its deadline has moved.
    pub fn summary(&self, now: Millis) -> String {
        let moves: Vec<_> = self
            .deadline_moved_ms
            .iter()
            .filter(|(_, moved_ms)| **moved_ms >= MIN_MOVE_SHOWN_MS)
            .map(|(why, moved_ms)| {
                format!("{} for {why}", text::format_duration(elapsed(0, *moved_ms)))
            })
            .collect();
        let status_line = self.status_line(now);
        if moves.is_empty() {
            status_line
        } else {
            format!("{status_line} (deadline moved by {})", moves.join(", "))
        }
    }

    fn status_line(&self, now: Millis) -> String {
        let span = |from, to| text::format_duration(elapsed(from, to));
        if let (Some(ended), Some(outcome)) = (self.ended, &self.outcome) {
            return format!("{outcome} after {}", span(self.accepted, ended));
        }
        let first_step = self.steps.first().map(String::as_str);
        let step = self
            .position
            .step
            .as_deref()
            .or(first_step)
            .unwrap_or_default();
        let place = match (&self.worker, self.due) {
            (Some(worker), _) => format!("running {step} on {worker}"),
            (None, Some(due)) if due > now => format!("at {step}, next try in {}", span(now, due)),
            (None, Some(_)) => format!("at {step}, waiting for a worker"),
            (None, None) => return format!("at {step}, held or paused"),
        };
        match self.deadline {
            Some(deadline) => format!("{place}; deadline in {}", span(now, deadline)),
            None => place,
        }
    }
}
