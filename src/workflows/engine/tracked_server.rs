//! A machine's server, with all that one operation has learnt about it.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        ids::{ClusterId, ServerId},
        machine::Host,
        safety::Pods,
        server::Server,
    },
    store::operations::claim::ClaimedOperation,
};

pub struct TrackedServer {
    /// Saved in the machine's record, so it outlives the operation.
    pub host: Host,
    /// Saved with the operation.
    pub state: ServerState,
    /// From the watcher, so it may be some seconds old.
    pub update: Option<Server>,
    /// From an earlier step under this same claim.
    pub reading: Option<Reading>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerState {
    /// Since when Nova has answered 404 for the server, and has not listed it.
    pub unseen_since: Option<Millis>,
    /// Since when every read has shown it in ERROR.
    pub error_since: Option<Millis>,
    /// When a step that waits for its cluster last found no fault with it.
    pub rechecked_at: Option<Millis>,
    /// The cloud has accepted our request to delete it.
    pub is_deleting: bool,
    pub is_gone: bool,
    /// When the server went, if it turns out to be gone: our latest request to delete it, or else
    /// the time that Nova gives.
    pub gone_at: Option<Millis>,
    /// How many runs of `kubectl drain` are over. Each new run is a new job on the server.
    #[serde(rename = "failed_drains")]
    pub past_drains: u32,
}

/// One read of the server.
pub struct Reading {
    pub at: Instant,
    pub server: Server,
    pub pods: Pods,
}

impl Reading {
    pub fn of(server: Server) -> Self {
        Self {
            at: Instant::now(),
            server,
            pods: Pods::NotAsked,
        }
    }
}

impl TrackedServer {
    pub fn new(host: Host) -> Self {
        Self {
            host,
            state: ServerState::default(),
            update: None,
            reading: None,
        }
    }

    /// For a workflow whose machine always has a server.
    pub fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        let missing = || Fault::rejected(Code::Unreadable, "the machine's record has no server");
        Self::load_if_any(operation)?.ok_or_else(missing)
    }

    pub fn load_if_any(operation: &ClaimedOperation) -> Outcome<Option<Self>> {
        let Some(host) = operation.machine.phase.host() else {
            return Ok(None);
        };
        // A watcher that was paused can deliver news of the machine's earlier server.
        let update = operation.server_update.clone();
        let update = update.filter(|listed| listed.id == host.server);
        Ok(Some(Self {
            host: host.clone(),
            state: operation.journal.notes.read_state()?,
            update,
            reading: None,
        }))
    }

    pub fn id(&self) -> &ServerId {
        &self.host.server
    }

    pub fn note_deleted(&mut self, deleted: &Server) {
        self.state.gone_at = self.state.gone_at.or(self.host.end_of(deleted));
    }

    /// The cluster that the server last joined, if any.
    pub fn last_cluster(&self) -> Option<&ClusterId> {
        self.host.stamp.as_ref().map(|stamp| &stamp.cluster)
    }

    /// The fault for a server that the operation needs, and that is gone.
    pub fn lost(&self) -> Fault {
        Fault::rejected(
            Code::ServerLost,
            format!("server {} was deleted, and not by us", self.id()),
        )
    }
}
