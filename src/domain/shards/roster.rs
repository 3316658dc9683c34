//! The shards that have listed, and when each may have lost count.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::Share;
use crate::domain::{
    Millis, elapsed,
    ids::ShardId,
    timing::{ScaledDuration, Timing},
};

/// A shard lists at least every 10 s.
pub const SILENT_AFTER: ScaledDuration = ScaledDuration::from_mins(1);
/// The longest grace that a shard gives, and half as much again.
const NODE_EMPTIES_WITHIN: ScaledDuration = ScaledDuration::from_mins(15);

#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub shards: BTreeMap<ShardId, ShardRecord>,
    /// When a front end last died, or came up while no other front end answered.
    pub away_at: Millis,
    /// When an order or a change to an offering last asked for a reoffer to every shard.
    pub reoffer_asked_at: Millis,
}

/// Each field is a time that moves one way, so any front end may merge in what it has seen. A time
/// of 0 means never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardRecord {
    pub first_seen_at: Millis,
    pub listed_at: Millis,
    /// When a front end last saw a sign that one of the shard's calls was lost.
    pub lost_calls_at: Millis,
    /// When one of the shard's Drains was last refused.
    pub drain_refused_at: Millis,
    /// When an order last asked for a reoffer to this shard.
    pub reoffer_asked_at: Millis,
    /// The time of the latest request that a reoffer has met.
    pub reoffered_for: Millis,
    /// The shard is incremental, and may have written off any id that is older than this.
    pub ids_stale_before: Millis,
}

/// The latest reasons to offer a shard its free slots again.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReofferRequests {
    pub lost_calls_at: Millis,
    pub asked_at: Millis,
}

impl ReofferRequests {
    pub fn latest(self) -> Millis {
        self.lost_calls_at.max(self.asked_at)
    }
}

impl ShardRecord {
    pub fn merge(&mut self, other: &Self) {
        let first_seen = [self.first_seen_at, other.first_seen_at];
        *self = Self {
            first_seen_at: first_seen
                .into_iter()
                .filter(|time| *time > 0)
                .min()
                .unwrap_or(0),
            listed_at: self.listed_at.max(other.listed_at),
            lost_calls_at: self.lost_calls_at.max(other.lost_calls_at),
            drain_refused_at: self.drain_refused_at.max(other.drain_refused_at),
            reoffer_asked_at: self.reoffer_asked_at.max(other.reoffer_asked_at),
            reoffered_for: self.reoffered_for.max(other.reoffered_for),
            ids_stale_before: self.ids_stale_before.max(other.ids_stale_before),
        };
    }

    /// A shard that `--shard` has just named counts as seen, so that its slots are ready for it.
    pub fn last_seen_at(&self) -> Millis {
        self.listed_at.max(self.first_seen_at)
    }
}

impl Roster {
    pub fn record(&self, shard: &ShardId) -> ShardRecord {
        self.shards.get(shard).copied().unwrap_or_default()
    }

    /// Whether the shard has listed under this name, or `--shard` has named it.
    pub fn has_seen(&self, shard: &ShardId) -> bool {
        self.record(shard).first_seen_at > 0
    }

    pub fn merge(&mut self, shard: &ShardId, news: &ShardRecord) {
        self.shards.entry(shard.clone()).or_default().merge(news);
    }

    pub fn named(&self) -> impl Iterator<Item = (&ShardId, &ShardRecord)> {
        self.shards
            .iter()
            .filter(|(shard, record)| !shard.is_shared() && record.first_seen_at > 0)
    }

    /// The shard that has every machine whose record names no shard. So one shard alone has them
    /// all, and no record need be written for that.
    pub fn first_shard(&self) -> Option<&ShardId> {
        let first = self.named().min_by_key(|(_, record)| record.first_seen_at);
        first.map(|(shard, _)| shard)
    }

    pub fn share_of(&self, shard: &ShardId) -> Share {
        Share {
            shard: shard.clone(),
            is_first: self.first_shard().is_none_or(|first| first == shard),
        }
    }

    pub fn reoffer_requests(&self, shard: &ShardId) -> ReofferRequests {
        let record = self.record(shard);
        ReofferRequests {
            lost_calls_at: record.lost_calls_at.max(self.away_at),
            asked_at: record.reoffer_asked_at.max(self.reoffer_asked_at),
        }
    }

    /// Whether a machine's shard has just lost calls, whichever address it dials. A Node that empties
    /// much later is someone else's doing, as in a day of maintenance.
    pub fn may_have_lost_drain(
        &self,
        owner: Option<&ShardId>,
        configured_at: Millis,
        timing: &Timing,
        now: Millis,
    ) -> bool {
        let latest_sign = |shard: &ShardId| {
            let record = self.record(shard);
            record.lost_calls_at.max(record.drain_refused_at)
        };
        let own = owner.or(self.first_shard()).map_or(0, latest_sign);
        let lost_calls_at = own.max(latest_sign(&ShardId::shared())).max(self.away_at);
        let time_to_notice = timing.scale(NODE_EMPTIES_WITHIN) + timing.reconcile_interval;
        configured_at < lost_calls_at && elapsed(lost_calls_at, now) <= time_to_notice
    }

    /// Time in which we were away does not count as a shard's silence.
    pub fn is_silent(&self, last_seen_at: Millis, silent_after: Duration, now: Millis) -> bool {
        elapsed(last_seen_at.max(self.away_at), now) >= silent_after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_shards_recent_lost_calls_explain_an_empty_node() {
        const MINUTE: Millis = 60_000;
        let [a, b] = ["a", "b"].map(ShardId::new);
        let mut roster = Roster::default();
        roster.merge(
            &a,
            &ShardRecord {
                lost_calls_at: 10 * MINUTE,
                ..ShardRecord::default()
            },
        );
        for (owner, configured_at, now, expected) in [
            (&a, 5, 20, true),
            (&b, 5, 20, false),
            (&a, 11, 20, false),
            (&a, 5, 60, false),
        ] {
            let timing = Timing::unscaled();
            let found = roster.may_have_lost_drain(
                Some(owner),
                configured_at * MINUTE,
                &timing,
                now * MINUTE,
            );
            assert_eq!(found, expected, "{owner} {configured_at} {now}");
        }
    }

    #[test]
    fn the_first_named_shard_has_the_unowned_machines_in_whatever_order_news_is_merged() {
        let seen = |first_seen_at| ShardRecord {
            first_seen_at,
            ..ShardRecord::default()
        };
        let mut roster = Roster::default();
        for (shard, time) in [("", 1), ("a", 5), ("b", 9), ("b", 3), ("b", 0), ("c", 0)] {
            roster.merge(&ShardId::new(shard), &seen(time));
        }
        let [a, b] = ["a", "b"].map(ShardId::new);
        assert!(roster.share_of(&b).includes(None));
        assert!(!roster.share_of(&a).includes(None));
        assert!(!roster.share_of(&b).includes(Some(&a)));
    }
}
