//! A whole store as one document, which `export` writes and `import` reads back.
//!
//! It is taken while calls go on, so each machine is from one instant and the
//! whole is not. Finished operations are left out; blobs stay sealed.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use redis::{Cmd, FromRedisValue, cmd};
use serde::{Deserialize, Serialize};

use super::{
    Error, FORMAT, Result, Store,
    audit::OWN_AUDIT,
    machines::record::{self, Field},
    operations::accept,
    scripts,
};
use crate::domain::{
    Millis,
    call::Token,
    ids::{MachineId, OperationId},
    lifecycle::CallKind,
    machine::Machine,
};

/// The hashes that belong to the store as a whole.
const TABLES: [&str; 5] = ["generations", "lodgers", "holds", "pauses", "fake-servers"];
const OFFERING: &str = "offering:";
const AT_ONCE: usize = 256;

type Fields = BTreeMap<String, String>;
/// A machine's record, marks and operation.
type Dumped = (Stored, Stored, Stored);
type Stored = Vec<(String, Vec<u8>)>;

#[derive(Serialize, Deserialize)]
pub struct Backup {
    /// The store's format version.
    #[serde(rename = "bigfleet_ovh_backup")]
    pub format: String,
    pub provider: String,
    pub backend: String,
    pub taken_at: Millis,
    /// With it, the restored store knows its servers for its own.
    store_id: String,
    adopted: Option<String>,
    offerings_digest: String,
    tables: BTreeMap<String, Fields>,
    audit: Vec<String>,
    /// Each entry with its time.
    #[serde(default)]
    own_audit: Vec<(String, f64)>,
    #[serde(default)]
    project: Option<String>,
    pub machines: BTreeMap<MachineId, Saved>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    record: Fields,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    marks: Fields,
    /// Its `blob` is in base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    operation: Fields,
}

impl Saved {
    pub fn machine(&self, id: &MachineId) -> Result<Machine> {
        let [state, spec, host, binding, error, since, withdrawn]: [Field; 7] = [
            "state",
            "shape",
            "host",
            "binding",
            "error",
            "since",
            "withdrawn",
        ]
        .map(|name| self.record.get(name).map(|it| it.clone().into()));
        record::existing(id, (state, spec, host, binding, error, since, withdrawn))
    }

    pub fn marks(&self) -> impl Iterator<Item = Token> {
        self.marks.iter().map(|(shard, mark)| {
            let (epoch, sequence) = accept::decode(mark);
            Token {
                shard: shard.clone(),
                epoch,
                sequence,
            }
        })
    }

    pub fn has_blob(&self) -> bool {
        self.operation.contains_key("blob")
    }

    pub fn latest(&self, kind: CallKind) -> Option<OperationId> {
        self.record.get(<&str>::from(kind)).map(OperationId::new)
    }
}

