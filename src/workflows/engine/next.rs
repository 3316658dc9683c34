//! What a step says when it has met no fault: it is done, or it must wait.

use std::time::Duration;

use crate::domain::{code::Code, fault::Fault, operation::Reason, text};

/// Helpers that steps call use it too, with the value that they give when they are done.
#[must_use]
#[derive(Debug)]
pub enum Next<T = ()> {
    Done(T),
    /// The step runs again later, from its start. A wait spends no attempt and holds no worker.
    Wait(Wait),
}

pub const DONE: Next = Next::Done(());

/// Gives the value of a [`Next`] that is done, and returns any wait from the calling function.
macro_rules! done_or_wait {
    ($next:expr) => {
        match $next {
            Next::Done(value) => value,
            Next::Wait(wait) => return Ok(Next::Wait(wait)),
        }
    };
}
pub(crate) use done_or_wait;

#[derive(Debug)]
pub struct Wait {
    pub reason: Reason,
    pub until: Until,
    /// The wait may not end without a person.
    pub is_blocked: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Until {
    NextPoll,
    After(Duration),
    /// The watcher has seen the server change, or this long has passed.
    ServerChanged(Duration),
}

impl Wait {
    pub fn because(why: impl AsRef<str>) -> Self {
        Self::because_scrubbed(text::scrub(why.as_ref()))
    }

    fn because_scrubbed(text: String) -> Self {
        Self {
            reason: Reason { code: None, text },
            until: Until::NextPoll,
            is_blocked: false,
        }
    }

    /// For a fault that is usual at this step, and so spends no attempt.
    pub fn because_of(fault: &Fault) -> Self {
        Self::because_scrubbed(fault.cause().into()).with_code(fault.code)
    }

    /// Names what to look into if the wait goes on too long.
    #[must_use]
    pub fn with_code(mut self, code: Code) -> Self {
        self.reason.code = Some(code);
        self
    }

    /// Asks for a person's attention now.
    #[must_use]
    pub fn blocked(self, code: Code) -> Self {
        Self {
            is_blocked: true,
            ..self.with_code(code)
        }
    }

    #[must_use]
    pub fn until(self, until: Until) -> Self {
        Self { until, ..self }
    }
}

impl<T> From<Wait> for Next<T> {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}
