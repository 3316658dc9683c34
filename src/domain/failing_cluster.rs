//! When a Configure may try a cluster that keeps failing.
//!
//! The shard takes another machine within seconds of each failure, for ever. The shard counts a
//! CONFIGURING machine as supply, so keeping its Configures waiting is the one way to stop it from
//! buying servers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Millis,
    code::Code,
    fault::MachineError,
    ids::{ClusterId, MachineId, OperationId},
    millis, text,
};

const FAILURES_BEFORE_BACKOFF: u32 = 5;
const MAX_DOUBLINGS: u32 = 3;
const MAX_ERRORS: usize = 5;
/// How long a record outlasts the longest back-off.
const MEMORY_AFTER_BACKOFF: Duration = Duration::from_hours(1);

/// A cluster's run of failed Configures. A success removes the record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailingCluster {
    pub failures: u32,
    pub failed_probes: u32,
    pub first_at: Millis,
    pub latest_at: Millis,
    /// The latest few errors, oldest first.
    pub errors: Vec<JoinError>,
    /// The one Configure that is trying the cluster now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    /// An operator has ended the cluster's back-off.
    #[serde(rename = "is_hurried")]
    pub is_backoff_ended: bool,
    /// A newer version's fields, which pass through this version unharmed.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinError {
    pub code: Code,
    pub last_error: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub operation: OperationId,
    pub machine: MachineId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Go,
    /// Go, unless the store finds that another probe is still running.
    Probe,
    Wait,
}

impl FailingCluster {
    pub fn count_failure(&mut self, configure: &OperationId, error: MachineError<'_>, now: Millis) {
        let was_probe = self
            .probe
            .take_if(|probe| probe.operation == *configure)
            .is_some();
        let says_nothing_of_the_cluster = matches!(
            error.code,
            Code::ByOperator | Code::ServerInUse | Code::CannotRebuild
        );
        if says_nothing_of_the_cluster {
            return;
        }
        if self.failures == 0 {
            self.first_at = now;
        }
        self.latest_at = now;
        self.failures += 1;
        if was_probe {
            self.failed_probes += 1;
        }
        self.errors.push(JoinError {
            code: error.code,
            last_error: error.last_error.into(),
        });
        if self.errors.len() > MAX_ERRORS {
            self.errors.remove(0);
        }
    }

    pub fn start_probe(&mut self, probe: Probe) {
        if self.probe.as_ref() != Some(&probe) {
            self.is_backoff_ended = false;
        }
        self.probe = Some(probe);
    }

    pub fn holds_configures(&self) -> bool {
        self.failures >= FAILURES_BEFORE_BACKOFF
    }

    pub fn turn_of(&self, operation: &OperationId, back_off: Duration, now: Millis) -> Turn {
        let pause = back_off * 2_u32.pow(self.failed_probes.min(MAX_DOUBLINGS));
        let is_probe = self
            .probe
            .as_ref()
            .is_some_and(|probe| probe.operation == *operation);
        if !self.holds_configures() || is_probe {
            Turn::Go
        } else if self.is_backoff_ended || now >= self.latest_at + millis(pause) {
            Turn::Probe
        } else {
            Turn::Wait
        }
    }

    /// After this long with no failure, nobody is asking for the cluster any more.
    pub fn retention(back_off: Duration) -> Duration {
        MEMORY_AFTER_BACKOFF + back_off * 2_u32.pow(MAX_DOUBLINGS)
    }

    pub fn explain(&self, cluster: &ClusterId) -> String {
        let trying = match &self.probe {
            Some(probe) => format!("{} tries it now", probe.machine),
            None => "one tries it after each back-off".into(),
        };
        let prefix = explanation_prefix(cluster);
        text::scrub(&format!(
            "{prefix}{} Configures in a row, so the rest wait while {trying}. The usual cause: {}",
            self.failures,
            self.common_cause()
        ))
    }

    /// Whether `explain` gave this text for that cluster.
    pub fn is_explanation(reason: &str, cluster: &ClusterId) -> bool {
        reason.starts_with(&text::scrub(&explanation_prefix(cluster)))
    }

    /// The latest error of the most frequent code.
    pub fn common_cause(&self) -> &str {
        let count = |code: Code| {
            self.errors
                .iter()
                .filter(|error| error.code == code)
                .count()
        };
        self.errors
            .iter()
            .max_by_key(|error| count(error.code))
            .map_or("unknown", |error| &error.last_error)
    }
}

fn explanation_prefix(cluster: &ClusterId) -> String {
    format!("cluster {:?} has failed ", cluster.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(cluster: &FailingCluster, seconds: u64) -> Turn {
        cluster.turn_of(
            &OperationId::new("ours"),
            Duration::from_secs(90),
            seconds * 1000,
        )
    }

    #[test]
    fn each_failed_probe_doubles_the_pause_up_to_a_limit() {
        let below_limit = FailingCluster {
            failures: 4,
            ..FailingCluster::default()
        };
        assert_eq!(turn(&below_limit, 0), Turn::Go);
        for (failed_probes, pause) in [(0, 90), (1, 180), (2, 360), (3, 720), (99, 720)] {
            let cluster = FailingCluster {
                failures: 5,
                failed_probes,
                ..FailingCluster::default()
            };
            assert_eq!(
                [turn(&cluster, pause - 1), turn(&cluster, pause)],
                [Turn::Wait, Turn::Probe]
            );
        }
    }

    #[test]
    fn the_probe_goes_whatever_the_time() {
        for (operation, expected) in [("ours", Turn::Go), ("theirs", Turn::Wait)] {
            let probe = Some(Probe {
                operation: OperationId::new(operation),
                machine: MachineId::new("m"),
            });
            let cluster = FailingCluster {
                failures: 5,
                probe,
                ..FailingCluster::default()
            };
            assert_eq!(turn(&cluster, 0), expected);
        }
    }

    #[test]
    fn one_odd_failure_does_not_hide_the_common_cause() {
        let errors = [
            (Code::HookFailed, "old token"),
            (Code::HookFailed, "bad token"),
            (Code::ServerLost, "gone"),
        ];
        let errors = errors
            .map(|(code, text)| JoinError {
                code,
                last_error: text.into(),
            })
            .into();
        let cluster = FailingCluster {
            errors,
            ..FailingCluster::default()
        };
        assert_eq!(cluster.common_cause(), "bad token");
    }
}
