//! Leasing out the operations that are due.

use std::time::Duration;

use redis::Cmd;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

use super::{Lease, PARKING_LUA, QUEUE_LUA};
use crate::{
    domain::{
        Millis,
        call::Blob,
        elapsed,
        ids::{MachineId, OperationId, nonce},
        lifecycle::{DeleteApproval, WorkflowKind},
        machine::Machine,
        millis,
        operation::{Journal, StoredInput},
        server::Server,
    },
    store::{
        Error, LARGE_BYTES, Result, Store,
        fields::{Field, as_text, from_json, parse, parse_json},
        machines::{RECORD_LUA, record::Record},
        redis::script::script,
    },
};

script! {
    struct ClaimDue<'a> {
        worker: &'a str,
        lease: &'a str,
        lease_ms: u64,
        limit: usize,
    }
    reply: Reply;
    lua: [RECORD_LUA, QUEUE_LUA, PARKING_LUA, include_str!("claim.lua")];
}

#[derive(Deserialize)]
struct Reply {
    now: Millis,
    next_due: Option<Millis>,
    #[serde(default)]
    claimed: Vec<Claimed>,
}

#[derive(Deserialize)]
struct Claimed {
    operation: OperationId,
    machine: MachineId,
    deadline: Millis,
    workflow: Field,
    input: Field,
    journal: Field,
    last_worker: Field,
    server_update: Field,
    blob_bytes: usize,
    delete_approval: Field,
    record: Record,
}

pub struct Claims {
    pub claims: Vec<Claim>,
    /// How long until the head of the queue is due.
    pub next_due: Option<Duration>,
}

pub struct Claim {
    pub lease: Lease,
    pub claimed_at: Millis,
    pub deadline: Option<Millis>,
    /// The worker whose lease ran out, if this is a takeover.
    pub taken_from: Option<String>,
    /// An error if this process cannot read it.
    pub operation: Result<ClaimedOperation>,
}

pub struct ClaimedOperation {
    pub workflow: WorkflowKind,
    pub machine: Machine,
    pub input: StoredInput,
    pub journal: Journal,
    /// The size of the sealed blob. Only the step that needs the blob reads it.
    pub blob_bytes: usize,
    /// What the watcher has seen of the machine's server since the last claim.
    pub server_update: Option<Server>,
    pub delete_approval: Option<DeleteApproval>,
}

impl Store {
    /// Claims up to `limit` operations.
    pub async fn claim(&self, worker: &str, lease_time: Duration, limit: usize) -> Result<Claims> {
        let token = nonce();
        let claim_due = ClaimDue {
            worker,
            lease: &token,
            lease_ms: millis(lease_time),
            limit,
        };
        let link = self.redis.link().await?;
        let reply = self.redis.run_on(&link, &claim_due).await?;
        if !reply.claimed.is_empty() {
            self.redis.await_writes(&link).await?;
        }
        let claims = reply.claimed.into_iter().map(|claimed| Claim {
            claimed_at: reply.now,
            deadline: (claimed.deadline > 0).then_some(claimed.deadline),
            taken_from: as_text(claimed.last_worker.as_deref()),
            operation: claimed.read(),
            lease: Lease {
                operation: claimed.operation,
                machine: claimed.machine,
                token: token.clone(),
            },
        });
        Ok(Claims {
            claims: claims.collect(),
            next_due: reply.next_due.map(|due| elapsed(reply.now, due)),
        })
    }

    /// Ends when the queue may have something new. A wake-up can be missed, so wait with a limit.
    pub async fn queue_changed(&self) {
        self.redis.wait_for_wake_up().await;
    }

    /// Waits until this process has memory to spare for a blob of that size.
    pub async fn reserve_blob_memory(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        if bytes <= LARGE_BYTES {
            return None;
        }
        self.large_blobs.clone().acquire_owned().await.ok()
    }

    pub async fn blob(&self, operation: &OperationId) -> Result<Blob> {
        let sealed: Field = self
            .redis
            .query(&Cmd::hget(self.keys.operation(operation), "blob"))
            .await?;
        let sealed = sealed.ok_or_else(|| Error::Unreadable("its blob is missing".into()))?;
        self.sealer.open(operation, &sealed)
    }
}

impl Claimed {
    fn read(&self) -> Result<ClaimedOperation> {
        let unknown =
            || Error::Unreadable("its workflow is not one that this version knows".into());
        Ok(ClaimedOperation {
            workflow: parse(self.workflow.as_deref()).ok_or_else(unknown)?,
            machine: self.record.to_existing_machine(&self.machine)?,
            input: from_json("terms", self.input.as_deref().unwrap_or_default())?,
            journal: match &self.journal {
                Some(json) => from_json("journal", json)?,
                None => Journal::default(),
            },
            blob_bytes: self.blob_bytes,
            server_update: parse_json(self.server_update.as_deref()),
            delete_approval: parse(self.delete_approval.as_deref()),
        })
    }
}