impl Store {
    pub async fn back_up(&self) -> Result<Backup> {
        let taken_at = self.registry().await?.now;
        let (mut machines, mut cursor) = (BTreeMap::new(), 0_u64);
        loop {
            let mut scan = cmd("ZSCAN");
            scan.arg(self.key("changes"))
                .arg(cursor)
                .arg("COUNT")
                .arg(100);
            let (next, scored): (u64, Vec<(String, Field)>) = self.redis.query(&scan).await?;
            let ids: Vec<_> = scored.into_iter().map(|(id, _)| id).collect();
            let dumped: Vec<Dumped> = self.read_each(&scripts::DUMP, &ids).await?;
            // A retired id has no record.
            for (id, (record, marks, operation)) in ids
                .into_iter()
                .zip(dumped)
                .filter(|(_, it)| !it.0.is_empty())
            {
                let mut operation = as_text(operation, Some("blob"));
                // A claim gives back the time since this, as it does for any time in which no worker ran.
                if !operation.is_empty() {
                    operation.insert("renewed".into(), taken_at.to_string());
                }
                machines.insert(
                    MachineId::new(id),
                    Saved {
                        record: as_text(record, None),
                        marks: as_text(marks, None),
                        operation,
                    },
                );
            }
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
        let mut tables = BTreeMap::new();
        let offerings: Vec<String> = self
            .redis
            .query(&Cmd::smembers(self.key("offerings")))
            .await?;
        for name in TABLES
            .map(String::from)
            .into_iter()
            .chain(offerings.iter().map(|id| format!("{OFFERING}{id}")))
        {
            tables.insert(
                name.clone(),
                self.scan_hash(&name).await?.into_iter().collect(),
            );
        }
        let meta = Cmd::hmget(self.key("meta"), &["id", "backend", "adopted", "offerings"]);
        let (store_id, backend, adopted, offerings_digest) = self.redis.query(&meta).await?;
        Ok(Backup {
            format: FORMAT.into(),
            provider: self.provider.to_string(),
            backend,
            taken_at,
            store_id,
            adopted,
            offerings_digest,
            tables,
            audit: self
                .read_pages(|first, last| Cmd::lrange(self.key("audit"), first, last))
                .await?,
            own_audit: self
                .read_pages(|first, last| Cmd::zrange_withscores(self.key(OWN_AUDIT), first, last))
                .await?,
            project: self.project().await?,
            machines,
        })
    }

    /// `range` reads from one position to another.
    async fn read_pages<T: FromRedisValue>(
        &self,
        range: impl Fn(isize, isize) -> Cmd,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for first in (0..).step_by(AT_ONCE) {
            let page: Vec<T> = self
                .redis
                .query(&range(first, first + AT_ONCE.cast_signed() - 1))
                .await?;
            if page.is_empty() {
                break;
            }
            all.extend(page);
        }
        Ok(all)
    }

    /// Whether nothing but an unfinished import has touched it.
    pub async fn is_unused(&self) -> Result<bool> {
        let (surveyed, offerings): (Field, Field) = self
            .redis
            .query(&Cmd::hmget(self.key("meta"), &["surveyed", "offerings"]))
            .await?;
        Ok(surveyed.is_none() && offerings.is_none())
    }

    /// Fills an unused store, and marks it filled last, so that a load that is cut short can be run again.
    /// Where servers outlive a backup, the store then stays closed until a worker has compared it with them.
    pub async fn load(&self, backup: &Backup, must_be_compared: bool) -> Result<()> {
        let mut meta = cmd("HSET");
        meta.arg(self.key("meta")).arg(&[
            ("format", FORMAT),
            ("backend", &backup.backend),
            ("id", &backup.store_id),
        ]);
        self.redis
            .query::<()>(meta.arg(backup.adopted.as_ref().map(|adopted| ("adopted", adopted))))
            .await?;
        for (name, table) in backup
            .tables
            .iter()
            .filter(|(name, _)| TABLES.contains(&name.as_str()) || name.starts_with(OFFERING))
        {
            if let Some(offering) = name.strip_prefix(OFFERING) {
                self.redis
                    .query::<()>(&Cmd::sadd(self.key("offerings"), offering))
                    .await?;
                // A slot that changed its generation during the export is in it under neither id, and is made anew.
                self.redis
                    .query::<()>(&Cmd::hset(self.key("unaligned"), offering, 0))
                    .await?;
            }
            for batch in table.iter().collect::<Vec<_>>().chunks(AT_ONCE) {
                self.redis
                    .query::<()>(&Cmd::hset_multiple(self.key(name), batch))
                    .await?;
            }
        }
        for batch in backup.own_audit.chunks(AT_ONCE) {
            let scored: Vec<_> = batch.iter().map(|(entry, at)| (*at, entry)).collect();
            self.redis
                .query::<()>(&Cmd::zadd_multiple(self.key(OWN_AUDIT), &scored))
                .await?;
        }
        if let Some(project) = &backup.project {
            self.redis
                .query::<()>(&Cmd::set(self.key("project"), project))
                .await?;
        }
        self.redis.query::<()>(&Cmd::del(self.key("audit"))).await?;
        if !backup.audit.is_empty() {
            self.redis
                .query::<()>(&Cmd::rpush(self.key("audit"), &backup.audit))
                .await?;
        }

        let loads = stream::iter(&backup.machines).map(|(id, saved)| async move {
            let runs = [
                (&saved.record, None),
                (&saved.marks, None),
                (&saved.operation, Some("blob")),
            ];
            let runs = runs.map(|(fields, binary)| (fields.len(), as_stored(fields, binary)));
            let is_loaded: bool = self
                .run(&scripts::LOAD, (id.as_str(), runs.to_vec()))
                .await?;
            is_loaded.then_some(()).ok_or_else(|| {
                Error::Unsafe("a provider opened the store during the import".into())
            })
        });
        loads.buffered(AT_ONCE).try_collect::<()>().await?;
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
        self.redis
            .query::<()>(&Cmd::hset_multiple(self.key("meta"), &filled))
            .await?;
        while self.sync_slots().await? {}
        Ok(())
    }
}

fn as_text(stored: Stored, binary: Option<&str>) -> Fields {
    let text = |name: &str, value: &[u8]| {
        if Some(name) == binary {
            BASE64_STANDARD.encode(value)
        } else {
            String::from_utf8_lossy(value).into()
        }
    };
    stored
        .into_iter()
        .map(|(name, value)| (name.clone(), text(&name, &value)))
        .collect()
}

fn as_stored<'a>(fields: &'a Fields, binary: Option<&str>) -> Vec<(&'a str, Vec<u8>)> {
    let bytes = |name: &str, value: &str| {
        if Some(name) == binary {
            BASE64_STANDARD.decode(value).unwrap_or_default()
        } else {
            value.into()
        }
    };
    fields
        .iter()
        .map(|(name, value)| (name.as_str(), bytes(name, value)))
        .collect()
}
