//! Starts the controllers that each process runs for itself, whether or not it is the leader.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use super::Running;
use crate::{
    api::{ApiContext, grpc::tls::Tls},
    app::{
        credentials::{CredentialWatch, Sources},
        heartbeat::Heartbeat,
    },
    config::flags::Backend,
    domain::{access::Credentials, timing::ScaledDuration},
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
const OPERATIONS_REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const SHARDS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(1);
const REDIS_SETTINGS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);

impl Running {
    pub(super) fn spawn_heartbeat(
        &mut self,
        process: Process,
        needs_rebuild: bool,
        metrics: &Metrics,
        credentials: watch::Receiver<Credentials>,
        status_sender: watch::Sender<store::Result<StoreStatus>>,
    ) {
        let heartbeat = Heartbeat {
            store: self.storage.store.clone(),
            process,
            lease: self.flags.timing.timing().lease,
            needs_rebuild,
            metrics: metrics.clone(),
            shards: self.admin.api.shards.clone(),
            credentials,
            offering_set: self.offering_set.as_ref().map(watch::Sender::subscribe),
            status_sender,
        };
        self.background.spawn(async move { heartbeat.run().await });
    }

    /// Gives what the heartbeat should say of this process's credentials.
    pub(super) fn spawn_credential_watch(
        &mut self,
        tls: Option<Arc<Tls>>,
        panics: Counter,
    ) -> watch::Receiver<Credentials> {
        let cloud = self.cloud_check.as_ref().map(|check| check.cloud.clone());
        let kubeconfig_dir = self
            .flags
            .nodes
            .kubeconfig_dir
            .clone()
            .filter(|_| cloud.is_some());
        let sources = Sources {
            cloud,
            kubeconfig_dir,
            tls,
        };
        let timing = self.flags.timing.timing();
        let (sender, receiver) = watch::channel(Credentials::default());
        let controller = CredentialWatch::new(sources, self.admin.api.clone(), &timing, sender);
        let schedule = Schedule::new(
            "credentials",
            "checking its credentials",
            timing.lease,
            SHORT_PASS_TIMEOUT,
        );
        let supervisor = Supervisor {
            store: None,
            panics,
        };
        self.background
            .spawn(async move { supervisor.run(schedule, || controller.clone()).await });
        receiver
    }

    /// Someone may change the settings of a shared Redis while the process runs.
    pub(super) fn spawn_redis_settings_check(&mut self, panics: Counter) {
        if self.backend == Backend::Fake || self.flags.storage.redis_url.is_none() {
            return;
        }
        let interval = self.flags.timing.timing().scale(REDIS_SETTINGS_INTERVAL);
        let schedule = Schedule::new(
            "redis-settings",
            "reading Redis's settings",
            interval,
            SHORT_PASS_TIMEOUT,
        );
        self.spawn_own_controller(schedule, panics, |api| async move {
            api.store.redis().risks().await.map(drop)
        });
    }

    /// Keeps the front end's inventory current, so that no List has many changes to read.
    pub(super) fn spawn_inventory_refresh(&mut self, panics: Counter) {
        let schedule = Schedule::new(
            "inventory",
            "keeping the inventory current",
            INVENTORY_REFRESH_INTERVAL,
            LONG_PASS_TIMEOUT,
        );
        self.spawn_own_controller(schedule, panics, |api| async move {
            api.inventory.current().await.map(drop)
        });
    }

    pub(super) fn spawn_operations_refresh(&mut self, panics: Counter) {
        let schedule = Schedule::new(
            "operations",
            "following the operations in flight",
            OPERATIONS_REFRESH_INTERVAL,
            LONG_PASS_TIMEOUT,
        );
        self.spawn_own_controller(schedule, panics, |api| async move {
            api.store.refresh_pending().await
        });
    }

    pub(super) fn spawn_shard_care(&mut self, panics: Counter) {
        let interval = self.flags.timing.timing().scale(SHARDS_INTERVAL);
        let schedule = Schedule::new("shards", "dealing free slots", interval, LONG_PASS_TIMEOUT);
        self.spawn_own_controller(schedule, panics, |api| async move {
            api.shards.run_background_pass().await
        });
    }

    /// A store that is not open yet is no fault of the controller's.
    fn spawn_own_controller<Pass: Future<Output = store::Result<()>> + Send>(
        &mut self,
        schedule: Schedule,
        panics: Counter,
        pass: impl Fn(ApiContext) -> Pass + Send + Sync + 'static,
    ) {
        let api = self.admin.api.clone();
        let supervisor = Supervisor {
            store: None,
            panics,
        };
        self.background.spawn(async move {
            let run_once = || {
                pass(api.clone()).map(|outcome| match outcome {
                    Ok(()) | Err(store::Error::Closed) => Ok(()),
                    Err(error) => Err(error.into()),
                })
            };
            supervisor.run(schedule, || run_once).await;
        });
    }
}
