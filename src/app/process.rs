//! Starts the parts that a role needs, and stops them in order.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    VERSION, backend,
    cloud_check::CloudCheck,
    heartbeat::Heartbeat,
    local_provider::{self, LocalProvider},
    ports,
    preflight::{self, Prepared},
    scratch::Scratch,
    storage::Storage,
    telemetry,
};
use crate::{
    activities::observed::ApiMetrics,
    api::{
        ApiContext,
        admin::{self, Admin, Tokens},
        grpc::{self, Listening, Observer, Provider, tls::Tls},
        health, http,
        inventory::Inventory,
        metrics::{METRIC_PREFIX, Probes},
    },
    config::{
        flags::{Backend, ProviderFlags},
        go_style, offerings,
        problems::Problems,
    },
    domain::{
        ids::nonce, machine_spec::first_specs, offering::OfferingSet, timing::ScaledDuration,
    },
    store::{
        self,
        processes::{Process, status::StoreState},
    },
    workflows::{
        self,
        controllers::{
            leader::{self, LeaderConfig},
            prices::PriceFeed,
            supervisor::{LONG_PASS, SHORT_PASS, Schedule, Supervisor},
        },
        engine::worker,
        metrics::Metrics,
        worker_context::WorkerContext,
    },
};

/// How long a front end keeps its port shut for a store that only another process can open.
const OPENING_PATIENCE: Duration = Duration::from_secs(3);
/// The same for a restored store. Past it, each call says what the store is waiting for.
const COMPARING_PATIENCE: Duration = Duration::from_secs(15);
/// Keeps a front end's copy warm, so that no List has much to catch up on.
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(1);
const REDIS_SETTINGS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);
/// A call in flight has at most 30 s.
const STOPPING_PATIENCE: Duration = Duration::from_secs(35);

pub struct Running {
    pub admin: Admin,
    pub grpc_address: Option<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    flags: ProviderFlags,
    backend: Backend,
    id: String,
    offering_set: Option<watch::Sender<OfferingSet>>,
    cloud_check: Option<CloudCheck>,
    close_grpc: CancellationToken,
    /// These finish their work when they are told to stop.
    graceful: JoinSet<Result<()>>,
    /// These hold nothing, and are dropped.
    background: JoinSet<()>,
    storage: (Storage, Scratch),
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
}

impl Signals {
    pub fn new() -> Result<Self> {
        let [terminate, interrupt, hang_up] = [
            SignalKind::terminate(),
            SignalKind::interrupt(),
            SignalKind::hangup(),
        ]
        .map(signal);
        Ok(Self {
            terminate: terminate?,
            interrupt: interrupt?,
            hang_up: hang_up?,
        })
    }

    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

pub async fn run(flags: ProviderFlags) -> Result<()> {
    let mut signals = Signals::new()?;
    let _telemetry = telemetry::start(flags.log_format, flags.log_level)?;
    let running = tokio::select! {
        started = Running::start(flags) => started?,
        () = signals.stop() => return Ok(()),
    };
    running.until_stopped(signals).await
}

impl Running {
    /// Ends once the process is serving.
    pub async fn start(mut flags: ProviderFlags) -> Result<Self> {
        let mut registry = Registry::with_prefix(METRIC_PREFIX);
        let metrics = Metrics::new(&mut registry);
        let api_metrics = Arc::new(ApiMetrics::new(&mut registry));
        let panics = metrics.panics.clone();
        let observer = Observer::new(&mut registry, panics.clone());
        let Prepared {
            backend,
            offering_set,
            activities,
            cloud_check,
            go_state,
            tls,
            tokens,
            storage,
            scratch,
        } = preflight::prepare(&mut flags, &metrics).await?;
        let store = storage.store.clone();
        let timing = flags.timing.timing();
        let process = describe(&flags, backend);

        let (store_status, status_receiver) = watch::channel(Err(store::Error::Closed));
        let api = ApiContext {
            inventory: Arc::new(Inventory::new(store.clone(), &flags.provider)),
            store: store.clone(),
            status_receiver: status_receiver.clone(),
            provider: flags.provider.as_str().into(),
            has_started: Arc::default(),
            stopping: CancellationToken::new(),
        };
        let mut running = Self {
            admin: Admin {
                api: api.clone(),
                step_names: workflows::step_names,
                eur_usd: flags.offerings.eur_usd,
            },
            grpc_address: None,
            admin_address: None,
            backend,
            id: process.id.clone(),
            offering_set: offering_set.map(watch::Sender::new),
            cloud_check,
            close_grpc: CancellationToken::new(),
            graceful: JoinSet::new(),
            background: JoinSet::new(),
            storage: (storage, scratch),
            flags: flags.clone(),
        };
        let metrics_addr = flags.listeners.metrics_addr.as_deref();
        let probes = Probes {
            admin: running.admin.clone(),
            registry: registry.into(),
            reports_fleet: flags.role.serves(),
            shows_public_peers: metrics_addr.is_some(),
        };
        let listener = ports::metrics(metrics_addr).await?;
        let metrics_address = listener
            .map(|it| running.serve_http(it, health::router(probes)))
            .transpose()?;
        let token_file = running.serve_admin(tokens).await?;
        running.watch_redis_settings(panics.clone());

        let concurrency = process.concurrency;
        let needs_rebuild = backend == Backend::Ovh || go_state.is_some();
        let offering_set = running.offering_set.as_ref().map(watch::Sender::subscribe);
        let heartbeat = Heartbeat {
            store: store.clone(),
            process,
            lease: timing.lease,
            needs_rebuild,
            metrics: metrics.clone(),
            offering_set,
            store_status,
        };
        running
            .background
            .spawn(async move { heartbeat.run().await });

        if let Some(activities) = activities {
            let worker = running.id.clone();
            let provider = flags.provider.clone();
            let is_durable = flags.storage.is_durable();
            let activities = activities.observed_by(api_metrics.clone());
            let worker_context = Arc::new(WorkerContext {
                store,
                activities,
                timing,
                metrics,
                name: worker,
                provider,
                is_durable,
                settings: backend::node_settings(&flags.nodes),
                eur_usd: flags.offerings.eur_usd,
                status_receiver,
            });
            let prices = flags
                .offerings
                .price_source(backend, flags.cloud.region.as_ref())
                .map(|source| PriceFeed::new(source, flags.offerings.price_refresh, api_metrics));
            running.background.spawn(leader::lead(
                worker_context.clone(),
                LeaderConfig { prices, go_state },
            ));
            let working = worker::run_worker(
                worker_context,
                workflows::runner_of,
                concurrency,
                api.stopping.clone(),
            );
            running.graceful.spawn(async { Ok(working.await?) });
        }
        if flags.role.serves() {
            running.load(panics).await;
            running.serve_grpc(observer, tls).await?;
        }
        api.has_started.store(true, Ordering::Relaxed);
        running.announce(metrics_address, token_file);
        Ok(running)
    }

