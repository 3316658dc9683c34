//! Starts the controllers that each process runs for itself, whether or not it is the leader.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use super::Running;
use crate::{
    app::heartbeat::Heartbeat,
    config::flags::Backend,
    domain::timing::ScaledDuration,
    store::{
        self,
        processes::{Process, status::StoreStatus},
    },
    workflows::{
        controllers::supervisor::{LONG_PASS_TIMEOUT, SHORT_PASS_TIMEOUT, Schedule, Supervisor},
        metrics::Metrics,
    },
};

const INVENTORY_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const REDIS_SETTINGS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);

impl Running {
    pub(super) fn spawn_heartbeat(
        &mut self,
        process: Process,
        needs_rebuild: bool,
        metrics: &Metrics,
        status_sender: watch::Sender<store::Result<StoreStatus>>,
    ) {
        let heartbeat = Heartbeat {
            store: self.storage.store.clone(),
            process,
            lease: self.flags.timing.timing().lease,
            needs_rebuild,
            metrics: metrics.clone(),
            offering_set: self.offering_set.as_ref().map(watch::Sender::subscribe),
            status_sender,
        };
        self.background.spawn(async move { heartbeat.run().await });
    }

    /// Someone may change the settings of a shared Redis while the process runs.
    pub(super) fn spawn_redis_settings_check(&mut self, panics: Counter) {
        if self.backend == Backend::Fake || self.flags.storage.redis_url.is_none() {
            return;
        }
        let store = self.storage.store.clone();
        let interval = self.flags.timing.timing().scale(REDIS_SETTINGS_INTERVAL);
        let supervisor = Supervisor {
            store: None,
            panics,
        };
        self.background.spawn(async move {
            let schedule = Schedule::new(
                "redis-settings",
                "reading Redis's settings",
                interval,
                SHORT_PASS_TIMEOUT,
            );
            let check = async || Ok(store.redis().risks().await.map(drop)?);
            supervisor.run(schedule, || check).await;
        });
    }

    /// Keeps the front end's inventory current, so that no List has many changes to read.
    pub(super) fn spawn_inventory_refresh(&mut self, panics: Counter) {
        let api = self.admin.api.clone();
        let supervisor = Supervisor {
            store: None,
            panics,
        };
        self.background.spawn(async move {
            let schedule = Schedule::new(
                "inventory",
                "keeping the inventory current",
                INVENTORY_REFRESH_INTERVAL,
                LONG_PASS_TIMEOUT,
            );
            let refresh = async || match api.inventory.current().await {
                Ok(_) | Err(store::Error::Closed) => Ok(()),
                Err(error) => Err(error.into()),
            };
            supervisor.run(schedule, || refresh).await;
        });
    }
}
