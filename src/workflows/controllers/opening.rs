//! Opens a closed store. The leader runs no other controller meanwhile.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;

use super::{exposure, prices::PriceFeed, supervisor::Controller, supply};
use crate::{
    activities::Outcome,
    domain::{go_state::GoState, ids::Region, timing::ScaledDuration},
    store::processes::status::StoreState,
    workflows::{
        recovery::{
            catch_up::close_gap,
            rebuild::{self, Rebuilt},
        },
        worker_context::WorkerContext,
    },
};

/// A shard reads a price when it first sees a slot, so the live price is worth a short wait.
const PRICE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: ScaledDuration = ScaledDuration::from_secs(2);

pub struct Opening<'a> {
    worker: &'a WorkerContext,
    prices: Option<&'a PriceFeed>,
    go_state: Option<&'a GoState>,
    /// The store's state in the last pass.
    last_state: Option<StoreState>,
    /// The wait before the next pass. `None` while only an operator can open the store.
    next_wait: Option<Duration>,
}

impl<'a> Opening<'a> {
    pub fn new(
        worker: &'a WorkerContext,
        prices: Option<&'a PriceFeed>,
        go_state: Option<&'a GoState>,
    ) -> Self {
        Self {
            worker,
            prices,
            go_state,
            last_state: None,
            next_wait: None,
        }
    }

    /// Corrects the free slots before any shard sees them. Returns the offerings' regions.
    async fn prepare_offerings(&self) -> Outcome<BTreeSet<Region>> {
        let worker = self.worker;
        let offerings = worker.store.offerings().await?.into_iter();
        let regions: BTreeSet<_> = offerings.map(|stored| stored.machine_spec.region).collect();
        for region in &regions {
            supply::refresh_cloud_facts(worker, region).await?;
        }
        exposure::check(worker).await?;
        if let Some(feed) = self.prices {
            let _ = tokio::time::timeout(PRICE_TIMEOUT, feed.refresh(worker)).await;
        }
        supply::reconcile(worker).await?;
        while worker.store.sync_slots().await? {}
        Ok(regions)
    }
}

#[async_trait]
impl Controller for Opening<'_> {
    async fn run_once(&mut self) -> Outcome {
        let worker = self.worker;
        self.next_wait = Some(worker.timing.scale(RETRY_AFTER));
        let status = worker.store_status()?;
        self.last_state = Some(status.state.clone());
        // A heartbeat shows the open store within this time.
        let until_seen_open = worker.timing.lease;
        match (status.state, status.gap) {
            (StoreState::AwaitingRebuild | StoreState::Disputed(_), _) => {
                let regions = self.prepare_offerings().await?;
                let rebuilt =
                    rebuild::rebuild_store(worker, &status.store, regions, self.go_state).await?;
                self.next_wait = match rebuilt {
                    Rebuilt::Opened => Some(until_seen_open),
                    Rebuilt::Disputed => None,
                };
            }
            (StoreState::Restored, Some(gap)) => {
                close_gap(worker, &gap).await?;
                self.next_wait = Some(until_seen_open);
            }
            _ => {}
        }
        Ok(())
    }

    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let needs_a_pass = |state: &StoreState| {
            Some(state) != self.last_state.as_ref() && !matches!(state, StoreState::Disputed(_))
        };
        let mut statuses = self.worker.status_receiver.clone();
        let changed = statuses.wait_for(|status| {
            status
                .as_ref()
                .is_ok_and(|status| needs_a_pass(&status.state))
        });
        let _ = tokio::time::timeout(self.next_wait.unwrap_or(interval), changed).await;
    }
}
