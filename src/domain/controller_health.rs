//! How a controller has been doing, as its supervisor last recorded it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Millis,
    code::Code,
    finding::{Finding, Subject},
    millis,
};

const FAILURES_BEFORE_OVERDUE: u32 = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ControllerHealth {
    /// What the controller does, as in "reconciling GRA11".
    pub doing: String,
    /// When the last good pass ended, or else when the controller was first started.
    pub last_good: Millis,
    /// How long after `last_good` the next good pass is due at the latest.
    #[serde(rename = "patience_ms")]
    pub overdue_after_ms: Millis,
    /// Passes that have failed since `last_good`.
    pub failures: u32,
    /// The cause of the latest failure.
    pub error: String,
}

pub enum ControllerEvent {
    Started,
    Succeeded,
    Failed(String),
}

impl ControllerHealth {
    /// Only a good pass clears the failures. A restart does not.
    pub fn after(
        before: Option<Self>,
        event: &ControllerEvent,
        doing: &str,
        overdue_after: Duration,
        now: Millis,
    ) -> Self {
        let healthy = Self {
            last_good: now,
            ..Self::default()
        };
        let mut health = match event {
            ControllerEvent::Succeeded => healthy,
            ControllerEvent::Started | ControllerEvent::Failed(_) => before.unwrap_or(healthy),
        };
        if let ControllerEvent::Failed(error) = event {
            health.failures += 1;
            health.error.clone_from(error);
        }
        health.doing = doing.into();
        health.overdue_after_ms = millis(overdue_after);
        health
    }

    pub fn is_overdue(&self, now: Millis) -> bool {
        self.failures >= FAILURES_BEFORE_OVERDUE || now > self.last_good + self.overdue_after_ms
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
