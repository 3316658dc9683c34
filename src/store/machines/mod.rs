//! What the watcher, the reconciler and Recycle read and write.

pub mod changes;
pub mod describe;
mod fake_servers;
pub mod record;
pub mod recovery;
mod update_spec;

use std::collections::BTreeMap;

use redis::Cmd;

use self::record::{Field, Row, lenient, parsed, to_json};
use super::{Error, Result, Store, scripts};
use crate::domain::{
    finding::Report,
    ids::{MachineId, OperationId, Region, ServerId},
    lifecycle::{State, WorkflowKind},
    machine::Machine,
    operation::{Journal, Notes, StoredInput},
    server::{HostKey, Server},
};

/// Keeps one script short, and far below the most that Lua can unpack.
const AT_ONCE: usize = 200;

/// One instant's view of a machine, for deciding what may be done to a server.
pub struct MachineSnapshot {
    pub machine: Option<Machine>,
    pub running: Option<OperationId>,
    pub is_held: bool,
    pub paused: Vec<WorkflowKind>,
    /// Whether the store has the operation that was asked about.
    pub knows_operation: bool,
    /// That operation's notes, and whether it ended well.
    notes: Notes,
    has_succeeded: bool,
}

impl MachineSnapshot {
    /// Whether the operation wrote down a launch with this key.
    pub fn has_launch(&self, key: &HostKey) -> bool {
        self.notes.launches.contains(key)
    }

    /// Whether it did, and took another server or none.
    pub fn has_spare_launch(&self, key: &HostKey) -> bool {
        self.notes.has_spare_launch(key, self.has_succeeded)
    }
}

impl Store {
    /// How many operations wait for news from a region's watcher.
    pub async fn watching(&self, region: &Region) -> Result<usize> {
        self.redis
            .query(&Cmd::scard(self.key(&format!("watching:{region}"))))
            .await
    }

    /// Wakes the operations that these are news to. Returns those whose machines are at rest.
    pub async fn deliver_server_updates(&self, servers: &[Server]) -> Result<Vec<ServerId>> {
        let mut at_rest = Vec::new();
        for batch in servers.chunks(AT_ONCE) {
            let summary = |server: &Server| format!("{:?} {:?}", server.status, server.address);
            let args: Vec<_> = batch
                .iter()
                .map(|s| (s.id.as_str(), summary(s), to_json(s)))
                .collect();
            at_rest.extend(
                self.run::<Vec<String>>(&scripts::SIGHT, args)
                    .await?
                    .into_iter()
                    .map(ServerId::new),
            );
        }
        Ok(at_rest)
    }

    /// Every machine that is not a free slot.
    pub async fn occupied(&self) -> Result<BTreeMap<MachineId, Result<Machine>>> {
        let (mut machines, mut cursor) = (BTreeMap::new(), 0_u64);
        loop {
            let mut scan = redis::cmd("SSCAN");
            scan.arg(self.key("occupied"))
                .arg(cursor)
                .arg("COUNT")
                .arg(100);
            let (next, ids): (u64, Vec<String>) = self.redis.query(&scan).await?;
            let rows: Vec<Row> = self.read_each(&scripts::ROWS, &ids).await?;
            for (id, row) in ids.into_iter().map(MachineId::new).zip(rows) {
                // It may have been retired since the scan.
                machines.extend(
                    record::machine(&id, row)
                        .transpose()
                        .map(|machine| (id, machine)),
                );
            }
            if next == 0 {
                return Ok(machines);
            }
            cursor = next;
        }
    }

    pub async fn snapshot(
        &self,
        id: &MachineId,
        operation: Option<&OperationId>,
    ) -> Result<MachineSnapshot> {
        type Reply = (Row, Option<String>, bool, Vec<String>, [Field; 3]);
        let args = (id.as_str(), operation.map_or("", OperationId::as_str));
        let reply: Option<Reply> = self.read_durably(&scripts::WITNESS, args).await?;
        let (row, running, is_held, paused, [kind, outcome, journal]) =
            reply.ok_or(Error::Closed)?;
        Ok(MachineSnapshot {
            machine: record::machine(id, row)?,
            running: running.map(OperationId::new),
            is_held,
            paused: paused.iter().filter_map(|name| name.parse().ok()).collect(),
            knows_operation: kind.is_some(),
            notes: lenient::<Journal>(journal.as_deref())
                .unwrap_or_default()
                .notes,
            has_succeeded: parsed(outcome) == Some(State::Idle),
        })
    }

    /// Those of these machines that have no operation, though their state needs one.
    pub async fn without_operations(&self, ids: &[&MachineId]) -> Result<Vec<MachineId>> {
        let mut orphans = Vec::new();
        for batch in ids.chunks(AT_ONCE) {
            let batch: Vec<_> = batch.iter().map(|id| id.as_str()).collect();
            orphans.extend(
                self.run::<Vec<String>>(&scripts::CHECK_OWNERS, batch)
                    .await?,
            );
        }
        Ok(orphans.into_iter().map(MachineId::new).collect())
    }

    /// False if the machine is held, or no longer at rest on that server.
    pub async fn condemn(
        &self,
        id: &MachineId,
        server: &ServerId,
        input: &StoredInput,
    ) -> Result<bool> {
        let operation = OperationId::mint();
        self.run(
            &scripts::CONDEMN,
            (
                id.as_str(),
                server.as_str(),
                operation.as_str(),
                to_json(input),
            ),
        )
        .await
    }

    /// Whether a FAILED machine is among the newest `places` of its offering.
    pub async fn keep(&self, machine: &Machine, places: usize) -> Result<bool> {
        let offering = format!("{}/{}", machine.spec.flavor, machine.spec.region);
        self.run(
            &scripts::KEEP,
            (offering, machine.id.as_str(), machine.since, places),
        )
        .await
    }

    pub async fn report(&self, region: &Region) -> Result<Report> {
        let json: Option<Vec<u8>> = self
            .redis
            .query(&Cmd::hget(self.key("reports"), region.as_str()))
            .await?;
        Ok(lenient(json.as_deref()).unwrap_or_default())
    }

    pub async fn reports(&self) -> Result<BTreeMap<Region, Report>> {
        let mut reports = BTreeMap::new();
        // One at a time, since each can be large.
        for region in self
            .redis
            .query::<Vec<String>>(&Cmd::hkeys(self.key("reports")))
            .await?
        {
            let region = Region::new(region);
            reports.insert(region.clone(), self.report(&region).await?);
        }
        Ok(reports)
    }

    pub async fn file_report(&self, region: &Region, report: &Report) -> Result<()> {
        let (key, region) = (self.key("reports"), region.as_str());
        let is_empty = *report == Report::default();
        self.redis
            .query(&if is_empty {
                Cmd::hdel(key, region)
            } else {
                Cmd::hset(key, region, to_json(report))
            })
            .await
    }
}
