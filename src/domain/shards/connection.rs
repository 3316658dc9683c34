//! What one connection has done, and what its next List must therefore leave out.
//!
//! A List names no shard, and scripts list too. A shard shows itself by listing everything again
//! and again on one connection. Only such a caller ever has free slots hidden from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    purchases::{Purchases, UnusedServers},
    roster::{ReofferRequests, SILENT_AFTER},
};
use crate::domain::{
    Millis, elapsed,
    ids::ShardId,
    timing::{ScaledDuration, Timing},
};

/// A caller whose Lists span this time is taken for a shard.
const STEADY_AFTER: ScaledDuration = ScaledDuration::from_secs(3);
/// Once a caller's Lists span this time, their end means that something broke.
const ESTABLISHED_AFTER: ScaledDuration = ScaledDuration::from_secs(30);
/// A shard lists at least every 10 s, and gives up on a call after 30 s.
const LONGEST_PAUSE: ScaledDuration = ScaledDuration::from_secs(25);
/// A shard gives up on a List after 10 s. A longer gap between two Lists may mean that it did.
const LATE_AFTER: ScaledDuration = ScaledDuration::from_secs(11);
const MAX_SHARD_IDS: usize = 32;

#[derive(Default)]
pub struct ConnectionHistory {
    /// The ids in its calls' tokens, the oldest first.
    shard_ids: Vec<ShardId>,
    /// The epoch in its latest call's token.
    pub epoch: Option<i64>,
    lists: Option<Lists>,
    /// The time of the latest request for a reoffer that needs nothing more on this connection.
    reoffered_for: Millis,
    /// When the latest List was, if it hid the free slots to meet a new request.
    slots_hidden_at: Option<Millis>,
    pub purchases: Purchases,
}

#[derive(Clone, Copy)]
struct Lists {
    first_at: Millis,
    /// The first List since the last long pause.
    resumed_at: Millis,
    latest_at: Millis,
    is_incremental: bool,
}

/// A connection that is listing, as its front end describes it to the pool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListingConnection {
    /// Absent on the shared address.
    pub name: Option<ShardId>,
    pub shard_ids: Vec<ShardId>,
    pub epoch: Option<i64>,
    pub first_listed_at: Millis,
    pub listed_at: Millis,
    pub is_incremental: bool,
    pub unused_servers: Option<UnusedServers>,
}

impl ConnectionHistory {
    pub fn shard_ids(&self) -> &[ShardId] {
        &self.shard_ids
    }

    pub fn note_shard_id(&mut self, id: &str) {
        if self.shard_ids.iter().any(|known| known.as_str() == id) {
            return;
        }
        if self.shard_ids.len() == MAX_SHARD_IDS {
            self.shard_ids.remove(0);
        }
        self.shard_ids.push(ShardId::new(id));
    }

    /// Whether the shard's Lists stopped reaching us for so long that its calls timed out too.
    pub fn has_missed_lists(&self, timing: &Timing, now: Millis) -> bool {
        self.is_established(timing) && self.has_paused(timing, now)
    }

    /// Whether the shard was away for that long before this connection's first List.
    pub fn follows_long_pause(&self, listed_at: Millis, timing: &Timing, now: Millis) -> bool {
        !self.has_listed() && listed_at > 0 && elapsed(listed_at, now) > timing.scale(LONGEST_PAUSE)
    }

    /// `reoffered_for` is what the roster has for this caller. It counts only for the first List,
    /// since two shards may share an address and each needs its own reoffer.
    pub fn note_list(
        &mut self,
        is_incremental: bool,
        reoffered_for: Millis,
        timing: &Timing,
        now: Millis,
    ) {
        let has_paused = self.has_paused(timing, now);
        if self.lists.is_none() {
            self.reoffered_for = reoffered_for;
        }
        let earlier = self.lists;
        self.lists = Some(Lists {
            first_at: earlier.map_or(now, |lists| lists.first_at),
            resumed_at: earlier
                .filter(|_| !has_paused)
                .map_or(now, |lists| lists.resumed_at),
            latest_at: now,
            is_incremental,
        });
    }

    /// Returns the time of the request that the List just noted must meet, if there is one.
    pub fn take_due_reoffer(
        &mut self,
        requests: ReofferRequests,
        timing: &Timing,
    ) -> Option<Millis> {
        let lists = self.lists?;
        // It is repeated only once, or a slow shard would never see a free slot.
        let may_have_timed_out = self.slots_hidden_at.take().is_some_and(|hidden_at| {
            elapsed(hidden_at, lists.latest_at) > timing.scale(LATE_AFTER)
        });
        let was_asked_since_first_list = requests.asked_at > lists.first_at.max(self.reoffered_for);
        let is_due = was_asked_since_first_list
            || (self.is_steady(timing) && requests.latest() > self.reoffered_for);
        if !is_due {
            return may_have_timed_out.then_some(self.reoffered_for);
        }
        self.slots_hidden_at = (!lists.is_incremental).then_some(lists.latest_at);
        self.reoffered_for = requests.latest();
        Some(self.reoffered_for)
    }

