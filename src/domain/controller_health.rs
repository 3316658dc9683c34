//! How a background loop has been doing, as its supervisor last recorded it.

use serde::Deserialize;

use super::{
    Millis,
    code::Code,
    finding::{Finding, Subject},
};

const FAILURES_THAT_WORRY: u32 = 5;

#[derive(Clone, Debug, Deserialize)]
pub struct ControllerHealth {
    /// What it does, as in "reconciling GRA11".
    pub doing: String,
    /// When its last good pass ended, or else when it was first started.
    pub last_good: Millis,
    /// How long after that another is due at the latest.
    pub patience_ms: Millis,
    /// Passes that have failed since.
    pub failures: u32,
    /// The latest one's cause.
    pub error: String,
}

impl ControllerHealth {
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.failures >= FAILURES_THAT_WORRY || now > self.last_good + self.patience_ms
    }

    pub fn finding(&self, name: &str) -> Finding {
        let cause = match self.failures {
            0 => format!("{} has not finished a pass in time", self.doing),
            _ => format!("{} keeps failing: {}", self.doing, self.error),
        };
        let subject = Subject::Loop(name.into());
        Finding {
            code: Code::LoopOverdue,
            subject,
            cause,
            since: self.last_good,
            usd_per_hour: 0.0,
        }
    }
}
