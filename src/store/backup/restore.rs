//! Filling an unused store from a backup.

use futures::{StreamExt, TryStreamExt, stream};
use redis::{Cmd, Value};

use super::{BLOB, Backup, ENTRIES_AT_ONCE, OFFERING_TABLE, SavedMachine, TABLES, Table};
use crate::{
    domain::{
        ids::{MachineId, OperationId},
        lifecycle::State,
        slot::{FIRST_GENERATION, Slot},
    },
    store::{Error, FORMAT, Result, Store, transaction::Transaction},
};

/// These belonged to a worker of the store that was backed up.
const LEASE_FIELDS: [&str; 3] = ["lease", "worker", "watching"];

impl Store {
    /// Whether nothing but an unfinished restore has touched the store.
    pub async fn is_unused(&self) -> Result<bool> {
        let link = self.redis.link().await?;
        let meta = link
            .fields(self.keys.meta(), &["surveyed", "offerings"])
            .await?;
        Ok(!meta.has("surveyed") && !meta.has("offerings"))
    }

    /// It marks the store as filled last, so that a restore that is cut short can be run again.
    ///
    /// Real servers outlive a backup. If the store `must_be_compared` with them, it stays closed
    /// until a worker has done so.
    pub async fn restore_backup(&self, backup: &Backup, must_be_compared: bool) -> Result<()> {
        let mut identity = vec![
            ("format", FORMAT),
            ("backend", &backup.backend),
            ("id", &backup.store_id),
        ];
        identity.extend(
            backup
                .adopted
                .as_deref()
                .map(|adopted| ("adopted", adopted)),
        );
        self.write(Cmd::hset_multiple(self.keys.meta(), &identity))
            .await?;
        if let Some(project) = &backup.project {
            self.write(Cmd::set(self.keys.project(), project)).await?;
        }
        self.restore_tables(backup).await?;
        self.restore_audit(backup).await?;
        self.restore_costs(&backup.costs).await?;
        stream::iter(&backup.machines)
            .map(|(id, saved)| self.restore_machine(backup, id, saved))
            .buffered(ENTRIES_AT_ONCE)
            .try_collect::<()>()
            .await?;

        let taken_at = backup.taken_at.to_string();
        let mut filled = vec![
            ("offerings", backup.offerings_digest.as_str()),
            ("seeded", "1"),
        ];
        if must_be_compared {
            filled.extend([("restored", "1"), ("behind_since", &taken_at)]);
        } else {
            filled.push(("surveyed", "1"));
        }
        self.write(Cmd::hset_multiple(self.keys.meta(), &filled))
            .await?;
        while self.sync_slots().await? {}
        Ok(())
    }

    async fn restore_tables(&self, backup: &Backup) -> Result<()> {
        for (name, table) in &backup.tables {
            if let Some(offering) = name.strip_prefix(OFFERING_TABLE) {
                self.write(Cmd::sadd(self.keys.offerings(), offering))
                    .await?;
                // A slot that changed its generation during the export is in the backup under
                // neither id, so a pass must make it anew.
                self.write(Cmd::hset(self.keys.unsynced_offerings(), offering, 0))
                    .await?;
            } else if !TABLES.contains(&name.as_str()) {
                continue;
            }
            self.restore_table(self.keys.named(name), table).await?;
        }
        Ok(())
    }

    pub(super) async fn restore_table(&self, key: String, table: &Table) -> Result<()> {
        let entries: Vec<_> = table.iter().collect();
        for batch in entries.chunks(ENTRIES_AT_ONCE) {
            self.write(Cmd::hset_multiple(&key, batch)).await?;
        }
        Ok(())
    }

    async fn restore_audit(&self, backup: &Backup) -> Result<()> {
        for batch in backup.own_audit.chunks(ENTRIES_AT_ONCE) {
            let scored: Vec<_> = batch.iter().map(|(entry, at)| (*at, entry)).collect();
            self.write(Cmd::zadd_multiple(self.keys.own_audit(), &scored))
                .await?;
        }
        self.write(Cmd::del(self.keys.operators_audit())).await?;
        if !backup.audit.is_empty() {
            self.write(Cmd::rpush(self.keys.operators_audit(), &backup.audit))
                .await?;
        }
        Ok(())
    }

    async fn restore_machine(
        &self,
        backup: &Backup,
        id: &MachineId,
        saved: &SavedMachine,
    ) -> Result<()> {
        let tx = self.begin().await?;
        for opened in ["surveyed", "restored"] {
            tx.require(&Cmd::hget(tx.keys.meta(), opened), &Value::Nil);
        }
        write_record(&tx, id, saved);
        let state = saved
            .record
            .get("state")
            .and_then(|state| state.parse().ok());
        let is_free = state == Some(State::Speculative);
        if !is_free {
            tx.write(Cmd::sadd(tx.keys.occupied(), id.as_str()));
        }
        if is_free && has_old_generation(backup, id) {
            tx.retire(id);
        } else {
            tx.bump_revision(id);
            write_operation(&tx, id, saved)?;
        }
        if !self.try_commit(&tx).await? {
            return Err(Error::Unsafe(
                "a provider opened the store during the import".into(),
            ));
        }
        Ok(())
    }

    pub(super) async fn write(&self, command: Cmd) -> Result<()> {
        self.redis.query(&command).await
    }
}

fn write_record(tx: &Transaction, id: &MachineId, saved: &SavedMachine) {
    for (name, value) in &saved.record {
        match name.as_str() {
            "host" => tx.set_host(id, Some(value)),
            "shape" => tx.set_spec(id, value.as_bytes()),
            _ => tx.write(Cmd::hset(tx.keys.machine(id), name, value)),
        }
    }
    for (shard, mark) in &saved.marks {
        tx.write(Cmd::hset(tx.keys.marks(id), shard, mark));
    }
}

fn write_operation(tx: &Transaction, id: &MachineId, saved: &SavedMachine) -> Result<()> {
    let Some(operation) = saved.record.get("operation").map(OperationId::new) else {
        return Ok(());
    };
    let key = tx.keys.operation(&operation);
    for (name, value) in &saved.operation {
        if name != BLOB && !LEASE_FIELDS.contains(&name.as_str()) {
            tx.write(Cmd::hset(&key, name, value));
        }
    }
    if let Some(sealed) = saved.sealed_blob(id)? {
        tx.write(Cmd::hset(&key, BLOB, sealed));
    }
    tx.enqueue(&operation);
    Ok(())
}

/// The generations were exported after the machines, and a free slot may have had a whole life
/// in between.
fn has_old_generation(backup: &Backup, id: &MachineId) -> bool {
    let Some((slot, generation)) = Slot::with_generation(id) else {
        return false;
    };
    let current = backup
        .tables
        .get("generations")
        .and_then(|table| table.get(&slot.name()));
    generation
        != current
            .and_then(|current| current.parse().ok())
            .unwrap_or(FIRST_GENERATION)
}
