//! IDLE or CONFIGURED to FAILED.
//!
//! The shard drops any change that is not one legal step, so the machine first rests in DELETING or DRAINING.

use super::{
    WorkerContext,
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Until, Wait, steps},
    },
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        ids::{MachineId, ServerId},
        lifecycle::Failure,
        operation::{Reason, StoredInput},
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "notice" => let_the_shard_notice;
    },
    end: End::Charged,
};

/// Does nothing if the machine is held, or no longer at rest on that server.
pub async fn begin(
    worker: &WorkerContext,
    machine: &MachineId,
    server: &ServerId,
    failure: Failure,
    code: Code,
    cause: &str,
) -> Outcome {
    let failure_reason = Some(Reason {
        code: Some(code),
        text: cause.into(),
    });
    let input = StoredInput {
        failure: Some(failure),
        failure_reason,
        ..StoredInput::default()
    };
    if worker
        .store
        .begin_mark_failed(machine, server, &input)
        .await?
    {
        tracing::warn!(%machine, %code, cause, "machine is on its way to FAILED");
    }
    Ok(())
}

async fn let_the_shard_notice(run: &mut Run) -> Stepped {
    let left = run
        .worker_context
        .timing
        .shard_notice
        .saturating_sub(run.since(run.machine.since));
    if left.is_zero() {
        return Ok(());
    }
    let (code, failure_reason) = run
        .input
        .failure_reason
        .as_ref()
        .map_or((None, "it is condemned"), |it| (it.code, &it.text));
    let reason =
        format!("{failure_reason}; it fails once the shard has had time to see this state");
    Wait::on(reason)
        .blocked(code.unwrap_or(Code::Unreadable))
        .until(Until::After(left))
        .halt()
}
