//! The order to retire a machine, and calling that order off.

use super::{
    Author, Change, Decided, Facts, NO_MACHINE, NO_OPERATION, Objection, OperationFacts,
    RecordedState, plan, refuse_if,
};
use crate::domain::{
    code::Code,
    lifecycle::{CallKind, DeleteApproval, Failure, State, WorkflowKind},
    operation::StoredInput,
};

/// How the effect of a `Cancel` begins if it ends a retirement.
pub const CALLS_OFF: &str = "calls its retirement off";

/// The steps that come before anything is done to a server. A worker saves each step's name before
/// it runs the step.
const STEPS_THAT_WAIT: [&str; 6] = ["notice", "revoke", "find", "evidence", "keep", "new-node"];

pub(super) fn retire(facts: &Facts, is_forced: bool, author: Author<'_>) -> Decided {
    refuse_if(facts.state == RecordedState::Missing, NO_MACHINE)?;
    refuse_if(facts.is_held, "it is held; release it first")?;
    let state = facts.state.known().ok_or("its record cannot be read")?;
    refuse_if(state == State::Speculative, "it is a free slot")?;

    let (failure, change) = if facts.state_with_lost_operation().is_some() {
        let last_error = author.last_error("retired");
        (
            Some(Failure::of_lost_operation(state)),
            Change::FailLostOperation { state, last_error },
        )
    } else if let Some(operation) = &facts.operation {
        let ends_with_deletion = [
            WorkflowKind::CleanUp,
            WorkflowKind::MarkFailed,
            WorkflowKind::Replace,
        ];
        refuse_if(
            !ends_with_deletion
                .into_iter()
                .any(|workflow| operation.is(workflow)),
            &format!("it is {state}; wait, or cancel it first"),
        )?;
        if is_ordered_already(facts, is_forced) {
            return plan("has been ordered already", []);
        }
        (operation.failure, Change::WakeOperation)
    } else {
        let first_step = CallKind::first_step_to_failed(state).ok_or(NO_OPERATION)?;
        let input = StoredInput::to_mark_failed(
            Failure::MarkedFailed,
            Code::ByOperator,
            author.signed("retired"),
        );
        (None, Change::BeginMarkFailed { first_step, input })
    };

    let may_run_pods = match failure {
        _ if facts.is_server_gone() => false,
        Some(Failure::Unknown) => true,
        // The clean-up drains the server of a failed Configure by itself.
        Some(Failure::Configure) => false,
        _ => facts.has_binding,
    };
    if may_run_pods && !is_forced {
        return Err(Objection::NeedsForce);
    }

    // A later order never takes force back.
    let was_forced = facts.delete_approval == Some(DeleteApproval::Force);
    let approval = if is_forced || was_forced {
        DeleteApproval::Force
    } else {
        DeleteApproval::Retire
    };
    let waits_for_shard = matches!(change, Change::BeginMarkFailed { .. });
    let effect = match (facts.is_server_gone(), is_forced) {
        (true, _) => "clears its failure and reissues its slot; it has no server left",
        (false, true) => "deletes its server, even if it runs pods, and reissues its slot",
        (false, false) => {
            "deletes its server once it is known to run no pods, and reissues its slot"
        }
    };
    let timing = match (waits_for_shard, is_forced && !facts.is_server_gone()) {
        (true, _) => ". It first waits for the shard to notice, and can be called off until then",
        (false, true) => ". Do not count on any time to call it off",
        (false, false) => "",
    };
    plan(
        &format!("{effect}{timing}"),
        [Change::ApproveDeletion(approval), change],
    )
}

fn is_ordered_already(facts: &Facts, is_forced: bool) -> bool {
    match facts.delete_approval {
        Some(DeleteApproval::Force) => true,
        Some(DeleteApproval::Retire) => !is_forced || facts.is_server_gone(),
        None => false,
    }
}

/// Whether a clean-up has been refused its deletion, and has evicted nothing on the way.
/// A wait with no code may be for `kubectl drain`, which `--readiness=hook` runs as its check.
fn is_stopped_at_check(operation: &OperationFacts) -> bool {
    let position = &operation.position;
    operation.is(WorkflowKind::CleanUp)
        && operation.failure != Some(Failure::Configure)
        && position.step.as_deref() == Some("check")
        && position
            .waiting
            .as_ref()
            .is_some_and(|reason| reason.code.is_some())
}

pub(super) fn call_off(facts: &Facts, operation: &OperationFacts, author: Author<'_>) -> Decided {
    refuse_if(
        facts.is_server_gone(),
        "it is too late to call its retirement off: it has no server left",
    )?;
    let mut changes = vec![Change::WithdrawApproval];
    let step = operation.position.step.as_deref();
    if is_stopped_at_check(operation) {
        changes.push(Change::ReturnToStep("keep"));
    } else {
        refuse_if(
            step.is_some_and(|step| !STEPS_THAT_WAIT.contains(&step)),
            "it is too late to call its retirement off: its server is being removed",
        )?;
    }

    let is_failed_by_the_order = match operation.failure {
        Some(Failure::MarkedFailed) => facts.failure_code == Some(Code::ByOperator),
        failure => failure == Some(Failure::CalledOff),
    };
    if !is_failed_by_the_order {
        return plan(
            &format!("{CALLS_OFF}, so that it goes on as it did before"),
            changes,
        );
    }
    let cause = author.signed("its retirement was called off");
    changes.push(Change::KeepServer { cause });
    plan(
        &format!(
            "{CALLS_OFF}, and leaves its server and its pods alone. Its shard accepts no \
         step back, so the machine ends as FAILED, and is kept until you retire it"
        ),
        changes,
    )
}
