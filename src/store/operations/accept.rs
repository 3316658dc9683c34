//! Accepting a shard's call.

use crate::{
    domain::{
        call::{Call, Request, Token},
        ids::OperationId,
        lifecycle::State,
        machine::Machine,
        operation::StoredInput,
    },
    store::{
        Error, LARGE_BYTES, Result, Store,
        machines::record::{self, Row, to_json},
        scripts,
    },
};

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
}

impl Store {
    /// Repeating this with the same `operation` gives the first try's answer.
    pub async fn accept(
        &self,
        call: &Call,
        operation: &OperationId,
        mut input: StoredInput,
    ) -> Result<CallOutcome> {
        let _turn = if call.request.size() > LARGE_BYTES {
            self.large_calls.acquire().await.ok()
        } else {
            None
        };
        let kind = call.request.kind();
        let moves = kind.transition();
        let (mut bound_to, mut sealed) = (String::new(), Vec::new());
        match &call.request {
            Request::Configure { binding, blob } => {
                bound_to = to_json(binding);
                sealed = self.sealer.seal(operation, blob);
            }
            Request::Drain { grace_seconds } => input.grace_seconds = *grace_seconds,
            Request::Create | Request::Delete => {}
        }
        let args = (
            call.machine.as_str(),
            [
                kind.into(),
                moves.from.into(),
                moves.running.into(),
                moves.to.into(),
                operation.as_str(),
            ]
            .to_vec(),
            call.token.as_ref().map_or("", |token| &token.shard),
            call.token.as_ref().map(encode).unwrap_or_default(),
            to_json(&input),
            bound_to,
            sealed,
        );
        let (delete_approval, detail, row): (String, Option<String>, Option<Row>) =
            self.run_durably(&scripts::ACCEPT, args).await?;

        let machine = || record::existing(&call.machine, row.unwrap_or_default());
        match (delete_approval.as_str(), detail) {
            ("accepted", Some(operation)) => Ok(CallOutcome::Accepted(
                OperationId::new(operation),
                machine()?.into(),
            )),
            ("fenced", Some(mark)) => {
                let (epoch, sequence) = decode(&mark);
                Ok(CallOutcome::Fenced { epoch, sequence })
            }
            ("full", _) => Err(Error::Full),
            ("unknown", _) => Ok(CallOutcome::UnknownMachine),
            ("refused", _) => Ok(CallOutcome::OutOfPosition(machine()?.phase.state())),
            _ => Err(Error::Closed),
        }
    }
}

/// Flipping the sign bit makes unsigned order agree with signed order.
const SIGN: u64 = 1 << 63;

pub fn encode(token: &Token) -> String {
    let [epoch, sequence] = [token.epoch, token.sequence].map(|part| part.cast_unsigned() ^ SIGN);
    format!("{epoch:016x}{sequence:016x}")
}

pub fn decode(mark: &str) -> (i64, i64) {
    let part = |digits| {
        let unsigned = mark
            .get(digits)
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        (unsigned.unwrap_or(SIGN) ^ SIGN).cast_signed()
    };
    (part(0..16), part(16..32))
}
