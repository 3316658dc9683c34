//! The writes that take a machine to FAILED, or start it on its way there.

use redis::Cmd;

use super::failing_clusters;
use crate::{
    domain::{
        code::Code,
        fault::MachineError,
        ids::{MachineId, OperationId, ServerId},
        lifecycle::{CallKind, Failure, State, WorkflowKind},
        machine::Host,
        machine_spec::MachineSpec,
        operation::StoredInput,
    },
    store::{
        Result, Store,
        fields::{Field, parse_json, to_json},
        processes::status,
        transaction::Transaction,
    },
};

impl Store {
    /// Starts the workflow that marks a machine FAILED.
    /// False if the machine is held, or no longer at rest on that server.
    pub async fn begin_mark_failed(
        &self,
        id: &MachineId,
        server: &ServerId,
        input: &StoredInput,
    ) -> Result<bool> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let record = tx.fields(tx.keys.machine(id), &["state", "host"]).await?;
            let is_held: bool = tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())).await?;
            let is_on_server = record
                .json("host")
                .is_some_and(|host: Host| host.server == *server);
            let Some(first_step) = record
                .parse("state")
                .and_then(CallKind::first_step_to_failed)
            else {
                return Ok(false);
            };
            if is_held || !is_on_server || !status::has_records(&tx).await? {
                return Ok(false);
            }
            begin_mark_failed(&tx, id, first_step, input);
            Ok(true)
        })
        .await
    }
}

/// The shard's own call for `first_step` is then a repeat of this operation.
pub fn begin_mark_failed(
    tx: &Transaction,
    id: &MachineId,
    first_step: CallKind,
    input: &StoredInput,
) {
    let operation = OperationId::mint();
    let state = first_step.transition().running;
    tx.begin_operation(&operation, WorkflowKind::MarkFailed, input, id, state);
    tx.write(Cmd::hset(
        tx.keys.machine(id),
        first_step.to_string(),
        operation.as_str(),
    ));
}

/// Ends the operation, and queues the clean-up. A machine is never FAILED without one.
/// `workflow` is `None` if this version does not know it.
pub async fn fail_operation(
    tx: &Transaction,
    id: &MachineId,
    operation: &OperationId,
    workflow: Option<WorkflowKind>,
    input: StoredInput,
    error: MachineError<'_>,
) -> Result<()> {
    if workflow == Some(WorkflowKind::Configure) {
        failing_clusters::count_failure(tx, id, operation, error).await?;
    }
    tx.write(Cmd::hset(
        tx.keys.operation(operation),
        "error",
        error.last_error,
    ));
    tx.end_operation(operation, id, State::Failed.into());

    let clean_up = OperationId::new(format!("{operation}-r"));
    let input = input.for_clean_up(workflow);
    tx.begin_operation(&clean_up, WorkflowKind::CleanUp, &input, id, State::Failed);
    let fields = [("error", error.last_error), ("code", error.code.into())];
    tx.write(Cmd::hset_multiple(tx.keys.machine(id), &fields));
    Ok(())
}

/// Fails a machine whose operation is lost, or is a clean-up that cannot be read.
/// A new record takes that operation's place, so that the machine's history shows the failure.
pub async fn fail_lost_operation(
    tx: &Transaction,
    id: &MachineId,
    state: State,
    last_error: &str,
) -> Result<()> {
    let record = tx
        .fields(
            tx.keys.machine(id),
            &["operation", "error", "code", "shape"],
        )
        .await?;
    let now = tx.now().await?;
    let operation = OperationId::new(
        record
            .text("operation")
            .unwrap_or_else(|| format!("{id}-{now}")),
    );

    let spec_name = record.text("shape").unwrap_or_default();
    let spec: Field = tx.read(Cmd::hget(tx.keys.specs(), spec_name)).await?;
    if let Some(spec) = parse_json::<MachineSpec>(spec.as_deref()) {
        tx.write(Cmd::srem(
            tx.keys.watching(&spec.region),
            operation.as_str(),
        ));
    }

    let workflow = CallKind::running_in(state).map_or(WorkflowKind::CleanUp, Into::into);
    let input = StoredInput {
        failure: Some(Failure::of_lost_operation(state)),
        ..StoredInput::default()
    };
    let key = tx.keys.operation(&operation);
    let fields = [
        ("machine", id.to_string()),
        ("kind", workflow.to_string()),
        ("terms", to_json(&input)),
        ("accepted", now.to_string()),
    ];
    tx.write(Cmd::del(&key));
    tx.write(Cmd::hset_multiple(&key, &fields));

    // A machine that is FAILED already keeps its reason.
    let earlier_error = record.text("error");
    let error = MachineError {
        code: record.parse("code").unwrap_or(Code::ByOperator),
        last_error: earlier_error.as_deref().unwrap_or(last_error),
    };
    fail_operation(tx, id, &operation, Some(workflow), input, error).await
}
