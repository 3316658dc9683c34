//! Decides how long a front end waits for the store before it opens its gRPC port.

use std::time::Duration;

use tokio::time::Instant;

use super::Running;
use crate::store::processes::status::{StoreState, StoreStatus};

/// How long a front end waits for a store that only another process can open.
const OPEN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it waits for a restored store. After that, each call reports what the store waits for.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(15);

impl Running {
    pub(super) async fn wait_for_store(&self) {
        let our_digest = self
            .offering_set
            .as_ref()
            .map(|offering_set| offering_set.borrow().digest());
        let mut status_receiver = self.admin.api.status_receiver.clone();
        let began = Instant::now();
        loop {
            let waited = began.elapsed();
            let is_done = match &*status_receiver.borrow_and_update() {
                Ok(status) => self.may_stop_waiting(status, our_digest.as_deref(), waited),
                Err(_) => waited >= OPEN_TIMEOUT,
            };
            if is_done || status_receiver.changed().await.is_err() {
                break;
            }
        }
    }

    fn may_stop_waiting(
        &self,
        status: &StoreStatus,
        our_digest: Option<&str>,
        waited: Duration,
    ) -> bool {
        let has_timed_out = waited >= OPEN_TIMEOUT;
        match status.state {
            StoreState::Open => {
                let has_our_offerings = our_digest == Some(status.offerings.as_str());
                has_timed_out || (has_our_offerings && !status.has_unsynced_slots)
            }
            StoreState::AwaitingOfferings => false,
            // A worker rebuilds the store itself, so it waits as long as that takes.
            StoreState::AwaitingRebuild => has_timed_out && !self.flags.role.has_worker(),
            StoreState::Restored => waited >= RESTORE_TIMEOUT,
            StoreState::Disputed(_) | StoreState::Incompatible(_) => true,
        }
    }
}
