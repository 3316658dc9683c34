//! Renews an operation's lease while it runs, and stops the operation when the lease is lost.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use apalis::prelude::{BoxDynError, Task};
use futures::future::BoxFuture;
use tokio::{sync::watch, time::Instant};
use tower::Service;

use crate::{
    store::{self, operations::Written, retry::WHILE_REDIS_IS_AWAY},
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
            let lease_time = worker.timing.lease;
            let renew = || worker.store.renew(&lease, lease_time);
            under_lease(renew, lease_time, expires_at, work)
                .await?
                .map_err(Into::into)
        })
    }
}

async fn under_lease<T, R: Future<Output = store::Result<Written>>>(
    renew: impl Fn() -> R,
    lease_time: Duration,
    expires_at: Instant,
    work: impl Future<Output = T>,
) -> Result<T, LeaseLost> {
    let expiry = watch::Sender::new(expires_at);
    let mut renewing = pin!(renew_until_lost(renew, lease_time, &expiry));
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
async fn renew_until_lost<R: Future<Output = store::Result<Written>>>(
    renew: impl Fn() -> R,
    lease_time: Duration,
    expiry: &watch::Sender<Instant>,
) {
    let renew_once = || async {
        let asked_at = Instant::now();
        renew().await.map(|written| (written, asked_at))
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

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use tokio::time::sleep;

    use super::*;

    const LEASE: Duration = Duration::from_secs(6);
    const WORK: Duration = Duration::from_mins(1);

    /// Whether a minute's work was done, and after how many seconds it ended.
    async fn work_with<R: Future<Output = store::Result<Written>>>(
        renew: impl Fn() -> R,
    ) -> (bool, u64) {
        let began = Instant::now();
        let ended = under_lease(renew, LEASE, began + LEASE, sleep(WORK)).await;
        (ended.is_ok(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn work_outlasts_its_lease_only_while_redis_renews_it() {
        assert_eq!(work_with(async || Ok(Written::Yes)).await, (true, 60));
        assert_eq!(
            work_with(async || Ok(Written::StaleLease)).await,
            (false, 2)
        );
        assert_eq!(
            work_with(async || Err(store::Error::Closed)).await,
            (false, 6)
        );
        assert_eq!(work_with(pending).await, (false, 6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_counts_from_when_it_was_sent() {
        let is_first = Cell::new(true);
        let slow_and_then_silent = async || {
            let delay = if is_first.replace(false) {
                LEASE / 2
            } else {
                WORK
            };
            sleep(delay).await;
            Ok(Written::Yes)
        };
        assert_eq!(work_with(slow_and_then_silent).await, (false, 8));
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_wakes_after_its_lease_has_ended_does_nothing_more() {
        let renew = async || Ok(Written::Yes);
        let work = async { panic!("the work went on") };
        let ended: Result<(), _> = under_lease(renew, LEASE, Instant::now(), work).await;
        assert!(ended.is_err());
    }
}
