//! The types and rules that every other layer uses. They do no I/O and read no clock.

use std::time::Duration;

pub mod access;
pub mod allocatable;
pub mod build;
pub mod call;
pub mod code;
pub mod controller_health;
pub mod cost;
pub mod decommission;
pub mod exchange;
pub mod failing_cluster;
pub mod fault;
pub mod finding;
pub mod flavor;
pub mod go_state;
pub mod ids;
pub mod join_token;
pub mod launches;
pub mod lifecycle;
pub mod lost_writes;
pub mod machine;
pub mod machine_spec;
pub mod node;
pub mod offering;
pub mod offering_ids;
pub mod operation;
pub mod orders;
pub mod pairs;
pub mod project;
pub mod quantity;
pub mod question;
pub mod reserved;
pub mod safety;
pub mod server;
pub mod shards;
pub mod silence;
pub mod slot;
pub mod supply;
pub mod text;
pub mod timing;
pub mod upkeep;
pub mod warm;

/// Milliseconds since 1970 on Redis's clock, which all processes share.
pub type Millis = u64;

/// A duration in the unit of [`Millis`].
pub fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}

/// The time from `then` to `now`, or zero if `then` is later.
pub fn elapsed(then: Millis, now: Millis) -> Duration {
    Duration::from_millis(now.saturating_sub(then))
}
