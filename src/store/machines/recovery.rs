//! Writes machines that were found in the cloud or in the Go provider's file: into an empty store,
//! or into one that has lost writes.

use redis::Cmd;

use super::marks;
use crate::{
    domain::{
        call::Token,
        code::Code,
        ids::{MachineId, OperationId, Region, StoreId},
        lifecycle::{CallKind, WorkflowKind},
        machine::{Host, Machine},
        operation::{Journal, StoredInput},
        server::ForeignServers,
        slot::Slot,
    },
    store::{
        Error, Result, Store,
        audit::{self, AuditEntry},
        cost::meters,
        fields::to_json,
        offerings::slots,
        operations::running,
        processes::status::Gap,
        shards,
        transaction::Transaction,
    },
};

/// A machine that existed before its record did.
pub struct RecoveredMachine {
    pub machine: Machine,
    /// Why it is FAILED, if it is.
    pub code: Option<Code>,
    /// Its latest operation of each kind, by which a repeated call is answered.
    pub latest: Vec<(CallKind, OperationId)>,
    /// Needed unless it is at rest.
    pub operation: Option<RecoveredOperation>,
}

pub struct RecoveredOperation {
    pub id: OperationId,
    pub workflow: WorkflowKind,
    pub input: StoredInput,
    pub journal: Journal,
}

impl Store {
    /// Adds a machine to the store that is being rebuilt. One that it has already stays as it is.
    pub async fn add_recovered(&self, store: &StoreId, recovered: &RecoveredMachine) -> Result<()> {
        self.transact(|tx| async move {
            require_rebuilding(&tx, store).await?;
            let id = recovered.machine.id.as_str();
            let is_present: bool = tx.read(Cmd::sismember(tx.keys.occupied(), id)).await?;
            if !is_present {
                // The fleet's shards went on calling while the store was lost.
                shards::note_away(&tx, tx.now().await?);
                write_recovered(&tx, &self.provider, recovered).await?;
            }
            Ok(())
        })
        .await
    }

    /// A mark that the store has already stays as it is.
    pub async fn add_marks(&self, machine: &MachineId, tokens: &[Token]) -> Result<()> {
        for token in tokens {
            let add = Cmd::hset_nx(self.keys.marks(machine), &token.shard, marks::encode(token));
            self.redis.query::<()>(&add).await?;
        }
        Ok(())
    }

    /// Opens the store, unless there are `foreign` servers, about which an operator must decide.
    pub async fn finish_rebuild(
        &self,
        store: &StoreId,
        foreign: Option<&ForeignServers>,
    ) -> Result<()> {
        self.transact(|tx| async move {
            tx.make_durable();
            require_rebuilding(&tx, store).await?;
            if let Some(foreign) = foreign {
                tx.write(Cmd::hset(tx.keys.meta(), "foreign", to_json(foreign)));
            } else {
                tx.write(Cmd::hset(tx.keys.meta(), "surveyed", 1));
                tx.write(Cmd::hdel(tx.keys.meta(), "foreign"));
            }
            Ok(())
        })
        .await
    }

