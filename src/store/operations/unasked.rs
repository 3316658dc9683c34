//! Starts the work that no shard asks for: on forgotten, warm and reserved machines.
//!
//! Each method returns false if the machine is held, or has moved since it was read.

use redis::{Cmd, Value};

use super::failure;
use crate::{
    domain::{
        ids::{MachineId, OperationId, ShardId},
        lifecycle::{CallKind, State, WorkflowKind},
        machine::Machine,
        machine_spec::MachineSpec,
        operation::StoredInput,
        slot::Slot,
    },
    store::{
        Result, Store,
        audit::{self, AuditEntry},
        fields::to_json,
        offerings::slots,
        transaction::Transaction,
    },
};

impl Store {
    pub async fn retire_forgotten(&self, idle: &Machine, input: &StoredInput) -> Result<bool> {
        self.transact(|tx| async move {
            let may_begin = is_unheld_and_unmoved(&tx, idle).await?;
            if may_begin {
                failure::begin_mark_failed(&tx, &idle.id, CallKind::Delete, input);
            }
            Ok(may_begin)
        })
        .await
    }

    /// Begins a Drain or a Delete, and puts the reason in the audit trail.
    pub async fn begin_unasked(
        &self,
        machine: &Machine,
        call: CallKind,
        input: &StoredInput,
        why: &str,
    ) -> Result<bool> {
        let id = &machine.id;
        let effect = format!("makes it {}", call.transition().to);
        let entry = &AuditEntry::by_provider(call.into(), id, why.into(), &effect);
        self.transact(|tx| async move {
            let may_begin = is_unheld_and_unmoved(&tx, machine).await?;
            if may_begin {
                begin(&tx, id, call.into(), call, input);
                audit::write_own_entry(&tx, entry).await?;
            }
            Ok(may_begin)
        })
        .await
    }

    /// Begins a Create in a free slot. The machine gets a new id, which a shard takes in any state,
    /// so it does not matter what the shard believed of the slot.
    pub async fn launch_warm(
        &self,
        slot: &Slot,
        spec: &MachineSpec,
        owner: Option<&ShardId>,
        input: &StoredInput,
    ) -> Result<bool> {
        self.transact(|tx| async move {
            let generation = slots::read_generation(&tx, slot).await?;
            let free = slot.machine_id(generation);
            let record = tx.fields(tx.keys.machine(&free), &["state"]).await?;
            if record.parse("state") != Some(State::Speculative) || is_held(&tx, &free).await? {
                return Ok(false);
            }
            let id = slot.machine_id(generation + 1);
            tx.require(&Cmd::exists(tx.keys.machine(&id)), &Value::Int(0));
            tx.write(Cmd::hset(
                tx.keys.generations(),
                slot.name(),
                generation + 1,
            ));
            tx.retire(&free);
            tx.set_spec(&id, to_json(spec).as_bytes());
            if let Some(owner) = owner {
                tx.write(Cmd::hset(tx.keys.machine(&id), "owner", owner.as_str()));
            }
            begin(&tx, &id, WorkflowKind::Create, CallKind::Create, input);
            Ok(true)
        })
        .await
    }
}

/// The machine takes the running state of `call`, and the shard's own call of that kind is then a
/// repeat of this operation.
pub fn begin(
    tx: &Transaction,
    id: &MachineId,
    workflow: WorkflowKind,
    call: CallKind,
    input: &StoredInput,
) {
    let operation = OperationId::mint();
    tx.begin_operation(&operation, workflow, input, id, call.transition().running);
    tx.write(Cmd::hset(
        tx.keys.machine(id),
        call.to_string(),
        operation.as_str(),
    ));
}

async fn is_held(tx: &Transaction, id: &MachineId) -> Result<bool> {
    tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())).await
}

pub async fn is_unheld_and_unmoved(tx: &Transaction, machine: &Machine) -> Result<bool> {
    tx.allow_when_full();
    Ok(tx.is_unmoved(machine).await? && !is_held(tx, &machine.id).await?)
}
