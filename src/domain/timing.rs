//! The durations that flags set.

use std::time::Duration;

/// `cli/flags/timing.rs` describes each.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
    /// Every other wait that has no setting of its own is a multiple of this.
    pub poll: Duration,
    pub retry_min: Duration,
    pub retry_max: Duration,
    pub launch_settle: Duration,
    pub lost_after: Duration,
    pub shard_notice: Duration,
    pub cool_down: Duration,
    pub keep_failed: Duration,
    pub forgotten_after: Duration,
    pub offering_back_off: Duration,
    pub cluster_back_off: Duration,
    /// Zero for never.
    pub reconcile_interval: Duration,
    pub create_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub create: Duration,
    pub configure: Duration,
    pub drain: Duration,
    pub delete: Duration,
}
