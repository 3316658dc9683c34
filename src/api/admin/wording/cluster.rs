//! The words for one cluster.

use super::span;
use crate::{
    api::admin::views::{Cluster, JoinTimes, Roll},
    domain::{lifecycle::State, text},
};

impl Cluster {
    pub fn count(&self, state: State) -> usize {
        self.machines.get(&state).copied().unwrap_or(0)
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let join_times = self.join_times.as_ref().map_or_else(
            || "no machine has joined lately".into(),
            JoinTimes::in_words,
        );
        let roll = self
            .roll
            .as_ref()
            .map_or_else(|| "none under way".into(), Roll::in_words);
        vec![
            (
                "Spend",
                format!("{} an hour", text::usd(self.spend_usd_per_hour)),
            ),
            ("This month", text::usd(self.usd_this_month)),
            ("Join time", join_times),
            ("Roll", roll),
        ]
    }

    pub fn median_join_in_words(&self) -> Option<String> {
        Some(span(self.join_times.as_ref()?.median_ms))
    }

    /// Empty if there is nothing to say.
    pub fn upkeep_in_words(&self) -> String {
        let roll = self.roll.as_ref().map(|roll| {
            if roll.is_paused {
                "roll paused".into()
            } else {
                "rolling".into()
            }
        });
        let repairs =
            (!self.repairs.is_empty()).then(|| text::count_of(self.repairs.len(), "repair"));
        roll.into_iter()
            .chain(repairs)
            .collect::<Vec<String>>()
            .join(", ")
    }
}

impl JoinTimes {
    fn in_words(&self) -> String {
        format!(
            "median {}, slowest {}, latest {}, over {}",
            span(self.median_ms),
            span(self.slowest_ms),
            span(self.latest_ms),
            text::count_of(self.count, "join")
        )
    }
}

impl Roll {
    fn in_words(&self) -> String {
        let progress = format!(
            "{} queued, {} waiting, {} evicting, {} done",
            self.queued, self.waiting, self.evicting, self.replaced
        );
        match &self.waits_for {
            Some(why) => format!("{progress}; held up because {why}"),
            None => progress,
        }
    }
}
