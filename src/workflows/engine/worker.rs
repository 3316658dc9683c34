//! The apalis worker: the backend, the layers, and the function that runs an operation.

use std::{sync::Arc, time::Duration};

use apalis::{
    layers::tracing::TraceLayer,
    prelude::{BoxDynError, ParallelizeExt, WorkerBuilder, WorkerBuilderExt, WorkerError},
};
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tower::{layer::layer_fn, util::AndThenLayer};
use tracing::Span;

use super::{
    backend::{ClaimedTask, QueueBackend},
    clock::Clock,
    commit::{RunResult, commit},
    layers::{lease::RenewLease, metrics::CountOperations, tracing::operation_span},
    runner::{Run, Runner},
};
use crate::{
    domain::lifecycle::WorkflowKind, store::operations::claim::Claim,
    workflows::worker_context::WorkerContext,
};

/// Runs up to `concurrency` operations at once until `stop`, and then gives their leases back.
pub fn run_worker(
    worker: Arc<WorkerContext>,
    runner_of: fn(WorkflowKind) -> Runner,
    concurrency: usize,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), WorkerError>> {
    let backend = QueueBackend::new(worker.clone(), concurrency, stop.clone());
    let trace = TraceLayer::new()
        .make_span_with(operation_span)
        .on_failure(|error: &BoxDynError, _: Duration, _: &Span| tracing::info!("{error}"));
    let count = {
        let metrics = Arc::new(worker.metrics.clone());
        layer_fn(move |inner| CountOperations {
            metrics: metrics.clone(),
            inner,
        })
    };
    let commit_result = {
        let worker = worker.clone();
        AndThenLayer::new(move |result| async move {
            commit(&worker, result).await.map_err(BoxDynError::from)
        })
    };
    let renew_lease = {
        let worker = worker.clone();
        layer_fn(move |inner| RenewLease {
            worker: worker.clone(),
            inner,
        })
    };
    let name = worker.name.clone();
    let run = move |task: ClaimedTask| {
        let run = run_operation(worker.clone(), runner_of, task.claim, stop.clone());
        async { Ok::<_, BoxDynError>(run.await) }
    };

    // From the outermost layer to the innermost. The commit is outside the lease's renewal, since
    // a commit ends the lease.
    let apalis_worker = WorkerBuilder::new(name.as_str())
        .backend(backend)
        .concurrency(concurrency)
        .parallelize(tokio::spawn)
        .layer(trace)
        .layer(count)
        .catch_panic()
        .layer(commit_result)
        .layer(renew_lease)
        .build(run);
    Box::pin(apalis_worker.run())
}

pub async fn run_operation(
    worker: Arc<WorkerContext>,
    runner_of: fn(WorkflowKind) -> Runner,
    claim: Claim,
    stop: CancellationToken,
) -> RunResult {
    let clock = Clock::new(claim.claimed_at, claim.deadline);
    let lease = claim.lease;
    let operation = match claim.operation {
        Ok(operation) => operation,
        Err(error) => {
            return RunResult::Unreadable {
                lease,
                clock,
                why: error.to_string(),
            };
        }
    };
    let runner = runner_of(operation.workflow);
    let run = Run {
        worker,
        lease: lease.clone(),
        clock: clock.clone(),
        operation,
        taken_from: claim.taken_from,
        stop,
    };
    match (runner.run)(run).await {
        Ok(stopped) => RunResult::Stopped(stopped.into()),
        Err(fault) => RunResult::Unreadable {
            lease,
            clock,
            why: fault.cause().into(),
        },
    }
}
