//! Deadlines and intervals.

use std::time::Duration;

use clap::Args;

use crate::{
    config::go_style::{duration, positive_duration},
    domain::{
        shards::ForgottenPolicy,
        timing::{Timeouts, Timing},
    },
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Deadlines and intervals")]
pub struct TimingFlags {
    /// How long a Create may take [default: 8m]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    create_timeout: Option<Duration>,
    /// How long a Configure may take [default: 8m]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    configure_timeout: Option<Duration>,
    /// How long a Drain may take [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    drain_timeout: Option<Duration>,
    /// How long a Delete may take [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    delete_timeout: Option<Duration>,
    /// Sets those of the four that are not given
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    transition_timeout: Option<Duration>,
    /// How often records are compared with servers and Nodes; 0 turns it off
    #[arg(long, default_value = "2m", value_name = "TIME", value_parser = duration)]
    reconcile_interval: Duration,
    /// How long Nova must answer 404 for a server, or show it in ERROR, before its machine fails
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = duration)]
    lost_after: Duration,
    /// How long a lost machine rests in DRAINING or DELETING, so that the shard sees it there
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = duration)]
    shard_notice: Duration,
    /// How long a machine stays FAILED, at least, before its slot returns
    #[arg(long, default_value = "1m", value_name = "TIME", value_parser = duration)]
    cool_down: Duration,
    /// How long the server of a failed Configure is kept for diagnosis
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = duration)]
    keep_failed: Duration,
    /// How long a machine may be IDLE before it counts as forgotten by its shard
    #[arg(long, default_value = "1h", value_name = "TIME", value_parser = positive_duration)]
    forgotten_after: Duration,
    /// What to do with a forgotten machine
    #[arg(long, default_value = "retire", value_name = "WHAT")]
    pub forgotten: ForgottenPolicy,
    /// How long a failing offering is first withdrawn; it doubles up to 16 times this
    #[arg(long, default_value = "1m", value_name = "TIME", value_parser = duration)]
    offering_back_off: Duration,
    /// How long a cluster that keeps failing Configures waits for its first probe; it doubles up to
    /// 8 times this
    #[arg(long, default_value = "90s", value_name = "TIME", value_parser = duration)]
    cluster_back_off: Duration,
    /// How long a worker's hold on an operation outlives the worker
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = positive_duration)]
    lease: Duration,
    /// How often a step that is waiting looks again
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = positive_duration)]
    poll_interval: Duration,
    /// The first pause after a fault; it doubles
    #[arg(long, default_value = "500ms", value_name = "TIME", value_parser = positive_duration)]
    retry_min: Duration,
    /// The longest pause after a fault
    #[arg(long, default_value = "20s", value_name = "TIME", value_parser = positive_duration)]
    retry_max: Duration,
    /// How long a launch with no answer is looked for before it is sent again
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = duration)]
    launch_settle: Duration,
    /// How long a stopping front end goes on serving once it is unready, so that clients move
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = duration)]
    pub shutdown_delay: Duration,
    /// How long no front end must have held newer offerings before an older file replaces them
    #[arg(long, default_value = "10m", value_name = "TIME", value_parser = duration)]
    pub rollback_after: Duration,
    /// For tests: multiplies --poll-interval, and the durations that have no flag
    #[arg(long, hide = true, default_value_t = 1.0, value_parser = time_scale)]
    time_scale: f64,
}

impl TimingFlags {
    pub fn timeouts(&self) -> Timeouts {
        let or_minutes = |given: Option<Duration>, minutes| {
            given
                .or(self.transition_timeout)
                .unwrap_or(Duration::from_mins(minutes))
        };
        Timeouts {
            create: or_minutes(self.create_timeout, 8),
            configure: or_minutes(self.configure_timeout, 8),
            drain: or_minutes(self.drain_timeout, 15),
            delete: or_minutes(self.delete_timeout, 5),
        }
    }

    pub fn timing(&self) -> Timing {
        Timing {
            lease: self.lease,
            poll: self.poll_interval.mul_f64(self.time_scale),
            time_scale: self.time_scale,
            retry_min: self.retry_min,
            retry_max: self.retry_max,
            launch_settle: self.launch_settle,
            lost_after: self.lost_after,
            shard_notice: self.shard_notice,
            cool_down: self.cool_down,
            keep_failed: self.keep_failed,
            forgotten_after: self.forgotten_after,
            offering_back_off: self.offering_back_off,
            cluster_back_off: self.cluster_back_off,
            reconcile_interval: self.reconcile_interval,
            create_timeout: self.timeouts().create,
            drain_timeout: self.timeouts().drain,
            delete_timeout: self.timeouts().delete,
        }
    }
}

fn time_scale(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(scale) if (0.001..=1000.0).contains(&scale) => Ok(scale),
        _ => Err("it must be a number from 0.001 to 1000".into()),
    }
}
