//! Waits for the disk of a Redis that syncs its log late. Redis reports the sync to `WAITAOF`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use redis::aio::MultiplexedConnection;

use super::{Link, Redis, rounds::SharedRounds};
use crate::store::{Error, Result};

/// Redis syncs once a second.
const SYNC_TIMEOUT_MS: u64 = 3000;
/// This script goes into Redis's log, leaves no key, and returns the store's revision. The first
/// DEL lets the script run on a full Redis.
const WRITE_NOTHING: &str = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '') \
    redis.call('DEL', KEYS[1]) return redis.call('HGET', KEYS[2], 'revision')";
/// WAITAOF waits for the primary's own disk, and for no replica's.
const LOCAL_SYNCS: u32 = 1;
const REPLICA_SYNCS: u32 = 0;

pub struct Disk {
    pub syncs_late: AtomicBool,
    rounds: SharedRounds<MultiplexedConnection>,
    /// The newest revision that is on disk, or zero until the first sync.
    synced_revision: AtomicU64,
}

impl Disk {
    pub fn new(connection: MultiplexedConnection) -> Self {
        Self {
            syncs_late: AtomicBool::new(false),
            rounds: SharedRounds::new(connection),
            synced_revision: AtomicU64::new(0),
        }
    }
}

impl Link {
    pub(super) fn late_disk(&self) -> Option<&Disk> {
        self.disk
            .as_ref()
            .filter(|disk| disk.syncs_late.load(Ordering::Relaxed))
    }
}

impl Redis {
    /// Waits until neither a power cut nor a failover could undo what the primary has done so far.
    pub(in crate::store) async fn await_writes(&self, link: &Link) -> Result<()> {
        if let Some(disk) = link.late_disk() {
            self.await_sync(link, disk).await?;
        }
        self.await_replicas(link).await
    }

    /// The same wait, for a caller that has only read machines' records. If no record has changed
    /// since the last sync, the caller needs no new sync.
    pub(in crate::store) async fn await_records(&self, link: &Link) -> Result<()> {
        if let Some(disk) = link.late_disk() {
            let mut read = redis::cmd("HGET");
            read.arg(format!("{}meta", self.prefix)).arg("revision");
            let revision: Option<u64> =
                link.check_reply(read.query_async(&mut link.connection()).await)?;
            if revision != Some(disk.synced_revision.load(Ordering::SeqCst)) {
                self.await_sync(link, disk).await?;
            }
        }
        self.await_replicas(link).await
    }

    pub(super) async fn await_sync(&self, link: &Link, disk: &Disk) -> Result<()> {
        let sync = async |connection: &mut MultiplexedConnection| {
            let revision = self.write_and_wait(link, connection).await?;
            disk.synced_revision.store(revision, Ordering::SeqCst);
            Ok(())
        };
        disk.rounds.next_round(sync).await
    }

    /// WAITAOF covers this connection's last write, and so every earlier write. Returns the
    /// revision that is on disk.
    async fn write_and_wait(
        &self,
        link: &Link,
        connection: &mut MultiplexedConnection,
    ) -> Result<u64> {
        let keys = ["barrier", "meta"].map(|name| format!("{}{name}", self.prefix));
        let mut wait = redis::pipe();
        wait.cmd("EVAL")
            .arg(WRITE_NOTHING)
            .arg(keys.len())
            .arg(&keys);
        wait.cmd("WAITAOF")
            .arg(LOCAL_SYNCS)
            .arg(REPLICA_SYNCS)
            .arg(SYNC_TIMEOUT_MS);
        let (revision, (is_synced, _)): (Option<u64>, (bool, usize)) =
            link.check_reply(wait.query_async(connection).await)?;
        if !is_synced {
            return Err(Error::Unsafe(
                "Redis has not synced the write to its disk".into(),
            ));
        }
        Ok(revision.unwrap_or(0))
    }
}
