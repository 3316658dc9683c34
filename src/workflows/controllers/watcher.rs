//! One `changes-since` poll for each region, which wakes every operation that waits on a server there.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use tokio::{sync::Notify, time::Instant};

use super::supervisor::Controller;
use crate::{
    activities::{Filter, Outcome},
    domain::{
        Millis,
        ids::{Region, ServerId},
        millis,
        server::Status,
        timing::ScaledDuration,
    },
    workflows::worker_context::WorkerContext,
};

/// Nova stamps a change before it commits it, and only to the second.
const OVERLAP_MS: Millis = 5000;
/// What changed while no leader was polling must still wake those who wait for it.
const FIRST_LOOK_BACK_MS: Millis = 600_000;
/// While no operation waits on a server in the region.
pub const IDLE_POLL_INTERVAL: ScaledDuration = ScaledDuration::from_secs(30);

#[derive(Default)]
struct Memory {
    /// The newest change that has been seen, and when it was first seen.
    newest: Option<(Millis, Instant)>,
    has_polled: bool,
    has_outlived_overlap: bool,
    /// What the last poll showed, since the next overlaps it.
    shown: HashMap<ServerId, Status>,
}

pub struct Watcher<'a> {
    worker: &'a WorkerContext,
    region: &'a Region,
    /// Asks the reconciler for a pass.
    nudge: &'a Notify,
    memory: Memory,
}

impl<'a> Watcher<'a> {
    pub fn new(worker: &'a WorkerContext, region: &'a Region, nudge: &'a Notify) -> Self {
        Self {
            worker,
            region,
            nudge,
            memory: Memory::default(),
        }
    }
}

#[async_trait]
impl Controller for Watcher<'_> {
    async fn run_once(&mut self) -> Outcome {
        if poll(self.worker, self.region, &mut self.memory).await? {
            self.nudge.notify_one();
        }
        Ok(())
    }

    /// It polls quickly only while an operation is waiting for news.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let began = Instant::now();
        loop {
            tokio::time::sleep(self.worker.timing.poll).await;
            if began.elapsed() >= interval
                || self
                    .worker
                    .store
                    .watching(self.region)
                    .await
                    .is_ok_and(|it| it > 0)
            {
                return;
            }
        }
    }
}

/// True if something has newly befallen the server of a machine at rest.
async fn poll(worker: &WorkerContext, region: &Region, memory: &mut Memory) -> Outcome<bool> {
    if memory.newest.is_none() {
        // Only the servers themselves can say what time it is for Nova.
        let servers = worker.cloud().list(region, Filter::default()).await?;
        memory.newest = servers
            .iter()
            .map(|server| (server.updated, Instant::now()))
            .max();
    }
    let Some((newest, seen_at)) = memory.newest else {
        return Ok(false);
    };
    let overlap = if memory.has_polled {
        OVERLAP_MS
    } else {
        FIRST_LOOK_BACK_MS
    };
    // Once a poll has been made with the overlap well behind it, those changes need not be listed again.
    let since = if memory.has_outlived_overlap {
        newest + 1000
    } else {
        newest.saturating_sub(overlap)
    };
    let has_outlived_overlap = millis(seen_at.elapsed()) > OVERLAP_MS + 1000;
    let changed = worker
        .cloud()
        .list(
            region,
            Filter {
                changed_since: Some(since),
                ..Filter::default()
            },
        )
        .await?;
    let at_rest = worker.store.deliver_server_updates(&changed).await?;

    let newer = changed
        .iter()
        .map(|server| server.updated)
        .max()
        .filter(|updated| *updated > newest);
    let shown: HashMap<_, _> = changed
        .into_iter()
        .map(|server| (server.id, server.status))
        .collect();
    let has_bad_news = at_rest.iter().any(|id| {
        let status = shown.get(id);
        status != memory.shown.get(id)
            && matches!(
                status,
                Some(Status::Deleted | Status::Error | Status::Stopped(_))
            )
    });
    let newest = Some(newer.map_or((newest, seen_at), |newer| (newer, Instant::now())));
    *memory = Memory {
        newest,
        has_polled: true,
        has_outlived_overlap: has_outlived_overlap && newer.is_none(),
        shown,
    };
    Ok(has_bad_news)
}
