//! One instant's view of a machine, for deciding what may be done to a server.

use serde::Deserialize;

use super::{RECORD_LUA, record::Record};
use crate::{
    domain::{
        ids::{MachineId, OperationId},
        launches::Launches,
        lifecycle::{CallKind, WorkflowKind},
        machine::Machine,
        operation::Journal,
        server::HostKey,
    },
    store::{
        Error, Result, Store,
        fields::{Field, as_text, parse, parse_json},
        redis::script::script,
    },
};

script! {
    struct ReadSnapshot<'a> {
        machine: &'a str,
        operation: Option<&'a str>,
    }
    reply: Option<Reply>;
    lua: [RECORD_LUA, include_str!("snapshot.lua")];
}

#[derive(Deserialize)]
struct Reply {
    record: Record,
    running: Field,
    is_held: bool,
    #[serde(default)]
    paused: Vec<String>,
    operation: OperationFields,
}

#[derive(Deserialize)]
struct OperationFields {
    kind: Field,
    outcome: Field,
    journal: Field,
}

pub struct MachineSnapshot {
    pub machine: Option<Machine>,
    pub running: Option<OperationId>,
    pub is_held: bool,
    pub paused: Vec<WorkflowKind>,
    /// Whether the store has the operation that was asked about.
    pub knows_operation: bool,
    /// That operation's launches, and whether it succeeded as a Create does.
    launches: Launches,
    has_succeeded: bool,
}

impl MachineSnapshot {
    /// Whether the operation wrote down a launch with this key.
    pub fn has_launch(&self, key: &HostKey) -> bool {
        self.launches.sent.contains(key)
    }

    /// Whether it did, and then took another server or none.
    pub fn has_spare_launch(&self, key: &HostKey) -> bool {
        self.launches.is_spare(key, self.has_succeeded)
    }
}

impl Store {
    pub async fn snapshot(
        &self,
        id: &MachineId,
        operation: Option<&OperationId>,
    ) -> Result<MachineSnapshot> {
        let read = ReadSnapshot {
            machine: id.as_str(),
            operation: operation.map(OperationId::as_str),
        };
        let reply = self.redis.read_durably(&read).await?.ok_or(Error::Closed)?;
        let journal: Journal = parse_json(reply.operation.journal.as_deref()).unwrap_or_default();
        let outcome = parse(reply.operation.outcome.as_deref());
        Ok(MachineSnapshot {
            machine: reply.record.to_machine(id)?,
            running: as_text(reply.running.as_deref()).map(OperationId::new),
            is_held: reply.is_held,
            paused: reply
                .paused
                .iter()
                .filter_map(|name| name.parse().ok())
                .collect(),
            knows_operation: reply.operation.kind.is_some(),
            launches: journal.notes.read_state().unwrap_or_default(),
            has_succeeded: outcome == Some(CallKind::Create.transition().to),
        })
    }
}
