//! The writes that are more than one Redis command, because they keep an index or a limit.
//!
//! Each runs the function of the same name in `writes.lua`. They decide nothing.

use redis::{Cmd, ToRedisArgs, cmd};

use super::Transaction;
use crate::{
    domain::{
        Millis,
        cost::meter::Meter,
        ids::{MachineId, OperationId},
        lifecycle::{State, WorkflowKind},
        operation::StoredInput,
    },
    store::{cost::meters, fields::to_json},
};

impl Transaction {
    fn named_write(&self, name: &str, arguments: impl ToRedisArgs) {
        let mut write = cmd(name);
        write.arg(arguments);
        self.write(write);
    }

    /// Gives the machine a new revision, so that front ends and shards see its change.
    pub fn bump_revision(&self, machine: &MachineId) {
        self.named_write("bump_revision", machine.as_str());
    }

    pub fn set_state(&self, machine: &MachineId, state: State) {
        self.named_write("set_state", (machine.as_str(), state.to_string()));
    }

    /// `None` removes the host.
    pub fn set_host(&self, machine: &MachineId, host_json: Option<&str>) {
        self.named_write("set_host", (machine.as_str(), host_json));
    }

    pub fn set_spec(&self, machine: &MachineId, spec_json: &[u8]) {
        self.named_write("set_spec", (machine.as_str(), spec_json));
    }

    /// A meter that has stopped starts again only for a new launch.
    pub fn set_meter(&self, id: &str, meter: &Meter) {
        self.named_write("set_meter", (id, meters::encode(meter)));
    }

    /// Stops the meter at that time, or now if that is earlier.
    pub fn remove_meter(&self, id: &str, at: Millis) {
        self.named_write("remove_meter", (id, at));
    }

    /// None of the machines may have a record yet.
    pub fn add_free_slots(&self, machines: &[&MachineId], spec_json: &[u8], are_withdrawn: bool) {
        if !machines.is_empty() {
            let ids: Vec<_> = machines.iter().map(|id| id.as_str()).collect();
            self.named_write("add_free_slots", (spec_json, are_withdrawn, ids));
        }
    }

    /// Ends an id for good. Its record is kept a while, for operators to read.
    pub fn retire(&self, machine: &MachineId) {
        self.named_write("retire", machine.as_str());
    }

    /// Queues the operation, and moves its machine to `state`.
    pub fn begin_operation(
        &self,
        operation: &OperationId,
        workflow: WorkflowKind,
        input: &StoredInput,
        machine: &MachineId,
        state: State,
    ) {
        let arguments = (
            operation.as_str(),
            workflow.to_string(),
            to_json(input),
            machine.as_str(),
            state.to_string(),
        );
        self.named_write("begin_operation", arguments);
    }

    /// `outcome` is what `describe` shows.
    pub fn end_operation(&self, operation: &OperationId, machine: &MachineId, outcome: &str) {
        self.named_write(
            "end_operation",
            (operation.as_str(), machine.as_str(), outcome),
        );
    }

    /// Puts the operation in the queue, due now.
    pub fn enqueue(&self, operation: &OperationId) {
        self.named_write("enqueue", operation.as_str());
    }

    /// Cuts the operation's wait short, if it is waiting.
    pub fn wake(&self, operation: &OperationId) {
        self.named_write("wake", operation.as_str());
    }

    /// Moves the operation back to the queue, if it is parked.
    pub fn unpark(&self, operation: &OperationId) {
        self.named_write("unpark", operation.as_str());
    }

    /// Begins to queue all parked operations that no hold or pause keeps. Claims do the rest.
    pub fn unpark_all(&self) {
        self.write(cmd("unpark_all"));
    }

    /// Appends to a list, and drops its oldest entries past `limit`.
    pub fn append(&self, key: &str, entry: &str, limit: isize) {
        self.write(Cmd::rpush(key, entry));
        self.write(Cmd::ltrim(key, -limit, -1));
    }
}
