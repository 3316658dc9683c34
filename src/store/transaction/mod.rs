//! Read, decide, and commit by compare-and-set.
//!
//! A transaction remembers each read and collects its writes. `commit.lua` then repeats the reads,
//! and makes the writes only if every answer is still the same. Otherwise the transaction runs
//! again. Redis's own `WATCH` cannot serve: it needs a connection for each caller, and it sees a
//! change to any field of a key.
//!
//! A transaction does not see its own writes.

mod commit;
#[cfg(test)]
mod tests;
mod writes;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use redis::{Cmd, FromRedisValue, Value};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Error, Result, Store,
    keys::Keys,
    redis::{
        Link,
        reads::{Fields, Read},
    },
    retry::Backoff,
};
use crate::domain::{Millis, machine::Machine};

/// The jitter spreads out transactions that want the same key, as when many Configures of one
/// cluster fail together.
const AFTER_CONFLICT: Backoff = Backoff {
    first: Duration::from_millis(1),
    longest: Duration::from_millis(50),
};
const CONFLICT_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle: its clones are the same transaction.
#[derive(Clone)]
pub struct Transaction {
    pub keys: Keys,
    /// What is read here is not checked at the commit. The commit goes to the same server.
    pub unwatched: Arc<Link>,
    pending: Arc<Mutex<Pending>>,
}

#[derive(Default)]
struct Pending {
    checks: commit::Checks,
    writes: Vec<Cmd>,
    is_allowed_when_full: bool,
    must_be_durable: bool,
    permit: Option<OwnedSemaphorePermit>,
}

impl Store {
    /// Runs `body` and commits its writes, again and again until nothing has got in between.
    pub(super) async fn transact<T, F: Future<Output = Result<T>>>(
        &self,
        body: impl Fn(Transaction) -> F,
    ) -> Result<T> {
        let give_up_at = Instant::now() + CONFLICT_TIMEOUT;
        let attempt = || async {
            let tx = self.begin().await?;
            let decided = body(tx.clone()).await?;
            if self.try_commit(&tx).await? {
                Ok(decided)
            } else {
                Err(Error::Conflict)
            }
        };
        let should_retry =
            |error: &Error| matches!(error, Error::Conflict) && Instant::now() < give_up_at;
        AFTER_CONFLICT.retry(attempt, should_retry).await
    }

    pub(super) async fn begin(&self) -> Result<Transaction> {
        Ok(Transaction {
            keys: self.keys.clone(),
            unwatched: self.redis.link().await?,
            pending: Arc::default(),
        })
    }

    /// False, and nothing is written, if something that the transaction read has changed.
    pub(super) async fn try_commit(&self, tx: &Transaction) -> Result<bool> {
        let pending = std::mem::take(&mut *tx.pending());
        if !commit::run(self, &tx.unwatched, &pending).await? {
            return Ok(false);
        }
        if pending.must_be_durable {
            self.redis.await_writes(&tx.unwatched).await?;
        }
        Ok(true)
    }
}

impl Transaction {
    pub async fn read<T: FromRedisValue>(&self, command: Cmd) -> Result<T> {
        let reply = self.unwatched.query(&command).await?;
        let read = Read { command, reply };
        self.watch(&read);
        read.parse()
    }

    pub async fn fields(&self, key: String, names: &'static [&'static str]) -> Result<Fields> {
        let fields = self.unwatched.fields(key, names).await?;
        self.watch(&fields.read);
        Ok(fields)
    }

    /// Whether the machine is in the state that it was read in, and has been ever since.
    pub async fn is_unmoved(&self, machine: &Machine) -> Result<bool> {
        let record = self
            .fields(self.keys.machine(&machine.id), &["state", "since"])
            .await?;
        Ok(record.parse("state") == Some(machine.phase.state())
            && record.parse("since") == Some(machine.since))
    }

    /// Makes the commit depend on an earlier read.
    pub fn watch(&self, read: &Read) {
        self.pending().checks.add(&read.command, &read.reply);
    }

    /// Makes the commit depend on an answer that the caller knows without reading.
    pub fn require(&self, command: &Cmd, reply: &Value) {
        self.pending().checks.add(command, reply);
    }

    pub async fn now(&self) -> Result<Millis> {
        self.unwatched.now().await
    }

    pub fn write(&self, command: Cmd) {
        self.pending().writes.push(command);
    }

    /// For work that carries accepted calls to their end, which is what frees a full Redis.
    pub fn allow_when_full(&self) {
        self.pending().is_allowed_when_full = true;
    }

    /// The commit then waits until no power cut or failover could undo it.
    pub fn make_durable(&self) {
        self.pending().must_be_durable = true;
    }

    /// Keeps the permit until this try has committed, or has met a conflict.
    pub fn hold(&self, permit: Option<OwnedSemaphorePermit>) {
        self.pending().permit = permit;
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().expect("no holder of this lock panics")
    }
}
