//! Writes the end of a run to the store. If Redis stays away, the lease runs out and the step runs
//! again.

use std::time::Duration;

use tokio::time::Instant;

use super::{clock::Clock, workflow::RunEnd};
use crate::{
    domain::{
        code::Code,
        fault::{Fault, MachineError},
        ids::Region,
        lifecycle::WorkflowKind,
        timing::ScaledDuration,
    },
    store::{
        self, Store,
        operations::{Checkpoint, Lease, Written, finish::Ending, save::Requeue},
        retry::WHILE_REDIS_IS_AWAY,
    },
    workflows::worker_context::WorkerContext,
};

/// How long an operation that this process cannot run is left for another, on average.
const UNREADABLE_PAUSE: ScaledDuration = ScaledDuration::from_secs(2);
const UNREADABLE_PAUSE_WITH_NO_DEADLINE: ScaledDuration = ScaledDuration::from_mins(1);

/// What a worker has to commit.
pub enum RunResult {
    Stopped(Box<StoppedRun>),
    /// This process cannot run the operation, for the reason given.
    Unreadable {
        lease: Lease,
        clock: Clock,
        why: String,
    },
}

pub struct StoppedRun {
    pub lease: Lease,
    pub workflow: WorkflowKind,
    pub region: Region,
    pub checkpoint: Checkpoint,
    pub end: RunEnd,
}

/// What a commit did.
#[derive(Debug)]
pub enum Committed {
    Succeeded(WorkflowKind),
    Failed(WorkflowKind),
    /// The workflow has not come to an end of its own.
    Unfinished,
}

#[derive(Debug, thiserror::Error)]
#[error("lost the lease, and stopped")]
pub struct LeaseLost;

pub async fn commit(worker: &WorkerContext, result: RunResult) -> Result<Committed, LeaseLost> {
    match result {
        RunResult::Stopped(run) => commit_run(worker, &run).await,
        RunResult::Unreadable { lease, clock, why } => {
            // If this write is lost, the lease runs out by itself.
            drop(leave_for_another_process(worker, &lease, &clock, &why).await);
            Ok(Committed::Unfinished)
        }
    }
}

async fn commit_run(worker: &WorkerContext, run: &StoppedRun) -> Result<Committed, LeaseLost> {
    let give_up_at = Instant::now() + worker.timing.lease;
    let written = WHILE_REDIS_IS_AWAY
        .retry(
            || write_end(&worker.store, run),
            |_| Instant::now() < give_up_at,
        )
        .await;
    if !matches!(written, Ok(Written::Yes)) {
        return Err(LeaseLost);
    }
    Ok(match &run.end {
        RunEnd::Requeue { .. } | RunEnd::NeverBegan(_) => Committed::Unfinished,
        RunEnd::Completed(call) => {
            tracing::info!(state = %call.transition().to, "operation finished");
            Committed::Succeeded(run.workflow)
        }
        RunEnd::Retired => {
            tracing::info!("machine retired; its slot returns under a new id");
            Committed::Succeeded(run.workflow)
        }
        RunEnd::Failed(fault) => {
            tracing::warn!(code = %fault.code, error = %fault, "operation failed");
            Committed::Failed(run.workflow)
        }
    })
}

async fn write_end(store: &Store, run: &StoppedRun) -> store::Result<Written> {
    let checkpoint = Some(&run.checkpoint);
    let ending = match &run.end {
        RunEnd::Requeue {
            pause,
            wakes_on_server_change,
        } => {
            let requeue = Requeue {
                pause: *pause,
                watched_region: wakes_on_server_change.then_some(&run.region),
                unreadable: None,
            };
            return store.requeue(&run.lease, checkpoint, requeue).await;
        }
        RunEnd::Completed(call) => Ending::At(call.transition().to),
        RunEnd::NeverBegan(call) => Ending::At(call.transition().from),
        RunEnd::Retired => Ending::Retired,
        RunEnd::Failed(fault) => Ending::Failed(MachineError {
            code: fault.code,
            last_error: &fault.to_string(),
        }),
    };
    store.finish(&run.lease, checkpoint, ending).await
}

/// The pause counts against the deadline, so that the operation fails with a reason if no process
/// can read it.
async fn leave_for_another_process(
    worker: &WorkerContext,
    lease: &Lease,
    clock: &Clock,
    why: &str,
) -> store::Result<Written> {
    if clock.remaining() == Some(Duration::ZERO) {
        let fault = Fault::rejected(
            Code::Unreadable,
            format!("timed out, since no worker could run it: {why}"),
        );
        tracing::warn!(error = %fault, "operation failed");
        let error = MachineError {
            code: fault.code,
            last_error: &fault.to_string(),
        };
        return worker
            .store
            .finish(lease, None, Ending::Failed(error))
            .await;
    }
    tracing::warn!(
        why,
        "handing back an operation that this process cannot run"
    );
    let average = match clock.deadline() {
        Some(_) => UNREADABLE_PAUSE,
        None => UNREADABLE_PAUSE_WITH_NO_DEADLINE,
    };
    let pause = worker
        .timing
        .scale(average)
        .mul_f64(rand::random_range(0.5..1.5));
    let requeue = Requeue {
        pause,
        watched_region: None,
        unreadable: Some(why),
    };
    worker.store.requeue(lease, None, requeue).await
}
