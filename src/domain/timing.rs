//! The durations that flags set, and the one scale by which tests shorten all the others.

use std::time::Duration;

/// `config/flags/timing.rs` describes each field.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(Default))]
pub struct Timing {
    pub lease: Duration,
    /// How often a step that is waiting looks again, and how often the watcher polls Nova.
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
    pub drain_timeout: Duration,
    pub delete_timeout: Duration,
    /// 1, except in tests and in the demo.
    pub time_scale: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub create: Duration,
    pub configure: Duration,
    pub drain: Duration,
    pub delete: Duration,
}

/// A duration that has no flag, and that a test could not wait out. [`Timing::scale`] gives the
/// real duration.
#[derive(Clone, Copy, Debug)]
pub struct ScaledDuration(Duration);

impl ScaledDuration {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn from_mins(minutes: u64) -> Self {
        Self(Duration::from_mins(minutes))
    }
}

impl Timing {
    pub fn scale(&self, duration: ScaledDuration) -> Duration {
        duration.0.mul_f64(self.time_scale)
    }
}

#[cfg(test)]
impl Timing {
    /// For tests of rules that use only scaled durations.
    pub fn unscaled() -> Self {
        Self {
            time_scale: 1.0,
            ..Self::default()
        }
    }
}