    /// Replaces the record that was read, or its absence, with what the server shows.
    /// False if the record has changed since, or the machine is held or retired.
    pub async fn correct_record(
        &self,
        as_read: Option<&Machine>,
        recovered: &RecoveredMachine,
        why: &str,
    ) -> Result<bool> {
        let id = &recovered.machine.id;
        let effect = format!(
            "makes it {}, as its server shows",
            recovered.machine.phase.state()
        );
        let entry = &AuditEntry::by_provider("correct-record", id, why.into(), &effect);
        self.transact(|tx| async move {
            tx.make_durable();
            let is_held: bool = tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())).await?;
            if is_held || !is_record_as_read(&tx, id, as_read).await? {
                return Ok(false);
            }
            if let Some(running) = running::read(&tx, id).await?.operation {
                tx.end_operation(&running.id, id, "OVERTAKEN");
            }
            tx.write(Cmd::hdel(
                tx.keys.machine(id),
                &["operation", "binding", "verdict"],
            ));
            write_recovered(&tx, &self.provider, recovered).await?;
            audit::write_own_entry(&tx, entry).await?;
            Ok(true)
        })
        .await
    }

    /// Ends a comparison of records with servers, and opens a store that was restored.
    /// It does nothing if Redis has restarted or failed over again since the gap was seen.
    pub async fn close_gap(&self, gap: &Gap) -> Result<()> {
        self.transact(|tx| async move {
            let meta = tx.fields(tx.keys.meta(), &["history", "restored"]).await?;
            if meta.is("history", &gap.history) {
                tx.write(Cmd::hdel(tx.keys.meta(), &["behind_since", "restored"]));
                if meta.has("restored") {
                    tx.write(Cmd::hset(tx.keys.meta(), "surveyed", 1));
                }
            }
            Ok(())
        })
        .await
    }

    /// The regions in which a lost store's servers have yet to be looked for.
    pub async fn unsearched_regions(&self) -> Result<Vec<Region>> {
        let names: Vec<String> = self
            .redis
            .query(&Cmd::smembers(self.keys.unsearched_regions()))
            .await?;
        Ok(names.into_iter().map(Region::new).collect())
    }

    pub async fn mark_unsearched(&self, region: &Region) -> Result<()> {
        self.redis
            .query(&Cmd::sadd(self.keys.unsearched_regions(), region.as_str()))
            .await
    }

    pub async fn mark_searched(&self, region: &Region) -> Result<()> {
        self.redis
            .query(&Cmd::srem(self.keys.unsearched_regions(), region.as_str()))
            .await
    }
}

/// Fails if this is another store by now, or it has opened.
async fn require_rebuilding(tx: &Transaction, store: &StoreId) -> Result<()> {
    let meta = tx.fields(tx.keys.meta(), &["id", "surveyed"]).await?;
    if !meta.is("id", store.as_str()) || meta.has("surveyed") {
        return Err(Error::Unsafe(
            "the store changed while it was being rebuilt".into(),
        ));
    }
    Ok(())
}

async fn is_record_as_read(
    tx: &Transaction,
    id: &MachineId,
    as_read: Option<&Machine>,
) -> Result<bool> {
    if let Some(machine) = as_read {
        return tx.is_unmoved(machine).await;
    }
    let record = tx.fields(tx.keys.machine(id), &["state"]).await?;
    if record.has("state") || record.is_wrong_type() {
        return Ok(false);
    }
    // An id that has been retired never comes back.
    let Some((slot, generation)) = Slot::with_generation(id) else {
        return Ok(false);
    };
    Ok(generation >= slots::read_generation(tx, &slot).await?)
}

async fn write_recovered(
    tx: &Transaction,
    provider: &str,
    recovered: &RecoveredMachine,
) -> Result<()> {
    let Machine {
        id,
        spec,
        phase,
        owner,
        ..
    } = &recovered.machine;
    let key = tx.keys.machine(id);
    tx.set_spec(id, to_json(spec).as_bytes());
    if let Some(binding) = phase.binding() {
        tx.write(Cmd::hset(&key, "binding", to_json(binding)));
    }
    if let Some(error) = phase.error() {
        tx.write(Cmd::hset(&key, "error", error));
    }
    if let Some(code) = recovered.code {
        tx.write(Cmd::hset(&key, "code", code.to_string()));
    }
    for (kind, operation) in &recovered.latest {
        tx.write(Cmd::hset(&key, kind.to_string(), operation.as_str()));
    }
    tx.write(Cmd::hdel(&key, "withdrawn"));
    // A record knows the shard of its own server better than that server does.
    if let Some(owner) = owner {
        let record = tx.fields(key.clone(), &["host"]).await?;
        let recorded = record.json("host").map(|host: Host| host.server);
        if recorded.as_ref() != phase.host().map(|host| &host.server) {
            shards::set_owner(tx, id, owner);
        }
    }
    if let Some(host) = phase.host() {
        tx.set_host(id, Some(&to_json(host)));
    }
    match &recovered.operation {
        None => tx.set_state(id, phase.state()),
        Some(operation) => {
            tx.begin_operation(
                &operation.id,
                operation.workflow,
                &operation.input,
                id,
                phase.state(),
            );
            tx.write(Cmd::hset(
                tx.keys.operation(&operation.id),
                "journal",
                to_json(&operation.journal),
            ));
        }
    }
    meters::replace_meter(tx, &recovered.machine, provider, tx.now().await?);
    slots::occupy(tx, id, spec).await
}
