//! The states of a machine, and the one table of moves between them.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Speculative,
    Creating,
    Idle,
    Configuring,
    Configured,
    Draining,
    Deleting,
    Failed,
}

/// What a shard can ask for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum CallKind {
    Create,
    Configure,
    Drain,
    Delete,
}

/// A row of the transition table. Any running state may also end in FAILED.
#[derive(Clone, Copy, Debug)]
pub struct Transition {
    pub from: State,
    pub running: State,
    pub to: State,
}

impl CallKind {
    pub const fn transition(self) -> Transition {
        use State::{Configured, Configuring, Creating, Deleting, Draining, Idle, Speculative};
        let (from, running, to) = match self {
            Self::Create => (Speculative, Creating, Idle),
            Self::Configure => (Idle, Configuring, Configured),
            Self::Drain => (Configured, Draining, Idle),
            Self::Delete => (Idle, Deleting, Speculative),
        };
        Transition { from, running, to }
    }

    /// The call that a machine in this state is carrying out.
    pub fn running_in(state: State) -> Option<Self> {
        let mut kinds = Self::VARIANTS.iter().copied();
        kinds.find(|kind| kind.transition().running == state)
    }

    /// The call in whose running state a machine at rest waits on its way to FAILED. The shard
    /// accepts no direct step from rest to FAILED.
    pub fn first_step_to_failed(state: State) -> Option<Self> {
        [Self::Drain, Self::Delete]
            .into_iter()
            .find(|kind| kind.transition().from == state)
    }
}

impl State {
    /// False for the states in which a machine is at rest.
    pub fn needs_operation(self) -> bool {
        self == Self::Failed || CallKind::running_in(self).is_some()
    }
}

/// What a worker can run: a shard's call, or a workflow that we start ourselves.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[serde(rename_all = "lowercase")]
pub enum WorkflowKind {
    Create,
    Configure,
    Drain,
    Delete,
    /// Moves a machine at rest to FAILED, by steps that the shard accepts.
    #[serde(rename = "condemn")]
    #[strum(serialize = "condemn")]
    MarkFailed,
    /// Clears up after a FAILED machine, and offers its slot again.
    #[serde(rename = "recycle")]
    #[strum(serialize = "recycle")]
    CleanUp,
    /// Empties a CONFIGURED machine and deletes its server, for a repair, a roll or a decommission.
    Replace,
}

impl WorkflowKind {
    /// A stored name as a noun for a sentence. The name may be that of a newer version.
    pub fn name_in_words(name: &str) -> &str {
        match name.parse() {
            Ok(Self::MarkFailed) => "move to FAILED",
            Ok(Self::CleanUp) => "clean-up",
            Ok(Self::Replace) => "replacement",
            _ => name,
        }
    }
}

impl From<CallKind> for WorkflowKind {
    fn from(kind: CallKind) -> Self {
        match kind {
            CallKind::Create => Self::Create,
            CallKind::Configure => Self::Configure,
            CallKind::Drain => Self::Drain,
            CallKind::Delete => Self::Delete,
        }
    }
}

/// How a machine came to be FAILED, which decides what becomes of its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Failure {
    Create,
    Configure,
    Drain,
    Delete,
    /// The server vanished while the machine was at rest.
    Lost,
    /// The server went to ERROR while the machine was at rest, or a person retired the machine.
    #[serde(rename = "condemned")]
    MarkedFailed,
    /// A person retired the machine, and then called that off. A person decides.
    #[serde(rename = "called-off")]
    CalledOff,
    /// The machine was imported as FAILED, or a newer version failed it. A person decides.
    #[serde(other)]
    Unknown,
}

impl Failure {
    /// `None` stands for a workflow that this version does not know.
    pub fn of_workflow(workflow: Option<WorkflowKind>) -> Self {
        match workflow {
            Some(WorkflowKind::Create) => Self::Create,
            Some(WorkflowKind::Configure) => Self::Configure,
            Some(WorkflowKind::Drain | WorkflowKind::Replace) => Self::Drain,
            Some(WorkflowKind::Delete) => Self::Delete,
            Some(WorkflowKind::MarkFailed | WorkflowKind::CleanUp) | None => Self::Unknown,
        }
    }

    /// How a FAILED machine had failed is known only to the operation that was lost.
    pub fn of_lost_operation(state: State) -> Self {
        Self::of_workflow(CallKind::running_in(state).map(Into::into))
    }
}

/// A person's approval to delete a FAILED machine's server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum DeleteApproval {
    /// Delete the server as soon as that is known to be safe.
    Retire,
    /// Delete the server even if it may run pods.
    Force,
}
