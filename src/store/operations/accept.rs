//! Accepting a shard's call.

use serde::Deserialize;

use super::QUEUE_LUA;
use crate::{
    domain::{
        call::{Call, Request, Token},
        ids::{ClusterId, OperationId, ShardId},
        lifecycle::State,
        machine::Machine,
        operation::StoredInput,
        shards::{Share, UnansweredConfigure},
    },
    store::{
        Error, FULL_PERCENT, LARGE_BYTES, Result, Store,
        fields::to_json,
        machines::{MARKS_LUA, RECORD_LUA, RECORD_WRITES_LUA, marks, record::Record},
        redis::script::script,
    },
};

script! {
    /// Fences, records and queues one call.
    struct Accept<'a> {
        machine: &'a str,
        kind: &'a str,
        /// The call's row of the transition table.
        from_state: &'a str,
        running_state: &'a str,
        to_state: &'a str,
        operation: &'a str,
        input: &'a str,
        shard: &'a str,
        /// The caller's name, if it has one. It may then move only its own machines.
        caller: Option<&'a str>,
        is_first_shard: bool,
        /// The token's shard, unless a person makes the call.
        mover: Option<&'a str>,
        /// Absent for the one token that skips the fence.
        token: Option<&'a str>,
        /// Only a Configure has these two.
        binding: Option<&'a str>,
        sealed_blob: &'a [u8],
        /// Only a shard's Configure has this.
        unanswered: Option<&'a str>,
        full_percent: u64,
    }
    reply: Reply;
    lua: [RECORD_LUA, RECORD_WRITES_LUA, MARKS_LUA, QUEUE_LUA, include_str!("accept.lua")];
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    /// The record is left without the binding that the call brought.
    Begun {
        record: Record,
    },
    Repeated {
        operation: OperationId,
        record: Record,
    },
    Fenced {
        mark: String,
    },
    OutOfPosition {
        record: Record,
    },
    AnotherShards {
        owner: Option<ShardId>,
    },
    UnknownMachine,
    Full,
    Closed,
}

#[derive(Debug)]
pub enum CallOutcome {
    /// New work, or a repeat of this operation.
    Accepted(OperationId, Box<Machine>),
    /// The token was not past this mark.
    Fenced {
        epoch: i64,
        sequence: i64,
    },
    UnknownMachine,
    /// The machine is in this state, which the call cannot start from.
    OutOfPosition(State),
    /// The call is a Configure, and the machine is joining or has joined this other cluster.
    InAnotherCluster(ClusterId),
    /// The machine belongs to this shard, or with `None` to the first shard.
    AnotherShards(Option<ShardId>),
}

impl Store {
    /// Repeating this with the same `operation` gives the first try's answer.
    pub async fn accept(
        &self,
        call: &Call,
        share: Option<&Share>,
        operation: &OperationId,
        mut input: StoredInput,
    ) -> Result<CallOutcome> {
        let is_large = call.request.size() > LARGE_BYTES;
        let _turn = if is_large {
            self.large_calls.acquire().await.ok()
        } else {
            None
        };

        let mut binding_json = None;
        let mut sealed_blob = Vec::new();
        match &call.request {
            Request::Configure { binding, blob } => {
                binding_json = Some(to_json(binding));
                sealed_blob = self.sealer.seal(operation, blob);
            }
            Request::Drain { grace_seconds } => input.grace_seconds = *grace_seconds,
            Request::Create | Request::Delete => {}
        }
        let kind = call.request.kind();
        let transition = kind.transition();
        let shard = call.token.as_ref().map_or("", |token| &token.shard);
        let token = call.token.as_ref().map(marks::encode);
        let unanswered = UnansweredConfigure::of(call).map(|entry| to_json(&entry));
        let accept = Accept {
            machine: call.machine.as_str(),
            kind: kind.into(),
            from_state: transition.from.into(),
            running_state: transition.running.into(),
            to_state: transition.to.into(),
            operation: operation.as_str(),
            input: &to_json(&input),
            shard,
            caller: share.map(|share| share.shard.as_str()),
            is_first_shard: share.is_some_and(|share| share.is_first),
            mover: call.mover(),
            token: token.as_deref(),
            binding: binding_json.as_deref(),
            sealed_blob: &sealed_blob,
            unanswered: unanswered.as_deref(),
            full_percent: FULL_PERCENT,
        };

        match self.redis.run_durably(&accept).await? {
            Reply::Begun { mut record } => {
                record.binding = binding_json.map(Into::into).or(record.binding);
                let machine = record.to_existing_machine(&call.machine)?;
                Ok(CallOutcome::Accepted(operation.clone(), machine.into()))
            }
            Reply::Repeated {
                operation: repeated,
                record,
            } => {
                let machine = record.to_existing_machine(&call.machine)?;
                match call.request.other_cluster(&machine.phase) {
                    Some(cluster) if repeated != *operation => {
                        Ok(CallOutcome::InAnotherCluster(cluster.clone()))
                    }
                    _ => Ok(CallOutcome::Accepted(repeated, machine.into())),
                }
            }
            Reply::AnotherShards { owner } => Ok(CallOutcome::AnotherShards(owner)),
            Reply::Fenced { mark } => {
                let Token {
                    epoch, sequence, ..
                } = marks::decode(shard, &mark);
                Ok(CallOutcome::Fenced { epoch, sequence })
            }
            Reply::OutOfPosition { record } => {
                let machine = record.to_existing_machine(&call.machine)?;
                Ok(CallOutcome::OutOfPosition(machine.phase.state()))
            }
            Reply::UnknownMachine => Ok(CallOutcome::UnknownMachine),
            Reply::Full => Err(Error::Full),
            Reply::Closed => Err(Error::Closed),
        }
    }
}
