//! Operations and their queue: accepting a call, claiming it, and writing to it under a lease.
//!
//! The queue is our own, because a call must be fenced, recorded and queued in one script.

pub mod accept;
pub mod claim;
pub mod failing_clusters;
pub mod failure;
pub mod finish;
mod joins;
pub mod list;
pub mod pending;
mod renew;
pub mod running;
pub mod save;
mod server_updates;
#[cfg(test)]
mod tests;
pub(super) mod unasked;

use serde::Deserialize;

use crate::domain::{
    Millis,
    cost::meter::Meter,
    ids::{MachineId, OperationId},
    machine::Host,
    operation::Journal,
};

pub(super) const QUEUE_LUA: &str = include_str!("queue.lua");
pub(super) const PARKING_LUA: &str = include_str!("parking.lua");

/// The right to write to one operation.
#[derive(Clone, Debug)]
pub struct Lease {
    pub operation: OperationId,
    pub machine: MachineId,
    /// Random, so that it is never issued twice, even by a replica that missed the first issue.
    pub(super) token: String,
}

/// Whether a write under a lease took effect.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Written {
    Yes,
    StaleLease,
}

/// What a worker saves of an operation.
#[derive(Default)]
pub struct Checkpoint {
    pub journal: Journal,
    pub deadline: Option<Millis>,
    /// `None` leaves the machine's host as it is.
    pub host: Option<Host>,
    /// `None` leaves the server's meter as it is.
    pub meter: Option<Meter>,
}
