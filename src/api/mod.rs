//! What the outside sees: gRPC for shards, an API and a page for operators, and probes and
//! metrics.

pub mod admin;
pub mod grpc;
pub mod health;
pub mod http;
pub mod inventory;
pub mod metrics;
mod port;
pub mod shards;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio_util::sync::CancellationToken;

use self::{inventory::Inventory, shards::Shards};
use crate::store::{
    Store,
    processes::status::{self, StatusReceiver, StoreState},
};

/// What every listener shares.
#[derive(Clone)]
pub struct ApiContext {
    pub store: Store,
    pub inventory: Arc<Inventory>,
    pub shards: Arc<Shards>,
    pub status_receiver: StatusReceiver,
    pub provider: Arc<str>,
    /// Set once the process has loaded and is listening.
    pub has_started: Arc<AtomicBool>,
    /// Cancelled when the process begins to stop.
    pub stopping: CancellationToken,
}

impl ApiContext {
    /// Why the store cannot serve calls, if it cannot.
    pub fn why_unavailable(&self) -> Option<String> {
        match &*self.status_receiver.borrow() {
            Ok(status) => status.why_unavailable(),
            Err(error) => Some(format!(
                "Redis at {} does not take writes: {error}",
                self.store.redis().address()
            )),
        }
    }

    /// True too while Redis is too full for new calls.
    pub fn has_open_store(&self) -> bool {
        status::is_open(&self.status_receiver.borrow())
    }

    /// Whether the store stays closed to this process until a person acts.
    pub fn store_needs_a_person(&self) -> bool {
        self.status_receiver.borrow().as_ref().is_ok_and(|status| {
            matches!(
                status.state,
                StoreState::Disputed(_) | StoreState::Incompatible(_)
            )
        })
    }

    pub fn why_not_ready(&self) -> Option<String> {
        if self.stopping.is_cancelled() {
            return Some("this process is stopping".into());
        }
        if let Some(why) = self.why_unavailable() {
            return Some(why);
        }
        if !self.has_started.load(Ordering::Relaxed) {
            return Some("this process is starting".into());
        }
        None
    }
}
