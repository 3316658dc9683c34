//! Deletes an IDLE machine that its shard has not asked to delete.

use crate::{
    activities::Outcome,
    domain::{lifecycle::CallKind, machine::Machine, millis, operation::StoredInput},
    workflows::worker_context::WorkerContext,
};

/// Does nothing if the machine is held or has moved, or if its record may be behind.
pub async fn delete(worker: &WorkerContext, machine: &Machine, why: &str) -> Outcome {
    let input = StoredInput {
        timeout_ms: millis(worker.timing.delete_timeout + worker.timing.shard_notice),
        is_unasked: true,
        ..StoredInput::default()
    };
    if worker.trusts_records(&machine.spec.region).await?
        && worker
            .store
            .begin_unasked(machine, CallKind::Delete, &input, why)
            .await?
    {
        tracing::info!(machine = %machine.id, why, "deleting an IDLE machine");
    }
    Ok(())
}
