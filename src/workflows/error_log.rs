//! Logs the failures of something that is tried again and again.

use crate::{activities::Outcome, domain::code::Code};

/// Logs a failure when it begins, changes or ends, and not at every try.
pub struct ErrorLog {
    doing: String,
    latest: Option<Code>,
}

impl ErrorLog {
    pub fn new(doing: &str) -> Self {
        Self {
            doing: doing.into(),
            latest: None,
        }
    }

    pub fn log_if_changed<T>(&mut self, outcome: &Outcome<T>) {
        let code = outcome.as_ref().err().map(|fault| fault.code);
        if code == self.latest {
            return;
        }
        match outcome {
            Ok(_) => tracing::info!("{} works again", self.doing),
            Err(fault) => {
                tracing::warn!(error = %fault, "{} failed, and will be tried again", self.doing)
            }
        }
        self.latest = code;
    }
}
