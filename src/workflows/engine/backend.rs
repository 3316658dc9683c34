//! The apalis `Backend`, which claims operations from our queue.
//!
//! apalis asks for a task only when its concurrency limit has room, so no lease is ever held by an
//! operation that is not running.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use apalis::prelude::{Backend, Task, WorkerContext as ApalisContext};
use apalis_core::{
    backend::{BackendConfig, finalize::Ephemeral},
    layers::Identity,
    task::task_id::RandomId,
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    domain::fault::Fault,
    store::{
        operations::claim::{Claim, Claims},
        retry::WHILE_REDIS_IS_AWAY,
    },
    workflows::{error_log::ErrorLog, worker_context::WorkerContext},
};

/// Keeps the claim script short.
const MAX_CLAIMS_AT_ONCE: usize = 32;
/// A wake-up can be lost with its connection, so the queue is looked at this often regardless.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct ClaimedTask {
    pub claim: Claim,
    /// The lease is counted from here, which is no later than where Redis counts it from.
    pub asked_at: Instant,
}

pub struct QueueBackend {
    /// Ends when the process stops. apalis then waits for the operations that are running.
    tasks: BoxStream<'static, ClaimedTask>,
}

struct Claimer {
    worker: Arc<WorkerContext>,
    concurrency: usize,
    stop: CancellationToken,
    error_log: ErrorLog,
    failures: u32,
    /// How long to wait before the next claim, unless the queue changes.
    sleep: Duration,
}

impl QueueBackend {
    pub fn new(worker: Arc<WorkerContext>, concurrency: usize, stop: CancellationToken) -> Self {
        let claimer = Claimer {
            worker,
            concurrency,
            stop,
            error_log: ErrorLog::new("claiming operations"),
            failures: 0,
            sleep: Duration::ZERO,
        };
        let batches = stream::unfold(claimer, |mut claimer| async {
            let batch = claimer.next_batch().await?;
            Some((stream::iter(batch), claimer))
        });
        Self {
            tasks: batches.flatten().boxed(),
        }
    }
}

impl Claimer {
    /// `None` once the process is stopping. A claim that has been sent is never abandoned.
    async fn next_batch(&mut self) -> Option<Vec<ClaimedTask>> {
        let worker = &self.worker;
        if !self.sleep.is_zero() {
            let woken = tokio::time::timeout(self.sleep, worker.store.queue_changed());
            self.stop.run_until_cancelled(woken).await;
        }
        self.stop
            .run_until_cancelled(worker.until_store_is_open())
            .await;
        if self.stop.is_cancelled() {
            return None;
        }

        let room = self.concurrency.saturating_sub(worker.metrics.running());
        let limit = room.clamp(1, MAX_CLAIMS_AT_ONCE);
        let asked_at = Instant::now();
        let claimed = worker
            .store
            .claim(&worker.name, worker.timing.lease, limit)
            .await;
        let claimed = claimed.map_err(Fault::from);
        self.error_log.log_if_changed(&claimed);
        let Ok(Claims { claims, next_due }) = claimed else {
            self.failures += 1;
            self.sleep = WHILE_REDIS_IS_AWAY.pause_after(self.failures);
            return Some(Vec::new());
        };
        self.failures = 0;
        self.sleep = next_due.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP);
        Some(
            claims
                .into_iter()
                .map(|claim| ClaimedTask { claim, asked_at })
                .collect(),
        )
    }
}

impl Backend for QueueBackend {
    type Task = Task<ClaimedTask>;
    type Error = Infallible;

    fn poll_ready(
        &mut self,
        _: &mut task::Context<'_>,
        _: &ApalisContext,
    ) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn poll_next(
        &mut self,
        context: &mut task::Context<'_>,
        worker: &ApalisContext,
    ) -> Poll<Option<Result<Self::Task, Infallible>>> {
        let next = task::ready!(self.tasks.poll_next_unpin(context));
        if next.is_none() {
            // It fails only for a worker that has not started.
            let _ = worker.stop();
        }
        Poll::Ready(next.map(|claimed| Ok(Task::new(claimed))))
    }

    fn poll_close(
        &mut self,
        _: &mut task::Context<'_>,
        _: &ApalisContext,
    ) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }
}

impl BackendConfig for QueueBackend {
    type Args = ClaimedTask;
    type Id = RandomId;
    /// A layer commits each result under its lease, so apalis has nothing more to acknowledge.
    type Kind = Ephemeral;
    type Config = ();
    type Layer = Identity;

    fn config(&self) -> &() {
        &()
    }

    fn middleware(&mut self, _: &mut ApalisContext) -> Identity {
        Identity::new()
    }
}
