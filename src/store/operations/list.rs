//! The operations that have not ended, for operators to read.

use std::{collections::HashSet, sync::Arc};

use redis::Cmd;
use serde::Deserialize;

use crate::{
    domain::{
        Millis,
        code::Code,
        ids::{MachineId, OperationId},
        operation::Position,
    },
    store::{
        Result, Store,
        fields::{Field, as_text, parse, parse_json, to_json},
        redis::{Link, reads::Fields, script::script},
    },
};

/// An hour's worth.
const MAX_DEPTH_SAMPLES: isize = 360;

/// Keeps one script short.
const OPERATIONS_AT_ONCE: usize = 100;

script! {
    struct ReadOperations<'a> {
        ids: &'a [String],
    }
    reply: Vec<Row>;
    lua: [include_str!("list.lua")];
}

#[derive(Deserialize)]
struct Row {
    id: Field,
    due: Field,
    is_parked: bool,
    machine: Field,
    kind: Field,
    position: Field,
    worker: Field,
    accepted: Field,
    unreadable: Field,
    /// These three are the machine's.
    error: Field,
    code: Field,
    verdict: Field,
}

pub struct PendingOperation {
    pub machine: MachineId,
    /// Text, since a newer version may have workflows that this one lacks.
    pub workflow: String,
    pub position: Position,
    pub accepted: Millis,
    /// When its wait or its lease ends.
    pub due: Millis,
    pub worker: Option<String>,
    pub is_parked: bool,
    /// The machine's `last_error`, if it is FAILED.
    pub failure: Option<(Code, String)>,
    /// The machine is FAILED, and an order to retire it is in force.
    pub is_ordered_retired: bool,
    /// Why the last worker to claim it could not run it.
    pub unreadable: Option<String>,
}

impl Store {
    /// Those of these operations that have not ended, by id.
    pub(super) async fn read_pending(
        &self,
        link: &Link,
        ids: &[String],
    ) -> Result<Vec<(String, Arc<PendingOperation>)>> {
        let mut pending = Vec::new();
        for ids in ids.chunks(OPERATIONS_AT_ONCE) {
            for row in self.redis.run_on(link, &ReadOperations { ids }).await? {
                let id = as_text(row.id.as_deref()).unwrap_or_default();
                pending.push((id, row.to_pending().into()));
            }
        }
        Ok(pending)
    }

    /// How many operations have not ended.
    pub(super) async fn count_pending(&self, link: &Link) -> Result<u64> {
        let queued: u64 = link.query(&Cmd::zcard(self.keys.queue())).await?;
        let parked: u64 = link.query(&Cmd::zcard(self.keys.parked())).await?;
        Ok(queued + parked)
    }

    /// Those of these machines whose operation has found their server gone.
    pub async fn with_deleted_servers(
        &self,
        machines: Vec<MachineId>,
    ) -> Result<HashSet<MachineId>> {
        let link = self.redis.link().await?;
        let records = link
            .fields_of_each(
                machines.iter().map(|id| self.keys.machine(id)),
                &["operation"],
            )
            .await?;
        let operations = records
            .iter()
            .map(|record| OperationId::new(record.text("operation").unwrap_or_default()));
        let stored = link
            .fields_of_each(operations.map(|id| self.keys.operation(&id)), &["position"])
            .await?;
        let is_gone = |stored: &Fields| {
            stored
                .json("position")
                .is_some_and(|position: Position| position.is_server_gone)
        };
        Ok(machines
            .into_iter()
            .zip(stored)
            .filter_map(|(id, stored)| is_gone(&stored).then_some(id))
            .collect())
    }

    /// Adds the number of pending operations to the graph on the operator's page.
    pub async fn sample_queue_depth(&self) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let depth = self.count_pending(&tx.unwatched).await?;
            let sample = to_json(&(tx.now().await?, depth));
            tx.append(&tx.keys.queue_depths(), &sample, MAX_DEPTH_SAMPLES);
            Ok(())
        })
        .await
    }

    /// Each sample's time, and how many operations were pending then.
    pub async fn queue_depths(&self) -> Result<Vec<(Millis, u64)>> {
        let samples: Vec<Field> = self
            .redis
            .query(&Cmd::lrange(self.keys.queue_depths(), 0, -1))
            .await?;
        Ok(samples
            .iter()
            .filter_map(|json| parse_json(json.as_deref()))
            .collect())
    }
}

impl Row {
    fn to_pending(&self) -> PendingOperation {
        let code = parse(self.code.as_deref()).unwrap_or(Code::Internal);
        PendingOperation {
            machine: MachineId::new(as_text(self.machine.as_deref()).unwrap_or_default()),
            workflow: as_text(self.kind.as_deref()).unwrap_or_default(),
            position: parse_json(self.position.as_deref()).unwrap_or_default(),
            accepted: parse(self.accepted.as_deref()).unwrap_or(0),
            due: parse(self.due.as_deref()).unwrap_or(0),
            worker: as_text(self.worker.as_deref()),
            is_parked: self.is_parked,
            is_ordered_retired: self.verdict.is_some(),
            failure: as_text(self.error.as_deref()).map(|error| (code, error)),
            unreadable: as_text(self.unreadable.as_deref()),
        }
    }
}
