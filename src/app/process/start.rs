//! The order of start-up.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use anyhow::Result;
use prometheus_client::registry::Registry;
use rustix::system::uname;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::Running;
use crate::{
    activities::observed::ApiMetrics,
    api::{
        ApiContext,
        admin::Admin,
        grpc::{GrpcPort, Observer},
        inventory::Inventory,
        metrics::METRIC_PREFIX,
        shards::{ShardOptions, Shards},
    },
    app::{
        VERSION,
        preflight::{self, Prepared},
        sockets::Inherited,
    },
    config::flags::{Backend, ProviderFlags},
    domain::ids::nonce,
    store::{
        self, Store,
        processes::{Process, status::StatusReceiver},
    },
    workflows::{self, metrics::Metrics},
};

/// A process's id ends with this many random characters, since a host may run several processes.
const ID_SUFFIX_LENGTH: usize = 4;

/// A process's metrics.
pub struct Instruments {
    registry: Registry,
    pub metrics: Metrics,
    api_metrics: Arc<ApiMetrics>,
    observer: Observer,
}

impl Default for Instruments {
    fn default() -> Self {
        let mut registry = Registry::with_prefix(METRIC_PREFIX);
        let metrics = Metrics::new(&mut registry);
        Self {
            api_metrics: Arc::new(ApiMetrics::new(&mut registry)),
            observer: Observer::new(&mut registry, metrics.panics.clone()),
            metrics,
            registry,
        }
    }
}

impl Running {
    /// Returns once the process is serving.
    pub async fn start(mut flags: ProviderFlags) -> Result<Self> {
        // First of all, so that no child process inherits them.
        let inherited = Inherited::take()?;
        let instruments = Instruments::default();
        let prepared = preflight::prepare(&mut flags, &instruments.metrics).await?;
        let open_ports = async |running: &mut Self| running.open_grpc_ports(inherited).await;
        Self::start_prepared(flags, instruments, prepared, open_ports).await
    }

    pub async fn start_prepared(
        flags: ProviderFlags,
        instruments: Instruments,
        prepared: Prepared,
        open_ports: impl AsyncFnOnce(&mut Self) -> Result<Vec<GrpcPort>>,
    ) -> Result<Self> {
        let Instruments {
            mut registry,
            metrics,
            api_metrics,
            observer,
        } = instruments;
        let backend = prepared.backend;
        let process = describe_process(&flags, backend);
        let (status_sender, status_receiver) = watch::channel(Err(store::Error::Closed));
        let mut running = Self {
            admin: new_admin(
                &flags,
                &process,
                &prepared.storage.store,
                status_receiver,
                &mut registry,
            ),
            shard_addresses: Vec::new(),
            grpc_address: None,
            admin_address: None,
            flags,
            backend,
            id: process.id.clone(),
            offering_set: prepared.offering_set.map(watch::Sender::new),
            cloud_check: prepared.cloud_check,
            close_grpc: CancellationToken::new(),
            graceful: JoinSet::new(),
            background: JoinSet::new(),
            storage: prepared.storage,
            scratch: prepared.scratch,
        };

        let metrics_address = running.serve_metrics(registry).await?;
        let token_file = running.serve_admin(prepared.tokens).await?;
        running.spawn_redis_settings_check(metrics.panics.clone());
        let needs_rebuild = backend == Backend::Ovh || prepared.go_state.is_some();
        let credentials =
            running.spawn_credential_watch(prepared.tls.clone(), metrics.panics.clone());
        running.spawn_heartbeat(process, needs_rebuild, &metrics, credentials, status_sender);
        if let Some(activities) = prepared.activities {
            running.spawn_worker(activities, prepared.go_state, &metrics, api_metrics);
        }
        if running.flags.role.has_api() {
            // Clients take an open port to mean ready, so the store must be open first. Only a List
            // needs the inventory, and waits for it to load.
            running.wait_for_store().await;
            running.spawn_inventory_refresh(metrics.panics.clone());
            running.spawn_operations_refresh(metrics.panics.clone());
            running.spawn_shard_care(metrics.panics.clone());
            let ports = open_ports(&mut running).await?;
            running.serve_grpc(ports, observer, prepared.tls);
        }
        running.admin.api.has_started.store(true, Ordering::Relaxed);
        running.log_serving(metrics_address, token_file);
        Ok(running)
    }

    fn log_serving(&self, metrics_address: Option<SocketAddr>, token_file: Option<PathBuf>) {
        let ovh_backend: &str = self.backend.into();
        if self.backend == Backend::Fake {
            tracing::warn!(
                ovh_backend,
                "running on the FAKE backend: no real server is made; set --region for the real one"
            );
        }
        let storage = &self.flags.storage;
        let data_folder = storage.data().filter(|_| storage.redis_url.is_none());

        // Each of these names is a key in the log line.
        let provider = &self.flags.provider;
        let role = self.flags.role;
        let addr = self.grpc_address.map(|address| address.to_string());
        let shard_addrs = Some(self.shard_addresses.join(",")).filter(|all| !all.is_empty());
        let metrics_addr = metrics_address.map(|address| address.to_string());
        let admin_addr = self.admin_address.map(|address| address.to_string());
        let admin_token_file = token_file.map(|path| path.display().to_string());
        let state = data_folder.map(|path| path.display().to_string());
        let process = &self.id;
        tracing::info!(
            ovh_backend,
            provider,
            %role,
            addr, shard_addrs, metrics_addr, admin_addr,
            admin_token_file,
            state,
            process,
            version = VERSION,
            "serving"
        );
    }
}

fn new_admin(
    flags: &ProviderFlags,
    process: &Process,
    store: &Store,
    status_receiver: StatusReceiver,
    registry: &mut Registry,
) -> Admin {
    let inventory = Arc::new(Inventory::new(store.clone(), &flags.provider));
    let stopping = CancellationToken::new();
    let shard_addresses = flags.listeners.shards.iter();
    let options = ShardOptions {
        process: process.id.clone(),
        names_shards: process.names_shards,
        with_own_address: shard_addresses.map(|own| own.shard.clone()).collect(),
        timing: flags.timing.timing(),
        stopping: stopping.clone(),
    };
    let api = ApiContext {
        shards: Arc::new(Shards::new(
            store.clone(),
            inventory.clone(),
            options,
            registry,
        )),
        inventory,
        store: store.clone(),
        status_receiver,
        provider: flags.provider.as_str().into(),
        has_started: Arc::default(),
        stopping,
    };
    Admin {
        api,
        step_names: workflows::step_names,
        eur_usd: flags.offerings.eur_usd,
    }
}

fn describe_process(flags: &ProviderFlags, backend: Backend) -> Process {
    let host = uname().nodename().to_string_lossy().into_owned();
    Process {
        id: format!("{host}-{}", &nonce()[..ID_SUFFIX_LENGTH]),
        role: flags.role.to_string(),
        version: VERSION.into(),
        backend: backend.to_string(),
        concurrency: if flags.role.has_worker() {
            flags.concurrency.into()
        } else {
            0
        },
        names_shards: flags.role.has_api() && flags.listeners.names_shards(),
        ..Process::default()
    }
}
