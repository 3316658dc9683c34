//! Compares the store with the cloud whenever Redis may have lost writes.

use std::time::Duration;

use async_trait::async_trait;

use super::supervisor::Controller;
use crate::{
    activities::Outcome,
    store::{
        self,
        processes::status::{Gap, StoreStatus},
    },
    workflows::{recovery::catch_up::close_gap, worker_context::WorkerContext},
};

pub struct CatchUp<'a> {
    worker: &'a WorkerContext,
    /// The gap that was closed last. The latest heartbeat may still show this gap as open.
    closed: Option<Gap>,
}

impl<'a> CatchUp<'a> {
    pub fn new(worker: &'a WorkerContext) -> Self {
        Self {
            worker,
            closed: None,
        }
    }

    fn open_gap(&self, status: &store::Result<StoreStatus>) -> Option<Gap> {
        let gap = status.as_ref().ok()?.gap.clone();
        gap.filter(|gap| Some(gap) != self.closed.as_ref())
    }
}

#[async_trait]
impl Controller for CatchUp<'_> {
    async fn run_once(&mut self) -> Outcome {
        if let Some(gap) = self.open_gap(&self.worker.store_status()) {
            close_gap(self.worker, &gap).await?;
            self.closed = Some(gap);
        }
        Ok(())
    }

    /// A new gap ends the wait. A gap that could not be closed waits out the interval.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let known = self.open_gap(&self.worker.store_status());
        let mut statuses = self.worker.status_receiver.clone();
        let new_gap = statuses.wait_for(|status| {
            let gap = self.open_gap(status);
            gap.is_some() && gap != known
        });
        let _ = tokio::time::timeout(interval, new_gap).await;
    }
}
