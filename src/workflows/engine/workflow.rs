//! The shape of a workflow: named steps, each of which ends as done, not yet, or a fault.
//!
//! Any step may run twice, and may be cut off at any `await`. Step names are
//! stored, so a released one is never renamed or removed.

use std::time::Duration;

use futures::future::BoxFuture;

use super::context::Run;
use crate::{
    domain::{code::Code, fault::Fault, lifecycle::State, operation::Reason, text},
    store,
};

pub struct Plan {
    pub steps: &'static [Step],
    pub end: End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    At(State),
    /// FAILED, with the charge in the operation's terms.
    Charged,
    /// The machine is FAILED already, so no fault ends this: each is shown, and tried again.
    Retired,
}

pub struct Step {
    pub name: &'static str,
    pub run: fn(&mut Run) -> BoxFuture<'_, Stepped>,
    /// After this many poll intervals, it has taken far longer than is usual.
    pub overdue_after: Option<u32>,
}

/// `"name" => function, overdue after 30;` for each step.
macro_rules! steps {
    (@overdue) => { None };
    (@overdue $polls:literal) => { Some($polls) };
    ($($name:literal => $function:path $(, overdue after $polls:literal)?;)+) => {
        &[$($crate::workflows::engine::workflow::Step {
            name: $name,
            run: |run| Box::pin($function(run)),
            overdue_after: steps!(@overdue $($polls)?),
        }),+]
    };
}
pub(crate) use steps;

/// Waits travel as errors, so that `?` leaves a step for either.
pub type Stepped<T = ()> = Result<T, Halt>;

#[derive(Debug)]
pub enum Halt {
    /// Spends no attempt, and holds no worker.
    Wait(Wait),
    Fault(Fault),
    LeaseLost,
}

#[derive(Debug)]
pub struct Wait {
    pub reason: Reason,
    pub until: Until,
    pub is_blocked: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Until {
    NextPoll,
    After(Duration),
    /// The watcher has news of the server, or this long has passed without any.
    News(Duration),
}

impl Wait {
    pub fn on(why: impl AsRef<str>) -> Self {
        let reason = Reason {
            code: None,
            text: text::scrub(why.as_ref()),
        };
        Self {
            reason,
            until: Until::NextPoll,
            is_blocked: false,
        }
    }

    /// Names what to look into if the wait goes on too long.
    #[must_use]
    pub fn coded(mut self, code: Code) -> Self {
        self.reason.code = Some(code);
        self
    }

    /// Asks for a person's attention now.
    #[must_use]
    pub fn blocked(self, code: Code) -> Self {
        Self {
            is_blocked: true,
            ..self.coded(code)
        }
    }

    #[must_use]
    pub fn until(self, until: Until) -> Self {
        Self { until, ..self }
    }

    pub fn halt<T>(self) -> Stepped<T> {
        Err(Halt::Wait(self))
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<store::Error> for Halt {
    fn from(error: store::Error) -> Self {
        Self::Fault(error.into())
    }
}
