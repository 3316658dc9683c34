//! Machines' records.

pub mod changes;
pub mod describe;
mod fake_servers;
pub mod marks;
mod read;
pub mod record;
pub mod recovery;
pub mod snapshot;

use redis::Cmd;

use super::{Result, Store, fields::to_json};
use crate::domain::{
    build::Build,
    ids::MachineId,
    machine::{Host, Machine},
    machine_spec::MachineSpec,
};

pub(super) const RECORD_LUA: &str = include_str!("record.lua");
pub(super) const RECORD_WRITES_LUA: &str = include_str!("record_writes.lua");
pub(super) const MARKS_LUA: &str = include_str!("marks.lua");

impl Store {
    /// The living machine that has this id, server or address.
    pub async fn id_of(&self, name: &str) -> Result<Option<MachineId>> {
        let as_id = MachineId::new(name);
        if self
            .redis
            .query(&Cmd::exists(self.keys.machine(&as_id)))
            .await?
        {
            return Ok(Some(as_id));
        }
        let by_alias: Option<String> = self
            .redis
            .query(&Cmd::hget(self.keys.aliases(), name.to_lowercase()))
            .await?;
        Ok(by_alias.map(MachineId::new))
    }

    /// Does nothing if the machine has changed state since it was read.
    pub async fn update_spec(&self, machine: &Machine, spec: &MachineSpec) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let record = tx
                .fields(tx.keys.machine(&machine.id), &["state", "since", "shape"])
                .await?;
            let is_as_read = record.parse("state") == Some(machine.phase.state())
                && record.parse("since") == Some(machine.since);
            let spec = to_json(spec);
            if is_as_read && !record.is("shape", &record::spec_name(spec.as_bytes())) {
                tx.set_spec(&machine.id, spec.as_bytes());
                tx.bump_revision(&machine.id);
            }
            Ok(())
        })
        .await
    }

    /// For a machine at rest whose record does not say what its server was built from.
    pub async fn record_build(&self, machine: &Machine, build: &Build) -> Result<()> {
        self.transact(|tx| async move {
            let record = tx.fields(tx.keys.machine(&machine.id), &["host"]).await?;
            if let Some(mut host) = record.json::<Host>("host")
                && host.built_from.is_none()
                && tx.is_unmoved(machine).await?
            {
                host.built_from = Some(build.clone());
                tx.set_host(&machine.id, Some(&to_json(&host)));
                tx.bump_revision(&machine.id);
            }
            Ok(())
        })
        .await
    }

    /// Asks to keep a FAILED machine's server for diagnosis. Only the newest `limit` of an
    /// offering are kept, so this gives the number of newer failures, or `None` once they have taken
    /// its place.
    pub async fn keep_server(&self, machine: &Machine, limit: isize) -> Result<Option<isize>> {
        let key = &self.keys.kept_servers(&machine.spec);
        let id = machine.id.as_str();
        self.transact(|tx| async move {
            tx.allow_when_full();
            tx.write(
                redis::cmd("ZADD")
                    .arg(key)
                    .arg("NX")
                    .arg(machine.since)
                    .arg(id)
                    .take(),
            );
            tx.write(Cmd::zremrangebyrank(key, 0, -limit - 1));
            Ok(())
        })
        .await?;
        self.redis.query(&Cmd::zrevrank(key, id)).await
    }
}
