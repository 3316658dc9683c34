//! The orders, as the API and the page send them.

use serde::{Deserialize, Serialize};

use crate::domain::{
    ids::{ClusterId, MachineId, ShardId},
    lifecycle::WorkflowKind,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(tag = "action", rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Order {
    Retry,
    Cancel,
    Retire {
        #[serde(default)]
        force: bool,
    },
    Hold,
    Release,
    ResetFence {
        shard: String,
    },
    Pause {
        workflow: WorkflowKind,
    },
    Resume {
        workflow: WorkflowKind,
    },
    Adopt,
    Reassign {
        to: ShardId,
    },
    /// To every shard, unless one is named.
    Reoffer {
        #[serde(default)]
        shard: Option<ShardId>,
    },
    Roll,
    /// Takes back a `Roll` whose machine has not begun to leave.
    CancelRoll,
    /// In every cluster, unless one is named.
    PauseRoll {
        #[serde(default)]
        cluster: Option<ClusterId>,
    },
    ResumeRoll {
        #[serde(default)]
        cluster: Option<ClusterId>,
    },
    Decommission,
    CancelDecommission,
    /// Makes every worker sign in to the cloud again.
    Reauthenticate,
}

impl Order {
    /// False for an order about the whole store.
    pub fn is_for_machines(&self) -> bool {
        !matches!(
            self,
            Self::Pause { .. }
                | Self::Resume { .. }
                | Self::Adopt
                | Self::Reoffer { .. }
                | Self::PauseRoll { .. }
                | Self::ResumeRoll { .. }
                | Self::Decommission
                | Self::CancelDecommission
                | Self::Reauthenticate
        )
    }

    /// Whether the order cannot be taken back.
    pub fn is_destructive(&self) -> bool {
        matches!(
            self,
            Self::Cancel
                | Self::Retire { .. }
                | Self::ResetFence { .. }
                | Self::Adopt
                | Self::Reassign { .. }
                | Self::Roll
                | Self::Decommission
        )
    }

    /// Whether the order deletes a server that may run pods.
    pub fn is_forced(&self) -> bool {
        *self == Self::Retire { force: true }
    }

    pub fn is_about_upkeep(&self) -> bool {
        matches!(
            self,
            Self::Roll
                | Self::CancelRoll
                | Self::PauseRoll { .. }
                | Self::ResumeRoll { .. }
                | Self::Decommission
                | Self::CancelDecommission
        )
    }

    /// The workflow, shard or cluster that an order which is not for machines names.
    pub fn own_subject(&self) -> Option<String> {
        match self {
            Self::Pause { workflow } | Self::Resume { workflow } => Some(workflow.to_string()),
            Self::Reoffer { shard } => shard.as_ref().map(ToString::to_string),
            Self::PauseRoll { cluster } | Self::ResumeRoll { cluster } => {
                cluster.as_ref().map(ToString::to_string)
            }
            _ => None,
        }
    }

    pub fn audit_subject(&self, machine: &MachineId) -> String {
        if self.is_for_machines() {
            machine.to_string()
        } else {
            self.own_subject().unwrap_or_default()
        }
    }
}
