//! Reading all the machines that changed since a revision.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use serde::Deserialize;

use super::{
    RECORD_LUA,
    record::{Record, parse_spec},
};
use crate::{
    domain::{
        ids::{MachineId, ShardId},
        lifecycle::State,
        machine::Machine,
        machine_spec::MachineSpec,
    },
    store::{
        Error, Result, Store,
        fields::{as_text, parse},
        redis::script::script,
    },
};

/// Counts changes to machines. Each change has its own.
pub type Revision = u64;

script! {
    struct ReadChanges<'a> {
        after: &'a str,
    }
    reply: Option<Page>;
    lua: [RECORD_LUA, include_str!("changes.lua")];
}

#[derive(Deserialize)]
pub struct Page {
    /// Revisions compare only within one history.
    pub history: String,
    pub head: Revision,
    /// Retirements up to here have been forgotten.
    pub floor: Revision,
    /// The next page begins after this.
    pub reached: Revision,
    /// By the name that stands for each in the rows.
    specs: HashMap<Bytes, Bytes>,
    #[serde(default)]
    rows: Vec<Row>,
}

/// Lua sends a row as a list in this order, since a front end reads up to a million at start-up.
#[derive(Deserialize)]
struct Row {
    id: Bytes,
    revision: Bytes,
    record: Record,
}

pub struct Change {
    pub id: MachineId,
    pub revision: Revision,
    pub record: ChangedRecord,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every record is a machine"
)]
pub enum ChangedRecord {
    Machine(Machine),
    Retired,
    Unreadable {
        error: Error,
        partial: Option<PartialRecord>,
    },
}

/// What can still be read of a damaged record.
pub struct PartialRecord {
    pub state: State,
    pub spec: Arc<MachineSpec>,
    pub owner: Option<ShardId>,
}

impl Store {
    pub async fn changes_after(&self, revision: Revision) -> Result<Page> {
        let read = ReadChanges {
            after: &revision.to_string(),
        };
        self.redis.read_durably(&read).await?.ok_or(Error::Closed)
    }
}

impl Page {
    pub fn changes(self) -> Result<Vec<Change>> {
        let mut specs = HashMap::new();
        for (name, json) in self.specs {
            specs.insert(name, parse_spec(Some(&json)));
        }
        let mut changes = Vec::with_capacity(self.rows.len());
        for Row {
            id,
            revision,
            record,
        } in self.rows
        {
            let id = MachineId::new(String::from_utf8_lossy(&id));
            let revision = parse(Some(&revision))
                .ok_or_else(|| Error::Unreadable("a revision is not a number".into()))?;
            let spec = record
                .spec
                .as_ref()
                .and_then(|name| specs.get(name).cloned());
            let record = read_changed(&id, &record, spec);
            changes.push(Change {
                id,
                revision,
                record,
            });
        }
        Ok(changes)
    }
}

fn read_changed(
    id: &MachineId,
    record: &Record,
    spec: Option<Result<Arc<MachineSpec>>>,
) -> ChangedRecord {
    if record.state.is_none() {
        return ChangedRecord::Retired;
    }
    let spec = spec.unwrap_or_else(|| parse_spec(None));
    match record.with_spec(id, spec.clone()) {
        Ok(machine) => ChangedRecord::Machine(machine),
        Err(error) => {
            let owner = as_text(record.owner.as_deref()).map(ShardId::new);
            let readable = parse(record.state.as_deref()).zip(spec.ok());
            let partial = readable.map(|(state, spec)| PartialRecord { state, spec, owner });
            ChangedRecord::Unreadable { error, partial }
        }
    }
}
