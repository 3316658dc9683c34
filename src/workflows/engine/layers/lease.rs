//! Renews an operation's lease while it runs, and stops the operation when the lease is lost.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{self, Poll},
};

use apalis::prelude::{BoxDynError, Task};
use futures::future::BoxFuture;
use tokio::{sync::watch, time::Instant};
use tower::Service;

use crate::{
    store::{
        operations::{Lease, Written},
        retry::WHILE_REDIS_IS_AWAY,
    },
    workflows::{
        engine::{backend::ClaimedTask, commit::LeaseLost},
        worker_context::WorkerContext,
    },
};

pub struct RenewLease<S> {
    pub worker: Arc<WorkerContext>,
    pub inner: S,
}

impl<S> Service<Task<ClaimedTask>> for RenewLease<S>
where
    S: Service<Task<ClaimedTask>, Error: Into<BoxDynError>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = BoxDynError;
    type Future = BoxFuture<'static, Result<S::Response, BoxDynError>>;

    fn poll_ready(&mut self, context: &mut task::Context<'_>) -> Poll<Result<(), BoxDynError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, task: Task<ClaimedTask>) -> Self::Future {
        let worker = self.worker.clone();
        let lease = task.args.claim.lease.clone();
        let expires_at = task.args.asked_at + worker.timing.lease;
        let work = self.inner.call(task);
        Box::pin(async move {
            under_lease(&worker, &lease, expires_at, work)
                .await?
                .map_err(Into::into)
        })
    }
}

async fn under_lease<T>(
    worker: &WorkerContext,
    lease: &Lease,
    expires_at: Instant,
    work: impl Future<Output = T>,
) -> Result<T, LeaseLost> {
    let expiry = watch::Sender::new(expires_at);
    let mut renewing = pin!(renew_until_lost(worker, lease, &expiry));
    let mut work = pin!(work);
    // The clock is read before every poll, so that a process which was frozen does nothing more
    // when it wakes.
    poll_fn(|context| {
        if Instant::now() >= *expiry.borrow() || renewing.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(LeaseLost));
        }
        work.as_mut().poll(context).map(Ok)
    })
    .await
}

/// Ends when the lease is lost, or can no longer be known to hold.
async fn renew_until_lost(worker: &WorkerContext, lease: &Lease, expiry: &watch::Sender<Instant>) {
    let lease_time = worker.timing.lease;
    let renew_once = || async {
        let asked_at = Instant::now();
        let written = worker.store.renew(lease, lease_time).await;
        written.map(|written| (written, asked_at))
    };
    loop {
        let expires_at = *expiry.borrow();
        // A third of the way through, which leaves time for retries.
        tokio::time::sleep_until(expires_at - lease_time * 2 / 3).await;
        let renewal = WHILE_REDIS_IS_AWAY.retry(renew_once, |_| true);
        let Ok(renewed) = tokio::time::timeout_at(expires_at, renewal).await else {
            return;
        };
        let Ok((Written::Yes, asked_at)) = renewed else {
            return;
        };
        expiry.send_replace(asked_at + lease_time);
    }
}
