//! Implements the activities' traits with the store, since activities may not import the store.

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
const KEYSTONE_INTERVAL_FACTOR: u32 = 20;
const PAUSE_AFTER_429: Duration = Duration::from_secs(1);

/// One project and one budget for all the processes of a store.
pub struct StoreCoordinator {
    store: Store,
    interval: Duration,
    metrics: Metrics,
    pacers: Mutex<HashMap<Service, Pacer>>,
}

impl StoreCoordinator {
    /// `interval` is the time between two requests to one service. Zero means no limit.
    pub fn new(store: Store, interval: Duration, metrics: Metrics) -> Self {
        Self {
            store,
            interval,
            metrics,
            pacers: Mutex::default(),
        }
    }
}

fn extend_deadline(wait: Duration) {
    // Controllers have no deadline to move.
    let _ = CLOCK.try_with(|clock| clock.move_deadline(Delay::RateBudget, wait));
}

/// `stored` is the store's project, if it has one.
pub fn check_same_project(stored: Option<&str>, ours: &str) -> Outcome {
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
        let stored = self.store.tie_to_project(project, false).await?;
        check_same_project(stored.as_deref(), project)
    }

    async fn wait_for_rate_limit(&self, service: Service) -> Outcome {
        if self.interval.is_zero() {
            return Ok(());
        }
        let interval = if service == Service::Identity {
            self.interval * KEYSTONE_INTERVAL_FACTOR
        } else {
            self.interval
        };
        let wait = self.store.book_turn(service.into(), interval).await?;
        extend_deadline(wait);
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
        let pacer_wait = pacer.pass(interval).await;
        extend_deadline(pacer_wait);
        self.metrics.queued(service.into(), wait + pacer_wait);
        Ok(())
    }

    async fn report_throttled(&self, service: Service, retry_after: Option<Duration>) {
        self.metrics.throttled(service.into());
        let pause = retry_after.unwrap_or(PAUSE_AFTER_429);
        // If this write fails, the next 429 repeats it.
        let _ = self.store.pause_turns(service.into(), pause).await;
    }
}

/// For commands that make a few requests, one after another, and have no store.
pub struct NoCoordinator;

#[async_trait]
impl Coordinator for NoCoordinator {
    async fn check_project(&self, _: &str) -> Outcome {
        Ok(())
    }

    async fn wait_for_rate_limit(&self, _: Service) -> Outcome {
        Ok(())
    }

    async fn report_throttled(&self, _: Service, _: Option<Duration>) {}
}

#[async_trait]
impl FakeServerStore for Store {
    async fn get(&self, id: &str) -> Outcome<Option<String>> {
        Ok(self.fake_server(id).await?)
    }

    async fn all(&self) -> Outcome<Vec<String>> {
        Ok(self.fake_servers().await?)
    }

    async fn swap(&self, id: &str, old: Option<&str>, new: Option<&str>) -> Outcome<bool> {
        Ok(self.swap_fake_server(id, old, new).await?)
    }
}
