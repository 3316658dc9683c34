//! A whole store as one document, which `export` writes and `import` reads back.
//!
//! It is taken while calls go on, so each machine is from one instant and the whole is not.
//! Finished operations are left out. Blobs stay sealed.

mod cost;
mod export;
mod restore;

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::{
    Error, Result,
    machines::{marks, record::Record},
};
use crate::domain::{
    Millis,
    call::Token,
    ids::{MachineId, OperationId},
    lifecycle::CallKind,
    machine::Machine,
};

/// The hashes that belong to the store as a whole.
const TABLES: [&str; 10] = [
    "generations",
    "lodgers",
    "holds",
    "pauses",
    "shards",
    "fake-servers",
    "upkeep",
    "roll-orders",
    "roll-pauses",
    "decommission",
];
/// Each offering's hash is a table too.
const OFFERING_TABLE: &str = "offering:";
/// The one field that is not text, and is therefore in base64.
const BLOB: &str = "blob";
const ENTRIES_AT_ONCE: usize = 256;

type Table = BTreeMap<String, String>;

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
    tables: BTreeMap<String, Table>,
    audit: Vec<String>,
    /// Each entry with its time.
    #[serde(default)]
    own_audit: Vec<(String, f64)>,
    #[serde(default)]
    project: Option<String>,
    #[serde(default)]
    costs: cost::SavedCosts,
    pub machines: BTreeMap<MachineId, SavedMachine>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedMachine {
    record: Table,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    marks: Table,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    operation: Table,
}

impl Backup {
    /// Finds damage that would otherwise show only after a part of the backup had been restored.
    pub fn check(&self) -> Result<()> {
        for (id, saved) in &self.machines {
            saved.sealed_blob(id)?;
        }
        Ok(())
    }
}

impl SavedMachine {
    pub fn machine(&self, id: &MachineId) -> Result<Machine> {
        let field = |name| self.record.get(name).map(|value| value.clone().into());
        let record = Record {
            state: field("state"),
            spec: field("shape"),
            host: field("host"),
            binding: field("binding"),
            error: field("error"),
            since: field("since"),
            withdrawn: field("withdrawn"),
            owner: field("owner"),
        };
        record.to_existing_machine(id)
    }

    pub fn marks(&self) -> impl Iterator<Item = Token> {
        self.marks
            .iter()
            .map(|(shard, mark)| marks::decode(shard, mark))
    }

    pub fn has_blob(&self) -> bool {
        self.operation.contains_key(BLOB)
    }

    pub fn latest(&self, kind: CallKind) -> Option<OperationId> {
        self.record.get(&kind.to_string()).map(OperationId::new)
    }

    fn sealed_blob(&self, id: &MachineId) -> Result<Option<Vec<u8>>> {
        let decoded = self
            .operation
            .get(BLOB)
            .map(|text| BASE64_STANDARD.decode(text));
        let damaged = |_| Error::Unreadable(format!("the blob of machine {id} is not base64"));
        decoded.transpose().map_err(damaged)
    }
}
