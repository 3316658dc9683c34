//! What an operator reads. A part that cannot be read is left out, and spoils nothing else.

use std::collections::BTreeMap;

use redis::Cmd;

use super::record::{self, Field, Row, lenient, parsed, text};
use crate::{
    domain::{
        Millis,
        call::Token,
        code::Code,
        ids::{MachineId, OperationId},
        machine::Machine,
        operation::{Delay, Journal, Position},
    },
    store::{Result, Store, audit::Entry, operations::accept, scripts},
};

/// An operation that has not ended.
pub struct Pending {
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
    /// Why the last worker to claim it could not run it.
    pub unreadable: Option<String>,
}

pub struct MachineDetails {
    pub now: Millis,
    pub id: MachineId,
    pub is_retired: bool,
    pub machine: Result<Machine>,
    /// Of its `last_error`, if it has one.
    pub code: Code,
    pub hold: Option<Entry>,
    pub marks: Vec<Token>,
    /// Oldest first.
    pub operations: Vec<Operation>,
}

pub struct Operation {
    pub id: OperationId,
    pub workflow: String,
    pub accepted: Millis,
    pub deadline: Option<Millis>,
    pub due: Option<Millis>,
    pub ended: Option<Millis>,
    pub outcome: Option<String>,
    pub error: Option<String>,
    pub worker: Option<String>,
    pub journal: Journal,
    pub unreadable: Option<String>,
}

impl Store {
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        // A scan may show an operation twice.
        let mut pending = BTreeMap::new();
        for which in ["queue", "parked"] {
            let mut cursor = 0_u64;
            loop {
                let (next, rows): (u64, Vec<u8>) =
                    self.run(&scripts::OPERATIONS, (which, cursor)).await?;
                for [
                    operation,
                    due,
                    machine,
                    workflow,
                    position,
                    worker,
                    accepted,
                    error,
                    code,
                    unreadable,
                ] in record::rows::<[String; 10]>(&rows)?
                {
                    let line = Pending {
                        machine: MachineId::new(machine),
                        workflow,
                        position: lenient(Some(position.as_bytes())).unwrap_or_default(),
                        accepted: accepted.parse().unwrap_or(0),
                        due: due.parse().unwrap_or(0),
                        worker: given(worker),
                        is_parked: which == "parked",
                        failure: given(error)
                            .map(|error| (code.parse().unwrap_or(Code::Internal), error)),
                        unreadable: given(unreadable),
                    };
                    pending.insert(operation, line);
                }
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(pending.into_values().collect())
    }

    /// Finds a machine by its id, a retired id, its server's id or its address.
    pub async fn machine_details(&self, name: &str) -> Result<Option<MachineDetails>> {
        type Reply = (
            Millis,
            String,
            bool,
            Row,
            Field,
            Field,
            Vec<(String, String)>,
            Vec<(String, Field, [Field; 11])>,
        );
        let reply: Option<Reply> = self.run(&scripts::DESCRIBE, name).await?;
        let Some((now, id, is_retired, row, code, hold, marks, operations)) = reply else {
            return Ok(None);
        };
        let id = MachineId::new(id);
        let marks = marks.into_iter().map(|(shard, mark)| {
            let (epoch, sequence) = accept::decode(&mark);
            Token {
                shard,
                epoch,
                sequence,
            }
        });
        let operations = operations.into_iter().rev().map(|(id, due, fields)| {
            let [
                _,
                workflow,
                accepted,
                deadline,
                ended,
                outcome,
                error,
                worker,
                journal,
                unworked,
                unreadable,
            ] = fields;
            let mut journal: Journal = lenient(journal.as_deref()).unwrap_or_default();
            journal
                .notes
                .extensions
                .extend(parsed(unworked).map(|time| (Delay::QueuedOrPaused.to_string(), time)));
            Operation {
                id: OperationId::new(id),
                workflow: text(workflow).unwrap_or_default(),
                accepted: parsed(accepted).unwrap_or(0),
                deadline: parsed(deadline).filter(|deadline| *deadline > 0),
                due: parsed(due),
                ended: parsed(ended),
                outcome: text(outcome),
                error: text(error),
                worker: text(worker),
                journal,
                unreadable: text(unreadable),
            }
        });
        Ok(Some(MachineDetails {
            now,
            is_retired,
            machine: record::existing(&id, row),
            id,
            code: parsed(code).unwrap_or(Code::Internal),
            hold: lenient(hold.as_deref()),
            marks: marks.collect(),
            operations: operations.collect(),
        }))
    }

    /// The living machine that has this id, server or address.
    pub async fn id_of(&self, name: &str) -> Result<Option<MachineId>> {
        if self
            .redis
            .query(&Cmd::exists(self.key(&format!("machine:{name}"))))
            .await?
        {
            return Ok(Some(MachineId::new(name)));
        }
        Ok(self
            .redis
            .query::<Option<String>>(&Cmd::hget(self.key("aliases"), name))
            .await?
            .map(MachineId::new))
    }

    pub async fn sample_depth(&self) -> Result<()> {
        self.run(&scripts::SAMPLE, None::<u8>).await
    }

    /// How many operations were pending, at each time that the leader looked.
    pub async fn depths(&self) -> Result<Vec<(Millis, u64)>> {
        let samples: Vec<Vec<u8>> = self
            .redis
            .query(&Cmd::lrange(self.key("depths"), 0, -1))
            .await?;
        Ok(samples
            .iter()
            .filter_map(|json| lenient(Some(json)))
            .collect())
    }
}
