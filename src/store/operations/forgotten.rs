//! Starts the work that a shard would have asked for, had it not written the machine off.
//!
//! Each method returns false if the machine is held, or has moved since it was read.

use redis::Cmd;

use super::failure;
use crate::{
    domain::{
        ids::OperationId,
        lifecycle::{CallKind, State, WorkflowKind},
        machine::Machine,
        operation::StoredInput,
    },
    store::{
        Result, Store,
        audit::{self, AuditEntry},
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

    /// The shard's own Drain is then a repeat of this operation.
    pub async fn drain_forgotten(
        &self,
        configured: &Machine,
        input: &StoredInput,
        why: &str,
    ) -> Result<bool> {
        let id = &configured.id;
        let entry = &AuditEntry::by_provider("drain", id, why.into(), "makes it IDLE");
        self.transact(|tx| async move {
            let may_begin = is_unheld_and_unmoved(&tx, configured).await?;
            if may_begin {
                let operation = OperationId::mint();
                tx.begin_operation(&operation, WorkflowKind::Drain, input, id, State::Draining);
                let latest_drain = CallKind::Drain.to_string();
                tx.write(Cmd::hset(
                    tx.keys.machine(id),
                    latest_drain,
                    operation.as_str(),
                ));
                audit::write_own_entry(&tx, entry).await?;
            }
            Ok(may_begin)
        })
        .await
    }
}

async fn is_unheld_and_unmoved(tx: &Transaction, machine: &Machine) -> Result<bool> {
    tx.allow_when_full();
    let id = &machine.id;
    let record = tx.fields(tx.keys.machine(id), &["state", "since"]).await?;
    let is_held: bool = tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())).await?;
    let is_unmoved = record.parse("state") == Some(machine.phase.state())
        && record.parse("since") == Some(machine.since);
    Ok(is_unmoved && !is_held)
}
