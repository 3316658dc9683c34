//! The shape of a workflow: its own input and state, and a table of named steps.

use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use super::{context::Context, next::Next, tracked_server::TrackedServer};
use crate::{
    activities::Outcome,
    domain::{
        code::Code, fault::Fault, ids::ClusterId, lifecycle::CallKind, timing::ScaledDuration,
    },
    store::operations::claim::ClaimedOperation,
};

/// One operation's input and state. Its steps are its methods.
pub trait Workflow: Sized + Send + Sync + 'static {
    /// Saved between steps. Field names are stored, and every field needs a default.
    type State: Serialize + Sync;

    /// Any step may run twice, and may be cut off at any `await`.
    /// Step names are stored, so a released name is never changed or removed.
    const STEPS: &'static [Step<Self>];

    /// Whether a fault that would fail any other workflow is shown and tried again.
    const RETRIES_EVERY_FAULT: bool = false;

    /// Fails if the operation lacks a part of the input. No step has to check for that again.
    fn load(operation: &ClaimedOperation) -> Outcome<Self>;

    fn state(&self) -> &Self::State;

    fn server(&self) -> Option<&TrackedServer>;

    /// How the operation ends once every step is done.
    fn end(&self) -> RunEnd;

    /// How it ends if its deadline passes, where that is not as FAILED.
    fn end_at_deadline(_context: &mut Context) -> Option<RunEnd> {
        None
    }
}

pub struct Step<W> {
    pub name: &'static str,
    pub run: for<'a> fn(&'a mut W, &'a mut Context) -> BoxFuture<'a, Outcome<Next>>,
    /// After this long, the step has taken far longer than is usual, and is reported as slow.
    pub overdue_after: Option<ScaledDuration>,
}

/// A workflow's table: `"name" => method, overdue after 2 min;` for each step.
macro_rules! steps {
    (@overdue) => { None };
    (@overdue $minutes:literal) => {
        Some($crate::domain::timing::ScaledDuration::from_mins($minutes))
    };
    ($($name:literal => $method:ident $(, overdue after $minutes:literal min)?;)+) => {
        &[$(Step {
            name: $name,
            run: |workflow, context| Box::pin(workflow.$method(context)),
            overdue_after: steps!(@overdue $($minutes)?),
        }),+]
    };
}
pub(crate) use steps;

/// How a worker leaves an operation.
#[derive(Debug)]
pub enum RunEnd {
    /// The operation goes on later, on any worker.
    Requeue {
        pause: Duration,
        wakes_on_server_change: bool,
    },
    /// The machine comes to rest where the transition table says.
    Completed(CallKind),
    /// The call never began, and the machine goes back to where it was.
    NeverBegan(CallKind),
    /// The machine's id goes, and its slot returns under a new one.
    Retired,
    Failed(Fault),
}

impl RunEnd {
    pub fn requeue_after(pause: Duration) -> Self {
        Self::Requeue {
            pause,
            wakes_on_server_change: false,
        }
    }
}

/// The workflow's state, as the last worker saved it.
pub fn saved_state<S: DeserializeOwned>(operation: &ClaimedOperation) -> Outcome<S> {
    operation.journal.notes.read_state()
}

/// The cluster that the operation's machine is bound to.
pub fn bound_cluster(operation: &ClaimedOperation) -> Outcome<ClusterId> {
    let binding = operation.machine.phase.binding();
    let missing = || Fault::rejected(Code::Unreadable, "the machine's record has no cluster");
    Ok(binding.ok_or_else(missing)?.cluster.clone())
}
