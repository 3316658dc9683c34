//! The operations that have not ended, for operators to read.

use std::collections::{BTreeMap, HashSet};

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
        redis::{reads::Fields, script::script},
    },
};

/// An hour's worth.
const MAX_DEPTH_SAMPLES: isize = 360;

script! {
    /// Reads a page of the queue, or of the parked operations.
    struct ListOperations<'a> {
        is_parked: bool,
        cursor: &'a str,
    }
    reply: Page;
    lua: [include_str!("list.lua")];
}

#[derive(Deserialize)]
struct Page {
    /// "0" after the last page.
    cursor: String,
    #[serde(default)]
    operations: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    id: Field,
    due: Field,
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
    pub async fn pending(&self) -> Result<Vec<PendingOperation>> {
        // A scan may show an operation twice.
        let mut by_id = BTreeMap::new();
        for is_parked in [false, true] {
            let mut cursor = "0".to_owned();
            loop {
                let page = self
                    .redis
                    .run(&ListOperations {
                        is_parked,
                        cursor: &cursor,
                    })
                    .await?;
                for row in page.operations {
                    by_id.insert(row.id.clone(), row.to_pending(is_parked));
                }
                cursor = page.cursor;
                if cursor == "0" {
                    break;
                }
            }
        }
        Ok(by_id.into_values().collect())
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
            let queued: u64 = tx.unwatched.query(&Cmd::zcard(tx.keys.queue())).await?;
            let parked: u64 = tx.unwatched.query(&Cmd::zcard(tx.keys.parked())).await?;
            let sample = to_json(&(tx.now().await?, queued + parked));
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
    fn to_pending(&self, is_parked: bool) -> PendingOperation {
        let code = parse(self.code.as_deref()).unwrap_or(Code::Internal);
        PendingOperation {
            machine: MachineId::new(as_text(self.machine.as_deref()).unwrap_or_default()),
            workflow: as_text(self.kind.as_deref()).unwrap_or_default(),
            position: parse_json(self.position.as_deref()).unwrap_or_default(),
            accepted: parse(self.accepted.as_deref()).unwrap_or(0),
            due: parse(self.due.as_deref()).unwrap_or(0),
            worker: as_text(self.worker.as_deref()),
            is_parked,
            is_ordered_retired: self.verdict.is_some(),
            failure: as_text(self.error.as_deref()).map(|error| (code, error)),
            unreadable: as_text(self.unreadable.as_deref()),
        }
    }
}
