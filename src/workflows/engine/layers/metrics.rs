//! Counts the operations that are running, and those that have ended.

use std::{
    sync::Arc,
    task::{self, Poll},
};

use futures::future::BoxFuture;
use tower::Service;

use crate::workflows::{engine::commit::Committed, metrics::Metrics};

pub struct CountOperations<S> {
    pub metrics: Arc<Metrics>,
    pub inner: S,
}

impl<S, T> Service<T> for CountOperations<S>
where
    S: Service<T, Response = Committed, Future: Send + 'static>,
{
    type Response = Committed;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Committed, S::Error>>;

    fn poll_ready(&mut self, context: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, task: T) -> Self::Future {
        let metrics = self.metrics.clone();
        let running = metrics.count_as_running();
        let work = self.inner.call(task);
        Box::pin(async move {
            let committed = work.await?;
            drop(running);
            match committed {
                Committed::Succeeded(workflow) => metrics.count_operation(workflow, true),
                Committed::Failed(workflow) => metrics.count_operation(workflow, false),
                Committed::Unfinished => {}
            }
            Ok(committed)
        })
    }
}
