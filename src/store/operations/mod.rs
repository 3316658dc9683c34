//! Claiming operations, and writing to them under a lease.

pub mod accept;
mod failing_clusters;

use std::time::Duration;

use redis::Cmd;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Error, LARGE_BYTES, Result, Store,
    machines::record::{self, Field, Row, from_json, lenient, parsed, text, to_json_or_empty},
    scripts,
};
use crate::domain::{
    Millis,
    call::Blob,
    code::Code,
    elapsed,
    ids::{MachineId, OperationId, Region, nonce},
    lifecycle::{DeleteApproval, State, WorkflowKind},
    machine::{Host, Machine},
    millis,
    operation::{Journal, StoredInput},
    server::Server,
};

/// The right to write to one operation. Random, so that it is never issued
/// twice, even by a replica that missed the first issue.
#[derive(Clone, Debug)]
pub struct Lease {
    pub operation: OperationId,
    token: String,
}

/// Whether a write under a lease took effect.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Yes,
    StaleLease,
}

pub struct Claims {
    pub claims: Vec<Claim>,
    /// How long until the head of the queue is due.
    pub next_due: Option<Duration>,
}

pub struct Claim {
    pub lease: Lease,
    pub machine: MachineId,
    pub claimed_at: Millis,
    pub deadline: Option<Millis>,
    /// The worker whose lease ran out, if this is a take-over.
    pub taken_from: Option<String>,
    /// An error if this process cannot read it.
    pub work: Result<Work>,
}

pub struct Work {
    pub workflow: WorkflowKind,
    pub machine: Machine,
    pub input: StoredInput,
    pub journal: Journal,
    /// As it is sealed. Only the step that needs the blob reads it.
    pub blob_bytes: usize,
    /// What the watcher has seen of the machine's server since the last claim.
    pub server_update: Option<Server>,
    pub delete_approval: Option<DeleteApproval>,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending<'a> {
    At(State),
    Failed {
        code: Code,
        last_error: &'a str,
    },
    /// The id goes, and the slot is offered under the next one.
    Retired,
}

/// What a worker has learnt since its claim.
pub struct Progress<'a> {
    pub journal: Journal,
    pub deadline: Option<Millis>,
    /// `None` leaves the machine's host as it is.
    pub host: Option<&'a Host>,
}

/// Machine, workflow, terms, journal, the last lease's worker, and sighting.
type Fields = (String, Field, Field, Field, Field, Field);

impl Store {
    pub async fn claim(&self, worker: &str, lease_time: Duration, room: usize) -> Result<Claims> {
        type Reply = (
            Millis,
            Option<Millis>,
            Vec<(String, Millis, Fields, usize, Field, Row)>,
        );
        let token = nonce();
        let args = (worker, &token, millis(lease_time), room);
        let (now, next_due, claimed) = self
            .run_then_wait(&scripts::CLAIM, args, |reply: &Reply| !reply.2.is_empty())
            .await?;

        let claims = claimed.into_iter().map(
            |(operation, deadline, mut fields, blob_bytes, delete_approval, row)| {
                let lease = Lease {
                    operation: OperationId::new(operation),
                    token: token.clone(),
                };
                let (machine, taken_from) = (MachineId::new(&fields.0), text(fields.4.take()));
                let work = read_work(fields, blob_bytes, delete_approval, row);
                Claim {
                    lease,
                    machine,
                    claimed_at: now,
                    deadline: (deadline > 0).then_some(deadline),
                    taken_from,
                    work,
                }
            },
        );
        let next_due = next_due.map(|due| elapsed(now, due));
        Ok(Claims {
            claims: claims.collect(),
            next_due,
        })
    }

    /// Waits until this process has room for a blob of that size, which is then its holder's.
    pub async fn room_for_blob(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        if bytes > LARGE_BYTES {
            self.large_blobs.clone().acquire_owned().await.ok()
        } else {
            None
        }
    }

