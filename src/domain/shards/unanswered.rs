//! A Configure whose reply its shard may have missed.
//!
//! That shard writes the machine off, and nothing that we list can undo that. Only its restart does.

use serde::{Deserialize, Serialize};

use super::connection::ListingConnection;
use crate::domain::{
    Millis,
    call::{Call, Request},
    ids::ShardId,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct UnansweredConfigure {
    pub shard: ShardId,
    epoch: i64,
}

impl UnansweredConfigure {
    /// `None` unless the call is a shard's Configure.
    pub fn of(call: &Call) -> Option<Self> {
        let Request::Configure { .. } = call.request else {
            return None;
        };
        Some(Self {
            shard: ShardId::new(call.mover()?),
            epoch: call.token.as_ref()?.epoch,
        })
    }

    /// A shard takes a new epoch at each start. A connection that has not listed `since` may be a
    /// leftover of an earlier start.
    pub fn has_shard_restarted(&self, connections: &[ListingConnection], since: Millis) -> bool {
        connections.iter().any(|connection| {
            connection.shard_ids.last() == Some(&self.shard)
                && connection.epoch != Some(self.epoch)
                && connection.listed_at > since
        })
    }
}
