//! Saving an operation's progress, and giving its lease back.

use std::time::Duration;

use super::{Checkpoint, Lease, QUEUE_LUA, Written};
use crate::{
    domain::{ids::Region, millis},
    store::{
        Result, Store,
        cost::{METERS_LUA, meters},
        fields::to_json,
        machines::{RECORD_LUA, RECORD_WRITES_LUA},
        redis::script::script,
    },
};

script! {
    /// A part that is absent stays as it is.
    struct Save<'a> {
        operation: &'a str,
        lease: &'a str,
        journal: Option<&'a str>,
        position: Option<&'a str>,
        deadline: u64,
        host: Option<&'a str>, meter: Option<&'a str>,
        /// With this, the lease is given back and the operation is due again that much later.
        pause_ms: Option<u64>,
        watched_region: Option<&'a str>,
        unreadable: Option<&'a str>,
    }
    reply: Written;
    lua: [RECORD_LUA, RECORD_WRITES_LUA, QUEUE_LUA, METERS_LUA, include_str!("save.lua")];
}

/// When an operation whose lease is given back runs again.
#[derive(Clone, Copy, Default)]
pub struct Requeue<'a> {
    pub pause: Duration,
    /// Sooner, if this region's watcher sees the machine's server change.
    pub watched_region: Option<&'a Region>,
    /// Why this process could not run the operation at all.
    pub unreadable: Option<&'a str>,
}

impl Store {
    /// Keeps the lease. Side effects follow a save, so this waits until the save is durable.
    pub async fn save(&self, lease: &Lease, checkpoint: &Checkpoint) -> Result<Written> {
        self.run_save(lease, Some(checkpoint), None).await
    }

    /// Saves the checkpoint, if there is one, and gives the lease back.
    pub async fn requeue(
        &self,
        lease: &Lease,
        checkpoint: Option<&Checkpoint>,
        requeue: Requeue<'_>,
    ) -> Result<Written> {
        self.run_save(lease, checkpoint, Some(requeue)).await
    }

    async fn run_save(
        &self,
        lease: &Lease,
        checkpoint: Option<&Checkpoint>,
        requeue: Option<Requeue<'_>>,
    ) -> Result<Written> {
        let journal = checkpoint.map(|checkpoint| to_json(&checkpoint.journal));
        let position = checkpoint.map(|checkpoint| to_json(&checkpoint.journal.position));
        let host = checkpoint
            .and_then(|checkpoint| checkpoint.host.as_ref())
            .map(to_json);
        let meter = checkpoint
            .and_then(|checkpoint| checkpoint.meter.as_ref())
            .map(meters::encode);
        let save = Save {
            operation: lease.operation.as_str(),
            lease: &lease.token,
            journal: journal.as_deref(),
            position: position.as_deref(),
            deadline: checkpoint
                .and_then(|checkpoint| checkpoint.deadline)
                .unwrap_or(0),
            host: host.as_deref(),
            meter: meter.as_deref(),
            pause_ms: requeue.map(|requeue| millis(requeue.pause)),
            watched_region: requeue
                .and_then(|requeue| requeue.watched_region)
                .map(Region::as_str),
            unreadable: requeue.and_then(|requeue| requeue.unreadable),
        };

        let turn = self.commits.acquire().await;
        let link = self.redis.link().await?;
        let written = self.redis.run_on(&link, &save).await?;
        drop(turn);
        if requeue.is_none() {
            self.redis.await_writes(&link).await?;
        }
        Ok(written)
    }
}
