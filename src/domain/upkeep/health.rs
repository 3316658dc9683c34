//! What has been seen of a cluster's Nodes.

use std::{collections::HashMap, time::Duration};

use crate::domain::{Millis, ids::MachineId};

/// With any value but `false`, it keeps a Node out of repairs, rolls and a decommission.
pub const EXEMPT_ANNOTATION: &str = "bigfleet.io/do-not-disturb";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeHealth {
    /// The Node has [`EXEMPT_ANNOTATION`].
    pub is_exempt: bool,
    pub symptom: Option<Symptom>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// The text is the Ready condition.
    NotReady(String),
    /// The text is a condition from `--unhealthy-conditions`.
    Condition(String),
    /// The Node is Ready, and none of its pods that need the pod network has started. Without a failed
    /// sandbox, the pods may only be waiting for an image or a volume.
    PodsNotStarting {
        has_sandbox_failed: bool,
    },
    Vanished,
    /// The cluster has no such Node, but the server may serve one, for the reason given.
    NotFound(String),
    CordonedAndEmpty,
    /// The cluster has no kubeconfig, and the server could not be asked, for the reason given.
    Unanswered(String),
}

impl Symptom {
    pub fn in_words(&self) -> String {
        match self {
            Self::NotReady(condition) => format!("its Node is not Ready: {condition}"),
            Self::Condition(condition) => format!("its Node has the condition {condition}"),
            Self::PodsNotStarting { .. } => {
                "its Node is Ready, but has started none of its pods".into()
            }
            Self::Vanished => "its Node has vanished".into(),
            Self::NotFound(why) => format!("its Node cannot be found, and {why}"),
            Self::CordonedAndEmpty => "its Node is cordoned and empty, with no Drain".into(),
            Self::Unanswered(why) => format!("its server cannot be asked about its Node: {why}"),
        }
    }

    /// Why the symptom does not prove that the node is at fault, if it does not.
    pub fn doubt(&self) -> Option<&'static str> {
        match self {
            Self::PodsNotStarting {
                has_sandbox_failed: false,
            } => Some("no event shows a failed sandbox, so they may wait for an image or a volume"),
            Self::NotFound(_) => Some("it may be a Node under another name, or in another cluster"),
            Self::Unanswered(_) => {
                Some("it may be well; a kubeconfig for its cluster would show that")
            }
            _ => None,
        }
    }

    /// Whether it is certain that no pod could be placed on the node.
    pub fn is_out_of_service(&self) -> bool {
        matches!(
            self,
            Self::NotReady(_) | Self::Vanished | Self::CordonedAndEmpty
        )
    }
}

/// One look at a whole cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterHealth {
    /// A machine is missing here if its Node could not be read.
    pub nodes: HashMap<MachineId, NodeHealth>,
    /// These two count the Nodes that are not ours too. They are 0 without a kubeconfig.
    pub all_nodes: usize,
    pub all_not_ready: usize,
}

/// How well the leader can see a cluster.
#[derive(Clone, Debug)]
pub enum View {
    /// `--readiness=hook` or `--reconcile-interval=0`.
    Unwatched,
    NotReadYet,
    /// The latest look failed, for the reason given.
    Lost(String),
    Seen {
        at: Millis,
        /// The longest time that passes between two looks while all is well.
        usual_gap: Duration,
        health: ClusterHealth,
    },
}

impl View {
    pub fn node(&self, machine: &MachineId) -> Option<&NodeHealth> {
        match self {
            Self::Seen { health, .. } => health.nodes.get(machine),
            _ => None,
        }
    }

    pub fn symptom(&self, machine: &MachineId) -> Option<&Symptom> {
        self.node(machine)?.symptom.as_ref()
    }

    /// Whether it is known if the Node has [`EXEMPT_ANNOTATION`], as far as we ever look for it.
    pub fn has_read(&self, machine: &MachineId) -> bool {
        let is_answered = |node: &NodeHealth| !matches!(node.symptom, Some(Symptom::Unanswered(_)));
        matches!(self, Self::Unwatched) || self.node(machine).is_some_and(is_answered)
    }

    pub fn is_exempt(&self, machine: &MachineId) -> bool {
        self.node(machine).is_some_and(|node| node.is_exempt)
    }
}
