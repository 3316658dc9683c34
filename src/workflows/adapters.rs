//! Gives activities what they need from the store, which they may not know of.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use async_trait::async_trait;

use super::{engine::clock::CLOCK, metrics::Metrics, pacer::Pacer};
use crate::{
    activities::{
        Outcome,
        fake::FakeServerStore,
        openstack::{Coordinator, Service},
    },
    domain::{code::Code, fault::Fault, operation::Delay},
    store::Store,
};

/// OVHcloud allows Keystone 60 requests a minute, and the other services 20 a second.
const KEYSTONE_IS_SLOWER: u32 = 20;
const PAUSE_AFTER_429: Duration = Duration::from_secs(1);

/// One project and one budget for all the processes of a store.
pub struct StoreCoordinator {
    store: Store,
    interval: Duration,
    metrics: Metrics,
    pacers: Mutex<HashMap<Service, Pacer>>,
}

impl StoreCoordinator {
    /// `interval` lies between two requests to one service; zero stands for no limit.
    pub fn new(store: Store, interval: Duration, metrics: Metrics) -> Self {
        Self {
            store,
            interval,
            metrics,
            pacers: Mutex::default(),
        }
    }
}

fn count_as_queued(wait: Duration) {
    // Background loops have no deadline to move.
    let _ = CLOCK.try_with(|clock| clock.move_deadline(Delay::RateBudget, wait));
}

/// `stored` is the store's project, if it has one.
pub fn same_project(stored: Option<&str>, ours: &str) -> Outcome {
    let Some(stored) = stored.filter(|stored| *stored != ours) else {
        return Ok(());
    };
    let cause = format!(
        "the credentials are for project {ours}, but the store's servers are in project {stored}"
    );
    Err(Fault::transient(Code::WrongProject, cause))
}

#[async_trait]
impl Coordinator for StoreCoordinator {
    async fn check_project(&self, project: &str) -> Outcome {
        same_project(
            self.store.tie_to_project(project, false).await?.as_deref(),
            project,
        )
    }

    async fn take_turn(&self, service: Service) -> Outcome {
        if self.interval.is_zero() {
            return Ok(());
        }
        let interval = self.interval
            * if service == Service::Identity {
                KEYSTONE_IS_SLOWER
            } else {
                1
            };
        let wait = self.store.book_turn(service.into(), interval).await?;
        count_as_queued(wait);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let pacer = self
            .pacers
            .lock()
            .expect("no holder of this lock panics")
            .entry(service)
            .or_default()
            .clone();
        let more = pacer.pass(interval).await;
        count_as_queued(more);
        self.metrics.queued(service.into(), wait + more);
        Ok(())
    }

    async fn yield_turns(&self, service: Service, retry_after: Option<Duration>) {
        self.metrics.throttled(service.into());
        // If this is lost, the next 429 says it again.
        let _ = self
            .store
            .pause_turns(service.into(), retry_after.unwrap_or(PAUSE_AFTER_429))
            .await;
    }
}

/// For commands that make a few requests, one after another, and have no store.
pub struct NoCoordinator;

#[async_trait]
impl Coordinator for NoCoordinator {
    async fn check_project(&self, _: &str) -> Outcome {
        Ok(())
    }

    async fn take_turn(&self, _: Service) -> Outcome {
        Ok(())
    }

    async fn yield_turns(&self, _: Service, _: Option<Duration>) {}
}

#[async_trait]
impl FakeServerStore for Store {
    async fn get(&self, id: &str) -> Outcome<Option<String>> {
        Ok(self.fake_server(id).await?)
    }

    async fn all(&self) -> Outcome<Vec<String>> {
        Ok(self.fake_servers().await?)
    }

    async fn swap(&self, id: &str, was: Option<&str>, now: Option<&str>) -> Outcome<bool> {
        Ok(self.swap_fake_server(id, was, now).await?)
    }
}
