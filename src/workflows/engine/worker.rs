//! The apalis worker, and the `Backend` that feeds it from our queue.
//!
//! `apalis-redis` cannot enqueue inside the script that fences a call, so the queue is our own.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use apalis::prelude::*;
use apalis_core::{
    backend::{BackendConfig, finalize::Ephemeral},
    layers::Identity,
    task::task_id::RandomId,
};
use futures::future::BoxFuture;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::runner;
use crate::workflows::{WorkerContext, controllers::supervisor::ErrorLog};

/// Keeps the claim script short.
const MOST_CLAIMS: usize = 32;
/// A wake-up can be lost with its connection, so the queue is looked at this often regardless.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const STORE_RETRY: Duration = Duration::from_millis(200);

/// A claimed operation, with its place among those that this worker may run at once.
struct Placed(runner::Task, OwnedSemaphorePermit);

struct Queue(mpsc::UnboundedReceiver<Placed>);

/// Runs operations until `stop`, and then hands back their leases. Each running one holds a permit of `room`.
pub fn work(
    worker_context: Arc<WorkerContext>,
    room: Arc<Semaphore>,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), WorkerError>> {
    let (feed, queue) = mpsc::unbounded_channel();
    let (carried, stopping) = (worker_context.clone(), stop.clone());
    let carry = move |Placed(task, place): Placed| {
        let carrying = Box::pin(runner::carry(carried.clone(), task, stopping.clone()));
        async move {
            carrying.await;
            drop(place);
            Ok::<(), BoxDynError>(())
        }
    };
    let all_room = u32::try_from(room.available_permits()).unwrap_or(u32::MAX);
    let worker = WorkerBuilder::new(worker_context.worker.as_str())
        .backend(Queue(queue))
        .parallelize(tokio::spawn)
        .catch_panic();
    let handed_back = async move {
        claim_while_there_is_room(&worker_context, &room, &feed, &stop).await;
        drop(room.acquire_many(all_room).await);
        Ok::<(), WorkerError>(())
    };
    Box::pin(worker.build(carry).run_until(handed_back))
}

/// Claims no more than can start at once, so that no lease is held by work that is not running.
async fn claim_while_there_is_room(
    worker_context: &WorkerContext,
    room: &Arc<Semaphore>,
    feed: &mpsc::UnboundedSender<Placed>,
    stop: &CancellationToken,
) {
    let mut error_log = ErrorLog::of("claiming operations");
    while let Some(Ok(mut places)) = stop.run_until_cancelled(room.clone().acquire_owned()).await {
        let more = u32::try_from(room.available_permits().min(MOST_CLAIMS - 1)).unwrap_or(0);
        if let Ok(more) = room.clone().try_acquire_many_owned(more) {
            places.merge(more);
        }
        let asked_at = Instant::now();
        let claimed = worker_context
            .store
            .claim(
                &worker_context.worker,
                worker_context.timing.lease,
                places.num_permits(),
            )
            .await
            .map_err(Into::into);
        error_log.note(&claimed);
        let sleep = match claimed {
            Ok(claimed) => {
                for claim in claimed.claims {
                    let place = places.split(1).expect("there is a place for each claim");
                    let _ = feed.send(Placed(runner::Task { claim, asked_at }, place));
                }
                claimed
                    .next_due
                    .map_or(LONGEST_SLEEP, |due| due.min(LONGEST_SLEEP))
            }
            Err(_) => STORE_RETRY,
        };
        drop(places);
        if !sleep.is_zero() {
            stop.run_until_cancelled(tokio::time::timeout(
                sleep,
                worker_context.store.queue_changed(),
            ))
            .await;
        }
    }
}

impl Backend for Queue {
    type Task = Task<Placed>;
    type Error = Infallible;

    fn poll_ready(
        &mut self,
        _: &mut Context<'_>,
        _: &apalis::prelude::WorkerContext,
    ) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        _: &apalis::prelude::WorkerContext,
    ) -> Poll<Option<Result<Self::Task, Infallible>>> {
        self.0
            .poll_recv(context)
            .map(|placed| placed.map(|placed| Ok(Task::new(placed))))
    }

    fn poll_close(
        &mut self,
        _: &mut Context<'_>,
        _: &apalis::prelude::WorkerContext,
    ) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }
}

impl BackendConfig for Queue {
    type Args = Placed;
    type Id = RandomId;
    /// The runner commits each result under its lease, so apalis has nothing to acknowledge.
    type Kind = Ephemeral;
    type Config = ();
    type Layer = Identity;

    fn config(&self) -> &() {
        &()
    }

    fn middleware(&mut self, _: &mut apalis::prelude::WorkerContext) -> Identity {
        Identity::new()
    }
}
