//! Polls a region with `changes-since`, and wakes every operation that waits on a changed server.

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
        server::{Server, Status},
        timing::ScaledDuration,
    },
    workflows::worker_context::WorkerContext,
};

/// Nova's timestamps are whole seconds.
const TIMESTAMP_STEP_MS: Millis = 1000;
/// Nova dates a change before it commits the change, so each poll overlaps the last.
const OVERLAP_MS: Millis = 5000;
/// A change from a time when no leader was polling must still wake the operation that waits for it.
const FIRST_LOOK_BACK_MS: Millis = 600_000;
/// While no operation waits on a server in the region.
pub const IDLE_POLL_INTERVAL: ScaledDuration = ScaledDuration::from_secs(30);

#[derive(Clone, Copy)]
struct Change {
    /// On Nova's clock.
    updated: Millis,
    first_seen_at: Instant,
}

impl Change {
    fn newest_of(servers: &[Server]) -> Option<Self> {
        let updated = servers.iter().map(|server| server.updated).max()?;
        Some(Self {
            updated,
            first_seen_at: Instant::now(),
        })
    }
}

pub struct Watcher<'a> {
    worker: &'a WorkerContext,
    region: &'a Region,
    wake_reconciler: &'a Notify,
    newest: Option<Change>,
    has_polled: bool,
    /// A poll began after the overlap of the newest change had ended, and found nothing newer.
    is_past_overlap: bool,
    /// What the last poll showed. The next poll overlaps it, and may show the same again.
    last_statuses: HashMap<ServerId, Status>,
}

#[async_trait]
impl Controller for Watcher<'_> {
    async fn run_once(&mut self) -> Outcome {
        let cloud = self.worker.cloud();
        if self.newest.is_none() {
            // Only the servers' own timestamps show what time it is for Nova.
            let servers = cloud.list(self.region, Filter::default()).await?;
            self.newest = Change::newest_of(&servers);
        }
        let Some(newest) = self.newest else {
            return Ok(());
        };
        let is_past_overlap =
            millis(newest.first_seen_at.elapsed()) > OVERLAP_MS + TIMESTAMP_STEP_MS;
        let filter = Filter {
            changed_since: Some(self.poll_since(newest)),
            ..Filter::default()
        };
        let changed = cloud.list(self.region, filter).await?;
        let at_rest = self.worker.store.deliver_server_updates(&changed).await?;

        let newer = Change::newest_of(&changed).filter(|change| change.updated > newest.updated);
        let statuses: HashMap<_, _> = changed
            .into_iter()
            .map(|server| (server.id, server.status))
            .collect();
        let has_newly_broken_server = at_rest.iter().any(|id| {
            let status = statuses.get(id);
            let is_broken = matches!(
                status,
                Some(Status::Deleted | Status::Error | Status::Stopped(_))
            );
            is_broken && status != self.last_statuses.get(id)
        });
        self.newest = Some(newer.unwrap_or(newest));
        self.has_polled = true;
        self.is_past_overlap = is_past_overlap && newer.is_none();
        self.last_statuses = statuses;
        if has_newly_broken_server {
            self.wake_reconciler.notify_one();
        }
        Ok(())
    }

    /// The watcher polls quickly only while an operation waits on a server.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let began = Instant::now();
        loop {
            tokio::time::sleep(self.worker.timing.poll).await;
            if began.elapsed() >= interval {
                return;
            }
            let waiting = self.worker.store.watching(self.region).await;
            if waiting.is_ok_and(|count| count > 0) {
                return;
            }
        }
    }
}

impl<'a> Watcher<'a> {
    pub fn new(worker: &'a WorkerContext, region: &'a Region, wake_reconciler: &'a Notify) -> Self {
        Self {
            worker,
            region,
            wake_reconciler,
            newest: None,
            has_polled: false,
            is_past_overlap: false,
            last_statuses: HashMap::new(),
        }
    }

    /// The `changes-since` of the next poll.
    fn poll_since(&self, newest: Change) -> Millis {
        if self.is_past_overlap {
            // Nova has committed every change up to the newest, and a poll has listed them.
            newest.updated + TIMESTAMP_STEP_MS
        } else if self.has_polled {
            newest.updated.saturating_sub(OVERLAP_MS)
        } else {
            newest.updated.saturating_sub(FIRST_LOOK_BACK_MS)
        }
    }
}
