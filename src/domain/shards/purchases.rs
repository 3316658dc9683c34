//! Notices a shard that keeps buying servers and configures none.
//!
//! A shard that cannot make a blob writes off each IDLE machine without calling us, and buys
//! another.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis, elapsed,
    ids::MachineId,
    lifecycle::State,
    timing::{ScaledDuration, Timing},
};

const MAX_TRACKED: usize = 256;
/// This many servers must have been passed over before the shard's free slots are hidden.
const MIN_PASSED_OVER: usize = 3;
/// A healthy shard configures a machine at the first List that shows it IDLE.
const UNUSED_AFTER: ScaledDuration = ScaledDuration::from_secs(30);
/// Creates that are closer together than this may come from one decision.
const SAME_DECISION: ScaledDuration = ScaledDuration::from_secs(5);
const FIRST_PROBE_AFTER: ScaledDuration = ScaledDuration::from_mins(1);
const MAX_DOUBLINGS: u32 = 4;

/// What a connection has bought since its last Configure.
#[derive(Default)]
pub struct Purchases {
    /// Each machine, and when it became IDLE.
    machines: HashMap<MachineId, Option<Millis>>,
    latest_at: Millis,
    unused: Option<UnusedServers>,
    /// The latest List had probes, and none has been bought yet.
    is_probing: bool,
    failed_probes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnusedServers {
    pub count: usize,
    pub since: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MayBuy {
    Freely,
    /// One slot of each offering.
    Probes,
    Nothing,
}

impl Purchases {
    pub fn note_create(&mut self, machine: &MachineId, now: Millis) {
        if self.machines.len() < MAX_TRACKED {
            self.machines.insert(machine.clone(), None);
        }
        self.latest_at = now;
        if std::mem::take(&mut self.is_probing) {
            self.failed_probes += 1;
        }
    }

    pub fn note_configure(&mut self) {
        *self = Self::default();
    }

    /// A shard deletes only what it has not written off.
    pub fn note_delete(&mut self, machine: &MachineId) {
        self.machines.remove(machine);
    }

    pub fn unused(&self) -> Option<UnusedServers> {
        self.unused
    }

    /// `state_of` gives a machine's state, and when the machine entered it.
    pub fn review(
        &mut self,
        state_of: impl Fn(&MachineId) -> Option<(State, Millis)>,
        timing: &Timing,
        now: Millis,
    ) -> MayBuy {
        let is_limited = self.unused.is_some();
        self.machines
            .retain(|machine, idle_since| match state_of(machine) {
                Some((State::Idle, since)) => {
                    *idle_since = Some(since);
                    true
                }
                Some((State::Creating, _)) => true,
                // That we have retired the machine does not mend the shard.
                _ => is_limited && idle_since.is_some(),
            });
        let idle_since: Vec<_> = self.machines.values().copied().flatten().collect();
        let is_passed_over = |since: &&Millis| {
            elapsed(**since, now) >= timing.scale(UNUSED_AFTER)
                && elapsed(**since, self.latest_at) >= timing.scale(SAME_DECISION)
        };
        if idle_since.iter().filter(is_passed_over).count() < MIN_PASSED_OVER {
            self.unused = None;
            return MayBuy::Freely;
        }

        self.unused = idle_since.iter().min().map(|since| UnusedServers {
            count: idle_since.len(),
            since: *since,
        });
        let doublings = self.failed_probes.min(MAX_DOUBLINGS);
        let probe_after = timing.scale(FIRST_PROBE_AFTER) * 2_u32.pow(doublings);
        self.is_probing = elapsed(self.latest_at, now) >= probe_after;
        if self.is_probing {
            MayBuy::Probes
        } else {
            MayBuy::Nothing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each machine is named for the second at which it was bought, and is IDLE from then on.
    fn buy(purchases: &mut Purchases, seconds: &[u64]) {
        for second in seconds {
            purchases.note_create(&MachineId::new(second.to_string()), second * 1000);
        }
    }

    fn review(purchases: &mut Purchases, second: u64) -> MayBuy {
        let state_of =
            |id: &MachineId| Some((State::Idle, id.as_str().parse::<u64>().ok()? * 1000));
        purchases.review(state_of, &Timing::unscaled(), second * 1000)
    }

    #[test]
    fn servers_that_were_bought_together_and_never_needed_hide_nothing() {
        let mut purchases = Purchases::default();
        buy(&mut purchases, &[1, 2, 3, 4]);
        assert_eq!(review(&mut purchases, 500), MayBuy::Freely);
    }

    #[test]
    fn the_limit_outlasts_the_retirement_of_the_unused_servers() {
        let mut purchases = Purchases::default();
        buy(&mut purchases, &[1, 2, 3, 20]);
        assert_eq!(review(&mut purchases, 33), MayBuy::Nothing);
        let may_buy = purchases.review(|_| None, &Timing::unscaled(), 4_000_000);
        assert_eq!(may_buy, MayBuy::Probes);
    }

    #[test]
    fn the_limit_ends_if_the_shard_deletes_the_servers_itself() {
        let mut purchases = Purchases::default();
        buy(&mut purchases, &[1, 2, 3, 20]);
        assert_eq!(review(&mut purchases, 33), MayBuy::Nothing);
        purchases.note_delete(&MachineId::new("1"));
        assert_eq!(review(&mut purchases, 34), MayBuy::Freely);
    }

    #[test]
    fn each_failed_probe_doubles_the_wait_and_a_configure_ends_it() {
        let mut purchases = Purchases::default();
        buy(&mut purchases, &[1, 2, 3, 20]);
        assert_eq!(review(&mut purchases, 32), MayBuy::Freely);
        assert_eq!(review(&mut purchases, 33), MayBuy::Nothing);
        assert_eq!(review(&mut purchases, 80), MayBuy::Probes);
        buy(&mut purchases, &[80, 81]);
        assert_eq!(review(&mut purchases, 200), MayBuy::Nothing);
        assert_eq!(review(&mut purchases, 201), MayBuy::Probes);
        purchases.note_configure();
        assert_eq!(review(&mut purchases, 202), MayBuy::Freely);
    }
}
