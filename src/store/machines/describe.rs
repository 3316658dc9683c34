//! All that is known of one machine. A part that cannot be read is left out, and spoils no other.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;

use super::{MARKS_LUA, RECORD_LUA, marks, record::Record};
use crate::{
    domain::{
        Millis,
        call::Token,
        code::Code,
        ids::{MachineId, OperationId},
        lifecycle::State,
        machine::Machine,
        operation::{Delay, Journal},
    },
    store::{
        Result, Store,
        audit::AuditEntry,
        fields::{Field, as_text, parse, parse_json},
        redis::script::script,
    },
};

script! {
    struct Describe<'a> {
        /// A machine's id, a retired id, a server's id or an address.
        name: &'a str,
    }
    reply: Option<Reply>;
    lua: [RECORD_LUA, MARKS_LUA, include_str!("describe.lua")];
}

#[derive(Deserialize)]
struct Reply {
    now: Millis,
    id: MachineId,
    is_retired: bool,
    record: Record,
    code: Field,
    is_ordered_retired: bool,
    hold: Field,
    marks: BTreeMap<String, Bytes>,
    /// Newest first.
    #[serde(default)]
    operations: Vec<OperationFields>,
}

#[derive(Deserialize)]
struct OperationFields {
    id: Field,
    kind: Field,
    accepted: Field,
    deadline: Field,
    due: Field,
    ended: Field,
    outcome: Field,
    error: Field,
    worker: Field,
    journal: Field,
    unworked: Field,
    unreadable: Field,
}

pub struct MachineDetails {
    pub now: Millis,
    pub id: MachineId,
    pub is_retired: bool,
    pub machine: Result<Machine>,
    /// Of its `last_error`, if it has one.
    pub code: Code,
    /// An order to retire it is in force.
    pub is_ordered_retired: bool,
    pub hold: Option<AuditEntry>,
    pub marks: Vec<Token>,
    /// Oldest first.
    pub operations: Vec<OperationDetails>,
}

impl MachineDetails {
    /// A record still names its server after a clean-up has deleted that server.
    pub fn has_server(&self) -> bool {
        let names_server = self
            .machine
            .as_ref()
            .is_ok_and(|machine| machine.phase.host().is_some());
        let is_gone = self
            .running_operation()
            .is_some_and(|operation| operation.journal.position.has_no_server());
        names_server && !is_gone && !self.is_retired
    }

    pub fn running_operation(&self) -> Option<&OperationDetails> {
        self.operations
            .last()
            .filter(|operation| operation.ended.is_none())
    }
}

pub struct OperationDetails {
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
    /// Finds a machine by its id, a retired id, its server's id or its address.
    pub async fn machine_details(&self, name: &str) -> Result<Option<MachineDetails>> {
        let Some(mut reply) = self.redis.run(&Describe { name }).await? else {
            return Ok(None);
        };
        // An id that was retired from DRAINING or DELETING has lost the server which that state needs.
        if reply.is_retired && parse(reply.record.state.as_deref()) != Some(State::Failed) {
            reply.record.state = Some(State::Speculative.to_string().into());
        }
        let marks = reply
            .marks
            .iter()
            .map(|(shard, mark)| marks::decode(shard, &String::from_utf8_lossy(mark)));
        Ok(Some(MachineDetails {
            now: reply.now,
            is_retired: reply.is_retired,
            is_ordered_retired: reply.is_ordered_retired && !reply.is_retired,
            machine: reply.record.to_existing_machine(&reply.id),
            code: parse(reply.code.as_deref()).unwrap_or(Code::Internal),
            hold: parse_json(reply.hold.as_deref()),
            marks: marks.collect(),
            operations: reply
                .operations
                .iter()
                .rev()
                .map(OperationFields::to_details)
                .collect(),
            id: reply.id,
        }))
    }
}

impl OperationFields {
    fn to_details(&self) -> OperationDetails {
        let mut journal: Journal = parse_json(self.journal.as_deref()).unwrap_or_default();
        // The claim counts this delay, and no worker does.
        if let Some(unworked) = parse(self.unworked.as_deref()) {
            journal
                .notes
                .extensions
                .insert(Delay::QueuedOrPaused.to_string(), unworked);
        }
        OperationDetails {
            id: OperationId::new(as_text(self.id.as_deref()).unwrap_or_default()),
            workflow: as_text(self.kind.as_deref()).unwrap_or_default(),
            accepted: parse(self.accepted.as_deref()).unwrap_or(0),
            deadline: parse(self.deadline.as_deref()).filter(|deadline| *deadline > 0),
            due: parse(self.due.as_deref()),
            ended: parse(self.ended.as_deref()),
            outcome: as_text(self.outcome.as_deref()),
            error: as_text(self.error.as_deref()),
            worker: as_text(self.worker.as_deref()),
            journal,
            unreadable: as_text(self.unreadable.as_deref()),
        }
    }
}
