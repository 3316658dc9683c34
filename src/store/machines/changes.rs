//! Reading machines: one by its id, or all that changed since a revision.

use std::{collections::HashMap, sync::Arc};

use super::record::{self, Field, Row};
use crate::{
    domain::{ids::MachineId, lifecycle::State, machine::Machine, machine_spec::MachineSpec},
    store::{Error, Result, Store, scripts},
};

/// Counts changes to machines. Each change has its own.
pub type Revision = u64;

pub struct Page {
    /// Revisions compare only within one history.
    pub history: String,
    pub head: Revision,
    /// Retirements up to here have been forgotten.
    pub floor: Revision,
    /// The next page begins after this.
    pub reached: Revision,
    specs: Vec<(String, Field)>,
    rows: Vec<u8>,
}

pub struct Change {
    pub id: MachineId,
    pub revision: Revision,
    /// `Ok(None)` if the id was retired.
    pub machine: Result<Option<Machine>>,
    /// What may still be read of a record that cannot be read whole.
    pub partial_record: Option<(State, Arc<MachineSpec>)>,
}

impl Store {
    pub async fn machine(&self, id: &MachineId) -> Result<Option<Machine>> {
        let row: Option<Row> = self.read_durably(&scripts::GET, id.as_str()).await?;
        record::machine(id, row.ok_or(Error::Closed)?)
    }

    pub async fn changes_after(&self, revision: Revision) -> Result<Page> {
        let reply: Option<_> = self.read_durably(&scripts::CHANGES, revision).await?;
        let (history, head, floor, reached, specs, rows) = reply.ok_or(Error::Closed)?;
        Ok(Page {
            history,
            head,
            floor,
            reached,
            specs,
            rows,
        })
    }
}

impl Page {
    pub fn changes(self) -> Result<Vec<Change>> {
        let specs: HashMap<_, _> = self
            .specs
            .into_iter()
            .map(|(name, json)| (name, record::spec(&json.unwrap_or_default())))
            .collect();
        let rows: Vec<(MachineId, String, [String; 7])> = record::rows(&self.rows)?;
        let changes = rows.into_iter().map(|(id, revision, row)| {
            let spec = specs
                .get(&row[1])
                .cloned()
                .unwrap_or_else(|| record::spec(b""));
            let partial_record = row[0].parse().ok().zip(spec.clone().ok());
            let row = row.map(|part| Some(part.into_bytes()).filter(|part| !part.is_empty()));
            let machine = record::machine_with(spec, &id, row.into());
            let revision = revision
                .parse()
                .map_err(|_| Error::Unreadable("a revision is not a number".into()))?;
            Ok(Change {
                id,
                revision,
                machine,
                partial_record,
            })
        });
        changes.collect()
    }
}
