//! Taking a backup.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use redis::{Cmd, FromRedisValue};
use serde::Deserialize;

use super::{BLOB, Backup, ENTRIES_AT_ONCE, OFFERING_TABLE, SavedMachine, TABLES, Table};
use crate::{
    domain::{Millis, ids::MachineId},
    store::{
        Error, FORMAT, Result, Store,
        fields::Field,
        machines::{MARKS_LUA, RECORD_LUA},
        redis::script::script,
    },
};

const IDS_IN_A_SCAN: usize = 100;

script! {
    /// Reads as many of these machines as fit in one reply, and at least one.
    struct ExportMachines<'a> {
        ids: &'a [String],
    }
    reply: Option<Vec<Exported>>;
    lua: [RECORD_LUA, MARKS_LUA, include_str!("export.lua")];
}

#[derive(Deserialize)]
struct Exported {
    /// Empty if the id has been retired.
    record: BTreeMap<Bytes, Bytes>,
    marks: BTreeMap<Bytes, Bytes>,
    operation: BTreeMap<Bytes, Bytes>,
}

impl Store {
    pub async fn export_backup(&self) -> Result<Backup> {
        let link = self.redis.link().await?;
        let taken_at = link.now().await?;
        let machines = self.export_machines(taken_at).await?;
        let tables = self.export_tables().await?;
        let meta = link
            .fields(self.keys.meta(), &["id", "backend", "adopted", "offerings"])
            .await?;
        let audit_page = |first, last| Cmd::lrange(self.keys.operators_audit(), first, last);
        let own_audit_page =
            |first, last| Cmd::zrange_withscores(self.keys.own_audit(), first, last);
        Ok(Backup {
            format: FORMAT.into(),
            provider: self.provider.to_string(),
            backend: meta.text("backend").ok_or(Error::Closed)?,
            taken_at,
            store_id: meta.text("id").ok_or(Error::Closed)?,
            adopted: meta.text("adopted"),
            offerings_digest: meta.text("offerings").ok_or(Error::Closed)?,
            tables,
            audit: self.read_pages(audit_page).await?,
            own_audit: self.read_pages(own_audit_page).await?,
            project: self.project().await?,
            costs: self.export_costs().await?,
            machines,
        })
    }

    async fn export_machines(&self, taken_at: Millis) -> Result<BTreeMap<MachineId, SavedMachine>> {
        let mut machines = BTreeMap::new();
        let mut cursor = 0_u64;
        loop {
            let mut scan = redis::cmd("ZSCAN");
            scan.arg(self.keys.changes())
                .arg(cursor)
                .arg("COUNT")
                .arg(IDS_IN_A_SCAN);
            let (next, scored): (u64, Vec<(String, Field)>) = self.redis.query(&scan).await?;
            let ids: Vec<_> = scored.into_iter().map(|(id, _)| id).collect();
            for (id, exported) in ids.iter().zip(self.export_each(&ids).await?) {
                if !exported.record.is_empty() {
                    machines.insert(MachineId::new(id), exported.into_saved(taken_at));
                }
            }
            if next == 0 {
                return Ok(machines);
            }
            cursor = next;
        }
    }

    async fn export_each(&self, ids: &[String]) -> Result<Vec<Exported>> {
        let mut exported = Vec::new();
        loop {
            let page = self
                .redis
                .run(&ExportMachines {
                    ids: &ids[exported.len()..],
                })
                .await?;
            exported.extend(page.ok_or(Error::Closed)?);
            if exported.len() == ids.len() {
                return Ok(exported);
            }
        }
    }

    async fn export_tables(&self) -> Result<BTreeMap<String, Table>> {
        let offerings: Vec<String> = self
            .redis
            .query(&Cmd::smembers(self.keys.offerings()))
            .await?;
        let mut names = Vec::from(TABLES.map(String::from));
        names.extend(offerings.iter().map(|id| format!("{OFFERING_TABLE}{id}")));
        let mut tables = BTreeMap::new();
        for name in names {
            let table = self.redis.scan_hash(&self.keys.named(&name)).await?;
            tables.insert(name, table.into_iter().collect());
        }
        Ok(tables)
    }

    /// `page` makes the command that reads from one position to another.
    async fn read_pages<T: FromRedisValue>(
        &self,
        page: impl Fn(isize, isize) -> Cmd,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let first = all.len().cast_signed();
            let last = first + ENTRIES_AT_ONCE.cast_signed() - 1;
            let entries: Vec<T> = self.redis.query(&page(first, last)).await?;
            if entries.is_empty() {
                return Ok(all);
            }
            all.extend(entries);
        }
    }
}

impl Exported {
    fn into_saved(mut self, taken_at: Millis) -> SavedMachine {
        if let Some(blob) = self.operation.get_mut(BLOB.as_bytes()) {
            *blob = BASE64_STANDARD.encode(&blob).into();
        }
        let mut operation = to_table(&self.operation);
        // A claim gives back the time since this, as it does for any time in which no worker ran.
        if !operation.is_empty() {
            operation.insert("renewed".into(), taken_at.to_string());
        }
        SavedMachine {
            record: to_table(&self.record),
            marks: to_table(&self.marks),
            operation,
        }
    }
}

fn to_table(fields: &BTreeMap<Bytes, Bytes>) -> Table {
    let as_text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    fields
        .iter()
        .map(|(name, value)| (as_text(name), as_text(value)))
        .collect()
}
