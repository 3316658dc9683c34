//! The words that the pages and the commands both use for a view.

mod cluster;
mod machine;
pub mod order;

use std::{collections::BTreeMap, time::Duration};

use super::views::{
    CostGroup, Costs, ExchangeRate, Offering, Outdated, Overview, Process, Rolls, Shard, Stuck,
    StuckSubject,
};
use crate::domain::{
    Millis, build::Difference, code::Code, cost::Usage, elapsed, finding::Subject,
    lifecycle::State, text,
};

const DATE_LENGTH: usize = "YYYY-MM-DD".len();

impl ExchangeRate {
    pub fn in_words(&self, now: Millis) -> String {
        let source = match (self.as_of, self.source.as_str()) {
            (Some(day), _) => format!(
                "the ECB's rate of {}, {} old",
                &text::format_time(day)[..DATE_LENGTH],
                text::format_duration(elapsed(day, now))
            ),
            (None, "flag") => "from --eur-usd".into(),
            (None, _) => "built in, since no daily rate has been fetched".into(),
        };
        format!("${:.4}, {source}", self.eur_usd)
    }
}

impl Overview {
    pub fn upkeep_in_words(&self) -> String {
        format!(
            "{} outdated; {}",
            text::thousands(self.outdated.outdated),
            self.rolls.summary()
        )
    }

    pub fn spend_in_words(&self) -> String {
        let spend = text::usd(self.spend_usd_per_hour);
        match self.max_spend_usd_per_hour {
            Some(cap) => format!("{spend} an hour, of at most {}", text::usd(cap)),
            None => format!("{spend} an hour"),
        }
    }
}

impl Offering {
    /// Its name, and how it is paid for and kept. Empty if there is nothing to say.
    pub fn traits_in_words(&self) -> String {
        let reserved = self.is_reserved.then(|| "reserved".to_owned());
        let warm = (self.warm > 0).then(|| format!("{} warm", self.warm));
        let traits: Vec<_> = [self.name.clone(), reserved, warm]
            .into_iter()
            .flatten()
            .collect();
        traits.join(", ")
    }
}

impl Costs {
    pub fn span_in_words(&self) -> String {
        format!(
            "From {} to {} UTC",
            text::format_time(self.since),
            text::format_time(self.until)
        )
    }
}

impl CostGroup {
    pub fn is_overhead(&self) -> bool {
        matches!(self, Self::Cluster { kind, .. } if *kind != Usage::Cluster)
    }

    /// Overhead is in brackets.
    pub fn in_words(&self) -> String {
        match self {
            Self::Offering { offering: name } | Self::Day { day: name } => name.clone(),
            Self::Cluster { kind, cluster } => match (kind, cluster) {
                (Usage::Cluster, name) => name.clone().unwrap_or_default(),
                (Usage::Kept, Some(name)) => format!("(kept after a failure in {name})"),
                (Usage::Kept, None) => "(kept after a failure)".into(),
                (other, _) => format!("({other})"),
            },
        }
    }
}

impl Shard {
    pub fn count(&self, state: State) -> usize {
        self.machines.get(&state).copied().unwrap_or(0)
    }

    /// Its machines that are neither free slots nor FAILED.
    pub fn in_use(&self) -> usize {
        let all: usize = self.machines.values().sum();
        all - self.count(State::Speculative) - self.count(State::Failed)
    }

    /// A shard on the shared address has no free slots of its own.
    pub fn free_in_words(&self) -> String {
        if self.has_own_machines {
            text::thousands(self.count(State::Speculative))
        } else {
            "shared".into()
        }
    }

    pub fn last_list_in_words(&self, now: Millis) -> String {
        let Some(listed_at) = self.listed_at else {
            return "none seen".into();
        };
        let kind = if self.is_incremental {
            ", incremental"
        } else {
            ""
        };
        format!(
            "{} ago{kind}",
            text::format_duration(elapsed(listed_at, now))
        )
    }
}