    pub async fn blob(&self, operation: &OperationId) -> Result<Blob> {
        let sealed: Field = self
            .redis
            .query(&Cmd::hget(
                self.key(&format!("operation:{operation}")),
                "blob",
            ))
            .await?;
        self.sealer.open(
            operation,
            &sealed.ok_or_else(|| Error::Unreadable("its blob is missing".into()))?,
        )
    }

    /// Ends when the queue may have something new. Wait with a limit.
    pub async fn queue_changed(&self) {
        self.redis.woken().await;
    }

    pub async fn renew(&self, lease: &Lease, lease_time: Duration) -> Result<Written> {
        self.run(&scripts::RENEW, (lease.args(), millis(lease_time)))
            .await
            .map(written)
    }

    /// Keeps the lease. Side effects follow, so this waits for replicas.
    pub async fn save(&self, lease: &Lease, progress: Progress<'_>) -> Result<Written> {
        let args = (lease.args(), advance_args(Some(&progress)), "", "", "");
        let (link, reply) = self.commit(&scripts::ADVANCE, args).await?;
        self.redis.await_writes(&link).await?;
        Ok(written(reply))
    }

    /// Gives the lease back. The operation is due again after `pause`, or
    /// sooner if the watcher of the region given has news of its server.
    pub async fn release(
        &self,
        lease: &Lease,
        progress: Progress<'_>,
        pause: Duration,
        watch: Option<&Region>,
    ) -> Result<Written> {
        let args = (
            lease.args(),
            advance_args(Some(&progress)),
            millis(pause),
            watch.map_or("", Region::as_str),
            "",
        );
        Ok(written(self.commit(&scripts::ADVANCE, args).await?.1))
    }

    /// Gives back the lease of an operation that this process cannot run, and says why.
    pub async fn hand_back(&self, lease: &Lease, pause: Duration, why: &str) -> Result<Written> {
        let args = (lease.args(), advance_args(None), millis(pause), "", why);
        Ok(written(self.commit(&scripts::ADVANCE, args).await?.1))
    }

    pub async fn finish(
        &self,
        lease: &Lease,
        progress: Option<Progress<'_>>,
        ending: Ending<'_>,
    ) -> Result<Written> {
        let (journal, _, _, host) = advance_args(progress.as_ref());
        let ending: [&str; 3] = match ending {
            Ending::At(state) => [state.into(), "", ""],
            Ending::Failed { code, last_error } => [State::Failed.into(), last_error, code.into()],
            Ending::Retired => ["RETIRED", "", ""],
        };
        Ok(written(
            self.commit(
                &scripts::FINISH,
                (lease.args(), journal, host, ending.to_vec()),
            )
            .await?
            .1,
        ))
    }
}

fn read_work(fields: Fields, blob_bytes: usize, delete_approval: Field, row: Row) -> Result<Work> {
    let (id, workflow, input, journal, _, server_update) = fields;
    let unknown = || Error::Unreadable("its workflow is not one that this version knows".into());
    Ok(Work {
        workflow: parsed(workflow).ok_or_else(unknown)?,
        machine: record::existing(&MachineId::new(id), row)?,
        input: from_json("terms", &input.unwrap_or_default())?,
        journal: journal
            .map(|json| from_json("journal", &json))
            .transpose()?
            .unwrap_or_default(),
        blob_bytes,
        server_update: lenient(server_update.as_deref()),
        delete_approval: parsed(delete_approval),
    })
}

impl Lease {
    pub(super) fn args(&self) -> (&str, &str) {
        (self.operation.as_str(), &self.token)
    }
}

fn advance_args(progress: Option<&Progress<'_>>) -> (String, String, Millis, String) {
    (
        to_json_or_empty(progress.map(|progress| &progress.journal)),
        to_json_or_empty(progress.map(|progress| &progress.journal.position)),
        progress.and_then(|progress| progress.deadline).unwrap_or(0),
        to_json_or_empty(progress.and_then(|progress| progress.host)),
    )
}

fn written(reply: bool) -> Written {
    if reply {
        Written::Yes
    } else {
        Written::StaleLease
    }
}
