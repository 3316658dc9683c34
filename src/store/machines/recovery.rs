//! Filling an empty store, from the servers that exist or from the Go provider's file, and catching up one that is behind.

use std::collections::BTreeMap;

use redis::Cmd;

use super::record::{to_json, to_json_or_empty};
use crate::{
    domain::{
        call::Token,
        code::Code,
        ids::{MachineId, OperationId, Region, StoreId},
        lifecycle::{CallKind, WorkflowKind},
        machine::Machine,
        operation::{Journal, StoredInput},
        slot::Slot,
    },
    store::{
        Error, Result, Store,
        audit::Entry,
        operations::accept,
        processes::{ForeignServers, Gap},
        scripts,
    },
};

/// Those in which a lost store's servers have yet to be looked for.
const UNSURVEYED: &str = "unsurveyed-regions";

/// A machine that existed before this store did.
pub struct RecoveredMachine {
    pub machine: Machine,
    /// Why it is FAILED, if it is.
    pub code: Option<Code>,
    /// Its latest operation of each kind, by which a repeat is answered.
    pub latest: Vec<(CallKind, OperationId)>,
    /// Needed unless it is at rest.
    pub under_way: Option<RunningOperation>,
}

pub struct RunningOperation {
    pub operation: OperationId,
    pub workflow: WorkflowKind,
    pub input: StoredInput,
    pub journal: Journal,
}

impl RecoveredMachine {
    /// As `write_found` in `lua/found.lua` takes them.
    fn as_arguments(&self) -> Vec<String> {
        let Machine {
            id, spec, phase, ..
        } = &self.machine;
        let mut fields = BTreeMap::from([("shape", to_json(spec))]);
        fields.extend(phase.binding().map(|binding| ("binding", to_json(binding))));
        fields.extend(phase.error().map(|error| ("error", error.to_owned())));
        fields.extend(self.code.map(|code| ("code", code.to_string())));
        fields.extend(
            self.latest
                .iter()
                .map(|(kind, operation)| (kind.into(), operation.to_string())),
        );
        let slot = Slot::of(id).map(|slot| slot.name()).unwrap_or_default();
        let machine = [
            id.to_string(),
            phase.state().to_string(),
            slot,
            to_json_or_empty(phase.host()),
            to_json(&fields),
        ];
        let under_way = self.under_way.as_ref().map(|work| {
            [
                work.operation.to_string(),
                work.workflow.to_string(),
                to_json(&work.input),
                to_json(&work.journal),
            ]
        });
        machine
            .into_iter()
            .chain(under_way.unwrap_or_default())
            .collect()
    }
}

impl Store {
    /// A machine that the store already has is left as it is.
    pub async fn restore(&self, store: &StoreId, found: &RecoveredMachine) -> Result<()> {
        still_rebuilding(
            self.run(&scripts::RESTORE, (store.as_str(), found.as_arguments()))
                .await?,
        )
    }

    /// A mark that the store already has is left as it is.
    pub async fn restore_marks(&self, machine: &MachineId, marks: &[Token]) -> Result<()> {
        for mark in marks {
            let key = self.key(&format!("marks:{machine}"));
            self.redis
                .query::<()>(&Cmd::hset_nx(key, &mark.shard, accept::encode(mark)))
                .await?;
        }
        Ok(())
    }

    /// Puts what was found in the place of the `record` that was read. False if that has changed since, or is held.
    pub async fn catch_up(
        &self,
        record: Option<&Machine>,
        found: &RecoveredMachine,
        why: &str,
    ) -> Result<bool> {
        let effect = format!(
            "makes it {}, as its server shows",
            found.machine.phase.state()
        );
        let entry = Entry::own("correct-record", &found.machine.id, why.into(), &effect);
        let was =
            record.map(|machine| (machine.phase.state().to_string(), machine.since.to_string()));
        self.run_durably(
            &scripts::CATCH_UP,
            (
                was.unwrap_or_default(),
                to_json(&entry),
                found.as_arguments(),
            ),
        )
        .await
    }

    pub async fn unsearched_regions(&self) -> Result<Vec<Region>> {
        let names: Vec<String> = self
            .redis
            .query(&Cmd::smembers(self.key(UNSURVEYED)))
            .await?;
        Ok(names.into_iter().map(Region::new).collect())
    }

    pub async fn mark_unsearched(&self, region: &Region) -> Result<()> {
        self.redis
            .query(&Cmd::sadd(self.key(UNSURVEYED), region.as_str()))
            .await
    }

    pub async fn mark_searched(&self, region: &Region) -> Result<()> {
        self.redis
            .query(&Cmd::srem(self.key(UNSURVEYED), region.as_str()))
            .await
    }

    /// It opens a store that was restored.
    pub async fn close_gap(&self, gap: &Gap) -> Result<()> {
        self.run(&scripts::CAUGHT_UP, &gap.history).await
    }

    /// Opens the store, unless there are `foreign` servers.
    pub async fn finish_rebuild(
        &self,
        store: &StoreId,
        foreign: Option<&ForeignServers>,
    ) -> Result<()> {
        let args = (store.as_str(), to_json_or_empty(foreign));
        still_rebuilding(self.run_durably(&scripts::SURVEY, args).await?)
    }
}

fn still_rebuilding(reply: bool) -> Result<()> {
    reply
        .then_some(())
        .ok_or_else(|| Error::Unsafe("the store changed while it was being rebuilt".into()))
}
