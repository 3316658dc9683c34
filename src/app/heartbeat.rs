//! Keeps a process in the registry, its view of the store fresh, and its offerings published.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, watch};

use crate::{
    activities::Outcome,
    domain::offering::{self, OfferingSet},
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
            supervisor::{Controller, SHORT_PASS, Schedule, Supervisor},
        },
        metrics::Metrics,
    },
};

/// While the store is opening or Redis is away, calls are waiting on the next beat.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const MOST_EAGER_BEATS: u32 = 100;
const ERROR_INTERVAL: Duration = Duration::from_millis(200);

pub struct Heartbeat {
    pub store: Store,
    pub process: Process,
    pub lease: Duration,
    /// Whether a store that this process founds must stay closed until it has been surveyed.
    pub needs_rebuild: bool,
    pub metrics: Metrics,
    /// Absent in a worker, which takes the offerings as it finds them.
    pub offering_set: Option<watch::Receiver<OfferingSet>>,
    pub store_status: watch::Sender<store::Result<StoreStatus>>,
}

struct Beating<'a> {
    heart: &'a Heartbeat,
    changed: &'a Notify,
    process: Process,
    eager_beats: u32,
    why_unavailable: Option<String>,
}

/// Apart from the beat, which half a million slots would otherwise hold up.
struct Publishing<'a> {
    heart: &'a Heartbeat,
    changed: &'a Notify,
    status_receiver: StatusReceiver,
    was_refused: bool,
    is_aligning: bool,
}

impl Heartbeat {
    /// Never ends.
    pub async fn run(&self) {
        let heart = self;
        let changed = &Notify::new();
        let interval = self.lease / 5;
        // The registry is the beat's own record.
        let unrecorded = Supervisor {
            store: None,
            panics: self.metrics.panics.clone(),
        };
        let recorded = Supervisor {
            store: self.offering_set.is_some().then(|| self.store.clone()),
            ..unrecorded.clone()
        };
        let beating = || Beating {
            heart,
            changed,
            process: self.process.clone(),
            eager_beats: 0,
            why_unavailable: None,
        };
        let publishing = || Publishing {
            heart,
            changed,
            status_receiver: self.store_status.subscribe(),
            was_refused: false,
            is_aligning: false,
        };
        tokio::join!(
            unrecorded.run(
                Schedule::new("heartbeat", "writing to Redis", interval, SHORT_PASS),
                beating
            ),
            recorded.run(
                Schedule::new(PUBLISHER, "publishing the offerings", interval, SHORT_PASS),
                publishing
            ),
        );
    }
}

#[async_trait]
impl Controller for Beating<'_> {
    async fn run_once(&mut self) -> Outcome {
        let heart = self.heart;
        let process = &mut self.process;
        process.running = heart.metrics.running();
        process.offerings = heart
            .offering_set
            .as_ref()
            .map(|ours| offering::digest(&ours.borrow().offerings))
            .unwrap_or_default();
        let store_status = heart
            .store
            .heartbeat(process, heart.lease, heart.needs_rebuild)
            .await;
        drop(heart.store_status.send_replace(store_status.clone()));
        let store_status = store_status?;
        if process.started == 0 {
            process.started = store_status.now;
        }
        let is_opening = matches!(
            store_status.state,
            StoreState::AwaitingOfferings | StoreState::AwaitingRebuild | StoreState::Restored
        );
        self.eager_beats = if is_opening {
            self.eager_beats.saturating_add(1)
        } else {
            0
        };
        let why_unavailable = store_status.why_unavailable().filter(|_| !self.is_eager());
        if why_unavailable.is_some() && why_unavailable != self.why_unavailable {
            tracing::warn!(why = why_unavailable, "calls cannot be served");
        }
        self.why_unavailable = why_unavailable;
        Ok(())
    }

    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let has_failed = self.heart.store_status.borrow().is_err();
        let sooner = if has_failed {
            Some(ERROR_INTERVAL)
        } else {
            self.is_eager().then_some(EAGER_INTERVAL)
        };
        let _ = tokio::time::timeout(
            sooner.map_or(interval, |it| it.min(interval)),
            self.changed.notified(),
        )
        .await;
    }
}

impl Beating<'_> {
    fn is_eager(&self) -> bool {
        (1..=MOST_EAGER_BEATS).contains(&self.eager_beats)
    }
}

#[async_trait]
impl Controller for Publishing<'_> {
    async fn run_once(&mut self) -> Outcome {
        let was_aligning = std::mem::take(&mut self.is_aligning);
        // What is wrong with the store is the beat's to report.
        let store_status = self.status_receiver.borrow_and_update().clone().ok();
        let Some(store_status) = store_status
            .filter(|store_status| !matches!(store_status.state, StoreState::Incompatible(_)))
        else {
            return Ok(());
        };
        let ours = self
            .heart
            .offering_set
            .as_ref()
            .map(|ours| ours.borrow().clone());
        let mut must_align =
            was_aligning || (store_status.has_unsynced_slots && !store_status.offerings.is_empty());
        if let Some(ours) =
            ours.filter(|ours| offering::digest(&ours.offerings) != store_status.offerings)
        {
            let is_taken = self.heart.store.publish_offerings(&ours).await?;
            if !is_taken && !self.was_refused {
                tracing::warn!("the store has newer offerings than this process's, so they stay");
            }
            self.was_refused = !is_taken;
            must_align |= is_taken;
        }
        if must_align {
            self.is_aligning = self.heart.store.sync_slots().await?;
            self.changed.notify_one();
        }
        Ok(())
    }

    async fn wait_for_next_pass(&mut self, _: Duration) {
        if !self.is_aligning {
            let _ = self.status_receiver.changed().await;
        }
    }
}