    pub fn has_listed(&self) -> bool {
        self.lists.is_some()
    }

    pub fn reoffered_for(&self) -> Millis {
        self.reoffered_for
    }

    pub fn is_incremental(&self) -> bool {
        self.lists.is_some_and(|lists| lists.is_incremental)
    }

    pub fn is_steady(&self, timing: &Timing) -> bool {
        self.listed_for() >= timing.scale(STEADY_AFTER)
    }

    pub fn is_established(&self, timing: &Timing) -> bool {
        self.listed_for() >= timing.scale(ESTABLISHED_AFTER)
    }

    /// `None` unless the connection is still listing.
    pub fn describe(
        &self,
        name: Option<&ShardId>,
        timing: &Timing,
        now: Millis,
    ) -> Option<ListingConnection> {
        let lists = self.lists?;
        let is_listing = elapsed(lists.latest_at, now) < timing.scale(SILENT_AFTER);
        is_listing.then(|| ListingConnection {
            name: name.cloned(),
            shard_ids: self.shard_ids.clone(),
            epoch: self.epoch,
            first_listed_at: lists.first_at,
            listed_at: lists.latest_at,
            is_incremental: lists.is_incremental,
            unused_servers: self.purchases.unused(),
        })
    }

    fn listed_for(&self) -> Duration {
        self.lists.map_or(Duration::ZERO, |lists| {
            elapsed(lists.resumed_at, lists.latest_at)
        })
    }

    fn has_paused(&self, timing: &Timing, now: Millis) -> bool {
        self.lists
            .is_some_and(|lists| elapsed(lists.latest_at, now) > timing.scale(LONGEST_PAUSE))
    }
}

impl ListingConnection {
    /// What to call the shard at its other end.
    pub fn shard(&self) -> Option<&ShardId> {
        self.name.as_ref().or(self.shard_ids.last())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists at these seconds, and gives the seconds of the Lists that carry a reoffer.
    fn reoffers(lists: &[u64], lost_at: u64, asked_at: u64, reoffered_for: u64) -> Vec<u64> {
        let timing = Timing::unscaled();
        let mut history = ConnectionHistory::default();
        let mut carries_reoffer = |second: &u64| {
            let if_past = |time: u64| if time <= *second { time * 1000 } else { 0 };
            let requests = ReofferRequests {
                lost_calls_at: if_past(lost_at),
                asked_at: if_past(asked_at),
            };
            history.note_list(false, reoffered_for * 1000, &timing, second * 1000);
            history.take_due_reoffer(requests, &timing).is_some()
        };
        lists.iter().copied().filter(&mut carries_reoffer).collect()
    }

    #[test]
    fn a_caller_that_keeps_listing_gets_each_reoffer_once_and_a_script_gets_none() {
        assert_eq!(reoffers(&[100, 110, 120], 0, 0, 0), [0; 0]);
        assert_eq!(reoffers(&[100, 110, 120], 90, 0, 0), [110]);
        assert_eq!(reoffers(&[100, 110, 120], 90, 0, 90), [0; 0]);
        assert_eq!(reoffers(&[100, 110, 120, 130], 90, 115, 0), [110, 120]);
        assert_eq!(reoffers(&[100, 101, 102, 200, 201], 90, 95, 0), [0; 0]);
        assert_eq!(reoffers(&[100, 102, 102], 0, 101, 0), [102]);
    }

    #[test]
    fn a_reoffer_that_may_have_timed_out_is_repeated_once() {
        assert_eq!(reoffers(&[100, 110, 125, 135], 90, 0, 0), [110, 125]);
        assert_eq!(reoffers(&[100, 115, 130, 145, 160], 90, 0, 0), [115, 130]);
    }

    #[test]
    fn only_a_long_pause_in_a_long_run_of_lists_is_a_sign_of_lost_calls() {
        let timing = Timing::unscaled();
        for (lists, next, expected) in [
            (&[0, 10, 20, 30][..], 50, false),
            (&[0, 10, 20, 30], 56, true),
            (&[0, 10], 56, false),
            (&[0, 40], 80, false),
        ] {
            let mut history = ConnectionHistory::default();
            for second in lists {
                history.note_list(false, 0, &timing, second * 1000);
            }
            assert_eq!(history.has_missed_lists(&timing, next * 1000), expected);
        }
    }
}