impl Outdated {
    /// The machines of each offering that are outdated for the same reasons.
    pub fn groups(&self) -> BTreeMap<(&str, &[Difference]), Vec<&str>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for machine in &self.machines {
            let key = (machine.offering.as_str(), machine.differences.as_slice());
            groups.entry(key).or_default().push(machine.id.as_str());
        }
        groups
    }

    pub fn summary(&self) -> String {
        format!(
            "{} outdated, {} unknown, {} up to date",
            text::thousands(self.machines.len()),
            text::thousands(self.unknown.len()),
            text::thousands(self.current)
        )
    }
}

impl Rolls {
    /// What holds for every cluster, a sentence each.
    pub fn notices(&self) -> Vec<String> {
        let decommission = self.decommission.as_ref().map(|decommission| {
            let order = &decommission.order;
            format!("A decommission was ordered by {}: {}", order.who, order.why)
        });
        let pause = self
            .pause
            .as_ref()
            .map(|pause| format!("Every roll was {pause}"));
        decommission.into_iter().chain(pause).collect()
    }

    pub fn summary(&self) -> String {
        let left: usize = self
            .clusters
            .iter()
            .map(|roll| roll.queued + roll.waiting + roll.evicting)
            .sum();
        let replaced: usize = self.clusters.iter().map(|roll| roll.replaced).sum();
        match left.max(self.ordered) {
            0 => "no roll is under way".into(),
            left => format!(
                "a roll has replaced {}, with {} to go",
                text::thousands(replaced),
                text::thousands(left)
            ),
        }
    }
}

impl Stuck {
    /// For example, `3 machines` or `1 server`.
    pub fn what(&self) -> String {
        let noun = match self.subjects.first().map(|stuck| &stuck.subject) {
            Some(Subject::Cluster(_)) => "cluster",
            Some(Subject::Offering(_)) => "offering",
            Some(Subject::Shard(_)) => "shard",
            Some(Subject::Region(_)) => "region",
            Some(Subject::Loop(_)) => "loop",
            Some(Subject::Store(_)) => "store",
            Some(Subject::Workflow(_)) => "workflow",
            Some(Subject::Process(_)) => "worker",
            Some(Subject::Credential(_)) => "credential",
            Some(Subject::Server(_)) => "server",
            Some(Subject::Machine(_)) | None => "machine",
        };
        let count = text::count_of(self.count, noun);
        if self.held == 0 || self.code == Code::Held {
            count
        } else {
            format!("{count} ({} held)", text::thousands(self.held))
        }
    }
}

impl StuckSubject {
    /// What a reader should know before they look at the machine.
    pub fn remark(&self, code: Code) -> Option<&'static str> {
        match (self.is_server_deleted, self.is_held && code != Code::Held) {
            (true, true) => Some("held, server deleted"),
            (true, false) => Some("server deleted"),
            (false, true) => Some("held"),
            (false, false) => None,
        }
    }
}

impl Process {
    /// `None` for a process that needs no cloud credential.
    pub fn credential_in_words(&self, now: Millis) -> Option<String> {
        let ago = |time| text::format_duration(elapsed(time, now));
        let change = self.credential_changed_at.map_or_else(
            || "unchanged since its start".into(),
            |at| format!("changed {} ago", ago(at)),
        );
        let held = self
            .credential
            .as_ref()
            .zip(self.signed_in_at)
            .map(|(name, at)| format!("{name}, signed in {} ago, {change}", ago(at)));
        if !self.must_sign_in {
            return held;
        }
        let held = held.unwrap_or_else(|| "no token".into());
        Some(match &self.sign_in_error {
            Some(why) => format!("{held}; it could not sign in again: {why}"),
            None => format!("{held}; it has yet to sign in again"),
        })
    }
}

pub fn span(millis: Millis) -> String {
    text::format_duration(Duration::from_millis(millis))
}

/// For example, `12 CONFIGURED, 1 FAILED`.
pub fn counts_in_words(machines: &BTreeMap<State, usize>) -> String {
    let counts: Vec<_> = machines
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(state, count)| format!("{} {state}", text::thousands(*count)))
        .collect();
    if counts.is_empty() {
        "none".into()
    } else {
        counts.join(", ")
    }
}
