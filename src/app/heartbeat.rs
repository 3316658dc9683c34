//! Keeps a process in the registry, its view of the store fresh, and its offerings published.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::{Notify, watch};

use crate::{
    activities::Outcome,
    api::shards::Shards,
    domain::{access::Credentials, offering::OfferingSet},
    store::{
        self, Store,
        processes::{
            Process,
            status::{StatusReceiver, StoreState, StoreStatus},
        },
    },
    workflows::{
        controllers::{
            leader::PUBLISHER,
            supervisor::{Controller, SHORT_PASS_TIMEOUT, Schedule, Supervisor},
        },
        metrics::Metrics,
    },
};

/// While the store is opening or Redis is away, calls are waiting on the next beat.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const MAX_EAGER_BEATS: u32 = 100;
const ERROR_INTERVAL: Duration = Duration::from_millis(200);
const BEATS_PER_LEASE: u32 = 5;

pub struct Heartbeat {
    pub store: Store,
    pub process: Process,
    pub lease: Duration,
    /// Whether a store that this process creates must stay closed until it has been rebuilt.
    pub needs_rebuild: bool,
    pub metrics: Metrics,
    pub shards: Arc<Shards>,
    pub credentials: watch::Receiver<Credentials>,
    /// Absent in a worker, which uses the offerings that are in the store.
    pub offering_set: Option<watch::Receiver<OfferingSet>>,
    pub status_sender: watch::Sender<store::Result<StoreStatus>>,
}

struct Beat<'a> {
    heartbeat: &'a Heartbeat,
    slots_synced: &'a Notify,
    process: Process,
    eager_beats: u32,
    why_unavailable: Option<String>,
}

/// Runs apart from the beat, because syncing half a million slots would delay the beat.
struct Publisher<'a> {
    heartbeat: &'a Heartbeat,
    slots_synced: &'a Notify,
    status_receiver: StatusReceiver,
    was_refused: bool,
    has_more_to_sync: bool,
}

impl Heartbeat {
    /// Never ends.
    pub async fn run(&self) {
        let slots_synced = &Notify::new();
        let interval = self.lease / BEATS_PER_LEASE;
        // The registry already shows whether the beat is healthy, so its passes are not recorded.
        let beat_supervisor = Supervisor {
            store: None,
            panics: self.metrics.panics.clone(),
        };
        let publisher_supervisor = Supervisor {
            store: self.offering_set.is_some().then(|| self.store.clone()),
            panics: self.metrics.panics.clone(),
        };
        let new_beat = || Beat {
            heartbeat: self,
            slots_synced,
            process: self.process.clone(),
            eager_beats: 0,
            why_unavailable: None,
        };
        let new_publisher = || Publisher {
            heartbeat: self,
            slots_synced,
            status_receiver: self.status_sender.subscribe(),
            was_refused: false,
            has_more_to_sync: false,
        };
        let beat_schedule = Schedule::new(
            "heartbeat",
            "writing to Redis",
            interval,
            SHORT_PASS_TIMEOUT,
        );
        let publisher_schedule = Schedule::new(
            PUBLISHER,
            "publishing the offerings",
            interval,
            SHORT_PASS_TIMEOUT,
        );
        tokio::join!(
            beat_supervisor.run(beat_schedule, new_beat),
            publisher_supervisor.run(publisher_schedule, new_publisher),
        );
    }
}

#[async_trait]
impl Controller for Beat<'_> {
    async fn run_once(&mut self) -> Outcome {
        let heartbeat = self.heartbeat;
        let process = &mut self.process;
        process.running = heartbeat.metrics.running();
        process.credentials = heartbeat.credentials.borrow().clone();
        process.connections = heartbeat.shards.listing_connections();
        process.offerings = heartbeat
            .offering_set
            .as_ref()
            .map(|ours| ours.borrow().digest())
            .unwrap_or_default();
        let status = heartbeat
            .store
            .heartbeat(process, heartbeat.lease, heartbeat.needs_rebuild)
            .await;
        drop(heartbeat.status_sender.send_replace(status.clone()));
        let status = status?;
        if process.started == 0 {
            process.started = status.now;
        }
        let is_opening = matches!(
            status.state,
            StoreState::AwaitingOfferings | StoreState::AwaitingRebuild | StoreState::Restored
        );
        self.eager_beats = if is_opening {
            self.eager_beats.saturating_add(1)
        } else {
            0
        };
        let why_unavailable = status.why_unavailable().filter(|_| !self.is_eager());
        if why_unavailable.is_some() && why_unavailable != self.why_unavailable {
            tracing::warn!(why = why_unavailable, "calls cannot be served");
        }
        self.why_unavailable = why_unavailable;
        Ok(())
    }

    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let has_failed = self.heartbeat.status_sender.borrow().is_err();
        let delay = if has_failed {
            interval.min(ERROR_INTERVAL)
        } else if self.is_eager() {
            interval.min(EAGER_INTERVAL)
        } else {
            interval
        };
        let _ = tokio::time::timeout(delay, self.slots_synced.notified()).await;
    }
}

impl Beat<'_> {
    fn is_eager(&self) -> bool {
        (1..=MAX_EAGER_BEATS).contains(&self.eager_beats)
    }
}

#[async_trait]
impl Controller for Publisher<'_> {
    async fn run_once(&mut self) -> Outcome {
        let had_more_to_sync = std::mem::take(&mut self.has_more_to_sync);
        // The beat reports what is wrong with the store.
        let Ok(status) = self.status_receiver.borrow_and_update().clone() else {
            return Ok(());
        };
        if matches!(status.state, StoreState::Incompatible(_)) {
            return Ok(());
        }
        let store = &self.heartbeat.store;
        let offering_set = self.heartbeat.offering_set.as_ref();
        let ours = offering_set.map(|receiver| receiver.borrow().clone());
        let mut must_sync =
            had_more_to_sync || (status.has_unsynced_slots && !status.offerings.is_empty());
        if let Some(ours) = ours
            && ours.digest() != status.offerings
        {
            let is_accepted = store.publish_offerings(&ours).await?;
            if !is_accepted && !self.was_refused {
                tracing::warn!("the store has newer offerings than this process's, so they stay");
            }
            self.was_refused = !is_accepted;
            must_sync |= is_accepted;
        }
        if must_sync {
            self.has_more_to_sync = store.sync_slots().await?;
            self.slots_synced.notify_one();
        }
        Ok(())
    }

    async fn wait_for_next_pass(&mut self, _: Duration) {
        if !self.has_more_to_sync {
            let _ = self.status_receiver.changed().await;
        }
    }
}
