//! The views of outdated machines, rolls and a decommission.

use serde::{Deserialize, Serialize};

use crate::{
    domain::{Millis, build::Difference, decommission::Leftovers, lifecycle::State},
    store::audit::AuditEntry,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Outdated {
    pub now: Millis,
    /// How many machines are as their offering would build them today.
    pub current: usize,
    /// The outdated ones.
    pub machines: Vec<OutdatedMachine>,
    /// The ids of the machines of which too little is known.
    pub unknown: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutdatedMachine {
    pub id: String,
    pub state: State,
    pub cluster: Option<String>,
    pub offering: String,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rolls {
    pub clusters: Vec<Roll>,
    /// How many machines an order has named, and that have yet to begin leaving.
    pub ordered: usize,
    /// Who has paused every roll, and why.
    pub pause: Option<String>,
    pub decommission: Option<Decommission>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    pub cluster: String,
    pub began: Millis,
    pub queued: usize,
    /// DRAINING, and serving until the cluster has a new node.
    pub waiting: usize,
    /// Being emptied and deleted.
    pub evicting: usize,
    pub replaced: usize,
    pub is_paused: bool,
    /// Why no more machines begin to leave just now.
    pub waits_for: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Decommission {
    pub order: AuditEntry,
    /// Absent while machines are still on their way out.
    pub leftovers: Option<Leftovers>,
}
