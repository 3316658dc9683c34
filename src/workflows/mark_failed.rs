//! IDLE or CONFIGURED to FAILED. Its stored name is `condemn`.
//!
//! The shard drops any change that is not one legal step, so the machine first rests in DELETING
//! or DRAINING.

use super::{
    engine::{
        context::{Context, NoState},
        next::{DONE, Next, Until, Wait},
        tracked_server::TrackedServer,
        workflow::{RunEnd, Step, Workflow, steps},
    },
    steps::shard_notice,
    worker_context::WorkerContext,
};
use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        ids::{MachineId, ServerId},
        lifecycle::Failure,
        operation::{Reason, StoredInput},
    },
    store::operations::claim::ClaimedOperation,
};

pub struct MarkFailed {
    /// What the machine will fail with.
    reason: Fault,
    server: TrackedServer,
}

impl Workflow for MarkFailed {
    type State = NoState;

    const STEPS: &'static [Step<Self>] = steps! {
        "notice" => let_the_shard_notice;
    };

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        let is_called_off = operation.input.failure == Some(Failure::CalledOff);
        let reason = match &operation.input.failure_reason {
            Some(Reason {
                code: Some(code),
                text,
            }) => {
                if *code == Code::ByOperator || is_called_off {
                    Fault::ordered(*code, text)
                } else {
                    Fault::rejected(*code, text)
                }
            }
            _ => Fault::rejected(Code::Unreadable, "it was condemned for no stored reason"),
        };
        Ok(Self {
            reason,
            server: TrackedServer::load(operation)?,
        })
    }

    fn state(&self) -> &NoState {
        &NoState {}
    }

    fn server(&self) -> Option<&TrackedServer> {
        Some(&self.server)
    }

    fn end(&self) -> RunEnd {
        RunEnd::Failed(self.reason.clone())
    }
}

impl MarkFailed {
    #[expect(clippy::unused_async, reason = "every step is async")]
    async fn let_the_shard_notice(&mut self, context: &mut Context) -> Outcome<Next> {
        let Some(left) = shard_notice::time_left(context) else {
            return Ok(DONE);
        };
        let mut wait = Wait::because_of(&self.reason);
        wait.reason.text += "; it fails once the shard has had time to see this state";
        Ok(wait
            .blocked(self.reason.code)
            .until(Until::After(left))
            .into())
    }
}

/// Starts the workflow. It does nothing if the machine is held, is busy, or has another server.
pub async fn begin(
    worker: &WorkerContext,
    machine: &MachineId,
    server: &ServerId,
    failure: Failure,
    code: Code,
    cause: &str,
) -> Outcome {
    let input = StoredInput::to_mark_failed(failure, code, cause.into());
    if worker
        .store
        .begin_mark_failed(machine, server, &input)
        .await?
    {
        tracing::warn!(%machine, %code, cause, "machine is on its way to FAILED");
    }
    Ok(())
}

/// For a server that is certainly gone. The ledger takes back its time since `gone_at`.
pub async fn begin_lost(
    worker: &WorkerContext,
    machine: &MachineId,
    server: &ServerId,
    gone_at: Option<Millis>,
    cause: &str,
) -> Outcome {
    worker.store.stop_meter(machine, server, gone_at).await?;
    begin(
        worker,
        machine,
        server,
        Failure::Lost,
        Code::ServerLost,
        cause,
    )
    .await
}
