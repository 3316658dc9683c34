//! Reading machines by their ids.

use std::collections::BTreeMap;

use super::{RECORD_LUA, record::Record};
use crate::{
    domain::{ids::MachineId, machine::Machine},
    store::{Error, Result, Store, redis::script::script},
};

const IDS_IN_A_SCAN: usize = 100;

script! {
    /// Reads as many of these machines as fit in one reply, and at least one.
    struct ReadRecords<'a> {
        /// Also reads a restored store, which is not open yet.
        is_for_recovery: bool,
        ids: &'a [String],
    }
    reply: Option<Vec<Record>>;
    lua: [RECORD_LUA, include_str!("read.lua")];
}

impl Store {
    pub async fn machine(&self, id: &MachineId) -> Result<Option<Machine>> {
        let read = ReadRecords {
            is_for_recovery: false,
            ids: &[id.to_string()],
        };
        let records = self.redis.read_durably(&read).await?;
        let record = records.and_then(|mut records| records.pop());
        record.ok_or(Error::Closed)?.to_machine(id)
    }

    /// Every machine that is not a free slot.
    pub async fn occupied(&self) -> Result<BTreeMap<MachineId, Result<Machine>>> {
        let mut machines = BTreeMap::new();
        let mut cursor = 0_u64;
        loop {
            let mut scan = redis::cmd("SSCAN");
            scan.arg(self.keys.occupied())
                .arg(cursor)
                .arg("COUNT")
                .arg(IDS_IN_A_SCAN);
            let (next, ids): (u64, Vec<String>) = self.redis.query(&scan).await?;
            let records = self.read_records(&ids).await?;
            for (id, record) in ids.into_iter().map(MachineId::new).zip(records) {
                // It may have been retired since the scan.
                if let Some(machine) = record.to_machine(&id).transpose() {
                    machines.insert(id, machine);
                }
            }
            if next == 0 {
                return Ok(machines);
            }
            cursor = next;
        }
    }

    async fn read_records(&self, ids: &[String]) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        loop {
            let read = ReadRecords {
                is_for_recovery: true,
                ids: &ids[records.len()..],
            };
            records.extend(self.redis.run(&read).await?.ok_or(Error::Closed)?);
            if records.len() == ids.len() {
                return Ok(records);
            }
        }
    }
}
