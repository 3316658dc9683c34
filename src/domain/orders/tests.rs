//! When each order applies.

use super::*;
use crate::domain::operation::Reason;

const AUTHOR: Author<'_> = Author {
    who: "ana",
    why: "a test",
};

fn at_rest(state: State) -> Facts {
    Facts {
        state: RecordedState::Known(state),
        has_binding: matches!(
            state,
            State::Configuring | State::Configured | State::Draining
        ),
        ..Facts::default()
    }
}

fn running(state: State, workflow: WorkflowKind) -> Facts {
    let operation = OperationFacts {
        workflow: workflow.to_string(),
        ..OperationFacts::default()
    };
    Facts {
        operation: Some(operation),
        ..at_rest(state)
    }
}

fn failed(failure: Failure, has_binding: bool) -> Facts {
    let mut facts = running(State::Failed, WorkflowKind::CleanUp);
    facts.has_binding = has_binding;
    facts.operation.as_mut().unwrap().failure = Some(failure);
    facts
}

/// The refusal, or the order's changes.
fn outcome(order: &Order, facts: &Facts) -> String {
    decide(order, facts, AUTHOR)
        .map_or_else(|why| why.to_string(), |plan| format!("{:?}", plan.changes))
}

#[test]
fn retire_needs_force_wherever_pods_may_run() {
    let needs_force = "its server may run pods";
    for (facts, plain, forced) in [
        (
            at_rest(State::Idle),
            "first_step: Delete",
            "first_step: Delete",
        ),
        (at_rest(State::Configured), needs_force, "first_step: Drain"),
        (
            failed(Failure::Create, false),
            "WakeOperation",
            "WakeOperation",
        ),
        (
            failed(Failure::Configure, true),
            "WakeOperation",
            "WakeOperation",
        ),
        (failed(Failure::Drain, true), needs_force, "WakeOperation"),
        (
            failed(Failure::Unknown, false),
            needs_force,
            "WakeOperation",
        ),
        // These states need an operation, and have lost it.
        (
            at_rest(State::Creating),
            "FailLostOperation",
            "FailLostOperation",
        ),
        (at_rest(State::Draining), needs_force, "FailLostOperation"),
        (at_rest(State::Failed), needs_force, "FailLostOperation"),
    ] {
        for (force, expected) in [(false, plain), (true, forced)] {
            let outcome = outcome(&Order::Retire { force }, &facts);
            assert!(outcome.contains(expected), "{:?}: {outcome}", facts.state);
        }
    }
}

#[test]
fn not_even_force_retires_a_machine_that_is_held_busy_free_or_unreadable() {
    for (facts, expected) in [
        (Facts::default(), "there is no such machine"),
        (
            Facts {
                is_held: true,
                ..at_rest(State::Idle)
            },
            "it is held; release it first",
        ),
        (at_rest(State::Speculative), "it is a free slot"),
        (
            Facts {
                state: RecordedState::Unreadable,
                ..Facts::default()
            },
            "its record cannot be read",
        ),
        (
            running(State::Draining, WorkflowKind::Drain),
            "it is DRAINING; wait, or cancel it first",
        ),
    ] {
        assert_eq!(outcome(&Order::Retire { force: true }, &facts), expected);
    }
}

#[test]
fn a_plain_retire_does_not_take_a_force_back() {
    let facts = Facts {
        delete_approval: Some(DeleteApproval::Force),
        ..failed(Failure::Configure, true)
    };
    assert_eq!(outcome(&Order::Retire { force: false }, &facts), "[]");
}

#[test]
fn retry_and_cancel_need_an_operation_that_they_can_change() {
    let mut unreadable = failed(Failure::Create, false);
    unreadable.operation.as_mut().unwrap().is_unreadable = true;
    for (facts, retried, cancelled) in [
        (at_rest(State::Idle), NO_OPERATION, NO_OPERATION),
        (
            running(State::Creating, WorkflowKind::Create),
            "WakeOperation",
            "FailOperation",
        ),
        (
            at_rest(State::Creating),
            "its operation is lost",
            "FailLostOperation",
        ),
        (
            failed(Failure::Create, false),
            "WakeOperation",
            "it is FAILED already",
        ),
        (unreadable, "WakeOperation", "FailLostOperation"),
    ] {
        for (order, expected) in [(Order::Retry, retried), (Order::Cancel, cancelled)] {
            let outcome = outcome(&order, &facts);
            assert!(
                outcome.contains(expected),
                "{order} when {:?}: {outcome}",
                facts.state
            );
        }
    }
}

#[test]
fn a_retirement_is_called_off_only_while_its_server_is_untouched() {
    use DeleteApproval::{Force, Retire};
    for (approval, has_binding, step, expected) in [
        (Force, true, "keep", "[WithdrawApproval, KeepServer"),
        (Retire, false, "evidence", "[WithdrawApproval, KeepServer"),
        (Force, true, "check", "it is too late"),
        (Retire, true, "empty", "it is too late"),
        (Force, true, "leave", "it is too late"),
        (Force, true, "delete", "it is too late"),
        (Force, true, "cool-down", "it is too late"),
        (Force, true, "a step of a newer version", "it is too late"),
    ] {
        let mut facts = failed(Failure::MarkedFailed, has_binding);
        facts.failure_code = Some(Code::ByOperator);
        facts.delete_approval = Some(approval);
        facts.operation.as_mut().unwrap().position.step = Some(step.into());
        let outcome = outcome(&Order::Cancel, &facts);
        assert!(
            outcome.starts_with(expected),
            "{approval} at {step}: {outcome}"
        );
    }
}

#[test]
fn a_retirement_that_its_check_has_stopped_is_called_off_unless_pods_may_have_been_evicted() {
    let in_use = Some(Code::ServerInUse);
    let returns = r#"[WithdrawApproval, ReturnToStep("keep")]"#;
    for (mut facts, code, expected) in [
        (failed(Failure::Lost, false), in_use, returns),
        (
            failed(Failure::Delete, false),
            Some(Code::CloudUnavailable),
            returns,
        ),
        (failed(Failure::Delete, false), None, "it is too late"),
        (failed(Failure::Configure, true), in_use, "it is too late"),
        (
            running(State::Draining, WorkflowKind::Replace),
            in_use,
            "it is too late",
        ),
    ] {
        facts.delete_approval = Some(DeleteApproval::Retire);
        let position = &mut facts.operation.as_mut().unwrap().position;
        position.step = Some("check".into());
        position.waiting = Some(Reason {
            code,
            text: String::new(),
        });
        let outcome = outcome(&Order::Cancel, &facts);
        assert!(outcome.starts_with(expected), "{outcome}");
    }
}

#[test]
fn a_machine_that_had_failed_by_itself_only_loses_the_approval() {
    let mut facts = failed(Failure::Drain, true);
    facts.delete_approval = Some(DeleteApproval::Force);
    assert_eq!(outcome(&Order::Cancel, &facts), "[WithdrawApproval]");
}

#[test]
fn cancel_never_leaves_an_approval_in_place() {
    let mut unreadable = running(State::Draining, WorkflowKind::MarkFailed);
    unreadable.operation.as_mut().unwrap().is_unreadable = true;
    for mut facts in [
        unreadable,
        at_rest(State::Draining),
        running(State::Draining, WorkflowKind::Replace),
    ] {
        facts.delete_approval = Some(DeleteApproval::Force);
        assert!(outcome(&Order::Cancel, &facts).starts_with("[WithdrawApproval"));
    }
}