    async fn serve_grpc(&mut self, observer: Observer, tls: Option<Tls>) -> Result<()> {
        let api = &self.admin.api;
        let listeners = &self.flags.listeners;
        let address = &listeners.addr;
        let listener = go_style::listen(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another --addr"))?;
        self.grpc_address = Some(listener.local_addr()?);
        let timeouts = self.flags.timing.timeouts();
        let provider = Provider {
            api: api.clone(),
            timeouts,
            access: listeners.access(),
            observer,
        };
        let listening = Listening {
            listener,
            tls,
            has_reflection: listeners.reflection,
            close: self.close_grpc.clone(),
        };
        api.has_started.store(true, Ordering::Relaxed);
        self.graceful.spawn(grpc::serve(provider, listening));
        Ok(())
    }

    fn serve_http(&mut self, listener: TcpListener, router: axum::Router) -> Result<SocketAddr> {
        let bound = listener.local_addr()?;
        self.background.spawn(http::serve(listener, router));
        Ok(bound)
    }

    /// Gives the file of the token that it made, if it needed one.
    async fn serve_admin(&mut self, mut tokens: Tokens) -> Result<Option<PathBuf>> {
        let Some(listener) = ports::admin(&self.flags.listeners.admin_addr).await? else {
            return Ok(None);
        };
        let scratch = self.storage.1.path().to_owned();
        let mut token_file = None;
        if self.backend == Backend::Ovh && tokens.full.is_none() {
            (tokens.full, token_file) = Some(local_provider::make_token(&scratch)?).unzip();
        }
        let address = self.serve_http(listener, admin::router(self.admin.clone(), tokens))?;
        self.admin_address = Some(address);
        let note = LocalProvider {
            provider: self.flags.provider.clone(),
            store: self.admin.api.store.redis().address().to_string(),
            admin_addr: go_style::dialable(&address.to_string()),
            ..LocalProvider::default()
        };
        note.announce(&scratch).map(|()| token_file)
    }

    /// A shared Redis can be reconfigured under us.
    fn watch_redis_settings(&mut self, panics: Counter) {
        if self.backend == Backend::Fake || self.flags.storage.redis_url.is_none() {
            return;
        }
        let store = self.admin.api.store.clone();
        let interval = self.flags.timing.timing().scale(REDIS_SETTINGS_INTERVAL);
        self.background.spawn(async move {
            let schedule = Schedule::new(
                "redis-settings",
                "reading Redis's settings",
                interval,
                SHORT_PASS,
            );
            let review = async || Ok(store.redis().risks().await.map(drop)?);
            Supervisor {
                store: None,
                panics,
            }
            .run(schedule, || review)
            .await;
        });
    }

    /// Clients take an open port to mean ready, so it stays shut until the slots are there and in memory.
    async fn load(&mut self, panics: Counter) {
        let api = self.admin.api.clone();
        let can_open_it = self.flags.role.works();
        let ours = self
            .offering_set
            .as_ref()
            .map(|offering_set| crate::domain::offering::digest(&offering_set.borrow().offerings));
        let mut status_receiver = api.status_receiver.clone();
        let began = tokio::time::Instant::now();
        loop {
            let has_waited = began.elapsed() >= OPENING_PATIENCE;
            let is_done = match &*status_receiver.borrow_and_update() {
                Ok(store_status) => match store_status.state {
                    StoreState::Open => {
                        has_waited
                            || (Some(&store_status.offerings) == ours.as_ref()
                                && !store_status.has_unsynced_slots)
                    }
                    StoreState::AwaitingOfferings => false,
                    StoreState::AwaitingRebuild => has_waited && !can_open_it,
                    StoreState::Restored => began.elapsed() >= COMPARING_PATIENCE,
                    StoreState::Disputed(_) | StoreState::Incompatible(_) => true,
                },
                Err(_) => has_waited,
            };
            if is_done || status_receiver.changed().await.is_err() {
                break;
            }
        }
        // If it cannot be loaded now, each List says why.
        drop(api.inventory.current().await);
        self.background.spawn(async move {
            let schedule = Schedule::new(
                "inventory",
                "keeping the inventory current",
                CATCH_UP_INTERVAL,
                LONG_PASS,
            );
            let catch_up = async || match api.inventory.current().await {
                Ok(_) | Err(store::Error::Closed) => Ok(()),
                Err(error) => Err(error.into()),
            };
            Supervisor {
                store: None,
                panics,
            }
            .run(schedule, || catch_up)
            .await;
        });
    }

    fn announce(&self, metrics_address: Option<SocketAddr>, token_file: Option<PathBuf>) {
        let ovh_backend: &str = self.backend.into();
        if self.backend == Backend::Fake {
            tracing::warn!(
                ovh_backend,
                "running on the FAKE backend: no real server is made; set --region for the real one"
            );
        }
        let [addr, metrics_addr, admin_addr] =
            [self.grpc_address, metrics_address, self.admin_address]
                .map(|it| it.map(|it| it.to_string()));
        let provider = &self.flags.provider;
        let role = self.flags.role;
        let process = &self.id;
        let state = self
            .flags
            .storage
            .data()
            .filter(|_| self.flags.storage.redis_url.is_none());
        let [state, admin_token_file] =
            [state, token_file].map(|path| path.map(|path| path.display().to_string()));
        tracing::info!(ovh_backend, provider, %role, addr, metrics_addr, admin_addr, admin_token_file, state, process,
            version = VERSION, "serving");
    }

    pub async fn until_stopped(mut self, mut signals: Signals) -> Result<()> {
        loop {
            tokio::select! {
                _ = signals.terminate.recv() => break,
                _ = signals.interrupt.recv() => break,
                _ = signals.hang_up.recv() => tokio::select! {
                    () = self.reload() => {}
                    () = signals.stop() => break,
                },
                // A process with a part missing would look healthy, and any other can take its work.
                Some(ended) = self.graceful.join_next() => bail!("a part of the provider stopped: {ended:?}"),
                Some(ended) = self.background.join_next() => bail!("a background loop stopped: {ended:?}"),
            }
        }
        tracing::info!("stopping");
        let api = self.admin.api.clone();
        api.stopping.cancel();
        let finishing = async {
            if self.grpc_address.is_some() {
                tokio::time::sleep(self.flags.timing.shutdown_delay).await;
            }
            self.close_grpc.cancel();
            let all_ended = async { while self.graceful.join_next().await.is_some() {} };
            if tokio::time::timeout(STOPPING_PATIENCE, all_ended)
                .await
                .is_err()
            {
                tracing::warn!("stopping without waiting any longer for the work in flight");
            }
            self.background.shutdown().await;
            let _ =
                tokio::time::timeout(Duration::from_secs(1), api.store.deregister(&self.id)).await;
        };
        tokio::select! {
            () = finishing => tracing::info!("stopped"),
            () = signals.stop() => tracing::warn!("told to stop again, so stopping at once"),
        }
        Ok(())
    }

    async fn reload(&self) {
        let Some(offering_set) = &self.offering_set else {
            return;
        };
        let mut problems = Problems::default();
        let loaded = problems.take_all(offerings::load(&self.flags, self.backend).await);
        if let (Some(loaded), Some(check)) = (&loaded, &self.cloud_check) {
            problems
                .check_cloud(check, &first_specs(&loaded.offerings), false)
                .await;
        }
        let Some(loaded) = loaded.filter(|_| problems.errors.is_empty()) else {
            return tracing::error!(
                error = problems.errors.join("; "),
                "the offerings stay as they were"
            );
        };
        for warning in offerings::warnings(&loaded.offerings)
            .into_iter()
            .chain(problems.warnings)
        {
            tracing::warn!("{warning}");
        }
        tracing::info!(
            offerings = loaded.offerings.len(),
            "read the offerings again"
        );
        drop(offering_set.send_replace(loaded));
    }
}

fn describe(flags: &ProviderFlags, backend: Backend) -> Process {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    Process {
        id: format!("{host}-{}", &nonce()[..4]),
        role: flags.role.to_string(),
        version: VERSION.into(),
        backend: backend.to_string(),
        concurrency: if flags.role.works() {
            flags.concurrency.into()
        } else {
            0
        },
        ..Process::default()
    }
}
