//! Everything that can refuse to start, before anything is written or served.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow, bail};

use super::{
    backend,
    cloud_check::{CloudCheck, Occasion},
    scratch::Scratch,
    state_file,
    storage::Storage,
};
use crate::{
    activities::{Activities, fake::Fake},
    api::{admin::Tokens, grpc::tls::Tls},
    config::{
        flags::{Backend, ProviderFlags, Role},
        offerings,
        problems::Problems,
    },
    domain::{
        go_state::GoState,
        machine_spec::{MachineSpec, first_specs},
        offering::OfferingSet,
    },
    store::{Store, processes::status::StoreState},
    workflows::{adapters::StoreCoordinator, metrics::Metrics},
};

pub struct Prepared {
    pub backend: Backend,
    pub offering_set: Option<OfferingSet>,
    /// Absent in a front end, which needs no credentials.
    pub activities: Option<Activities>,
    pub cloud_check: Option<CloudCheck>,
    pub go_state: Option<GoState>,
    pub tls: Option<Arc<Tls>>,
    pub tokens: Tokens,
    pub storage: Storage,
    /// It is dropped last, because the embedded Redis has its socket in this folder.
    pub scratch: Scratch,
}

/// The settings that can be checked without Redis or the cloud. `doctor` checks them too.
pub struct Settings {
    pub offering_set: Option<OfferingSet>,
    pub tls: Option<Arc<Tls>>,
    pub tokens: Tokens,
}

/// Checks the settings, and sets the default `--state` for the real backend.
pub async fn check_settings(
    flags: &mut ProviderFlags,
    backend: Backend,
    problems: &mut Problems,
) -> Settings {
    let role = flags.role;
    if role != Role::All && flags.storage.redis_url.is_none() {
        problems.errors.push(format!(
            "--role={role} needs --redis-url, the Redis that the pool shares"
        ));
    }
    let mut offering_set = None;
    if role.has_api() || flags.offerings.offerings.is_some() {
        offering_set = problems.record_all(offerings::load(flags, backend).await);
    }
    if let Some(offering_set) = &offering_set {
        problems
            .warnings
            .extend(offerings::warnings(&offering_set.offerings));
    }
    if flags.offerings.max_spend.is_some() && !role.has_api() {
        let warning = "a worker obeys the cap that the front ends publish; give them --max-spend";
        problems.warnings.push(warning.into());
    }
    if backend == Backend::Ovh {
        if role.has_api() {
            flags.listeners.check_authentication(problems);
        }
        if role == Role::All {
            problems.record(flags.storage.choose_default_state(&flags.provider));
        }
        if flags.storage.state_in_memory && !flags.storage.is_durable() {
            let loss = "with --state-in-memory, a restart loses calls in flight, fence marks \
                        and shard metadata";
            problems.warnings.push(loss.into());
        }
    }
    let tls = if role.has_api() {
        problems.record(flags.listeners.check_shards());
        problems
            .record(flags.listeners.tls())
            .flatten()
            .map(Arc::new)
    } else {
        None
    };
    Settings {
        offering_set,
        tls,
        tokens: problems
            .record(flags.listeners.tokens())
            .unwrap_or_default(),
    }
}

pub async fn prepare(flags: &mut ProviderFlags, metrics: &Metrics) -> Result<Prepared> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let scratch = Scratch::new()?;
    let mut problems = Problems::default();
    let settings = check_settings(flags, backend, &mut problems).await;
    let flags = &*flags;
    let is_real_worker = backend == Backend::Ovh && flags.role.has_worker();
    let nodes = if is_real_worker {
        backend::nodes(&flags.nodes, scratch.path(), &mut problems)
    } else {
        problems.ensure_no_errors()?;
        None
    };

    let opened = open_storage(flags, backend, scratch.path()).await;
    let Some((storage, state)) = problems.record(opened.map_err(|error| format!("{error:#}")))
    else {
        return Err(problems.ensure_no_errors().expect_err("there is a problem"));
    };
    storage.check(flags, backend, &mut problems).await;
    let store = &storage.store;
    let has_state = matches!(state, Some(StoreState::Open | StoreState::Restored));
    let go_state = if has_state || !flags.role.has_worker() {
        None
    } else {
        problems.record(state_file::read_go_state(flags)).flatten()
    };

    let mut activities = None;
    let mut cloud_check = None;
    if is_real_worker {
        let coordinator = StoreCoordinator::new(
            store.clone(),
            flags.cloud.request_interval(),
            metrics.clone(),
        );
        if let Some(cloud) = backend::cloud(&flags.cloud, Arc::new(coordinator), &mut problems) {
            let specs = specs_to_check(settings.offering_set.as_ref(), store).await?;
            let check = cloud_check.insert(CloudCheck::new(cloud, &flags.nodes, nodes.as_ref()));
            let occasion = match (has_state, flags.role.has_api()) {
                (false, _) => Occasion::SetUp,
                (true, true) => Occasion::Restart,
                (true, false) => Occasion::InService,
            };
            problems.check_cloud(check, &specs, occasion).await;
            activities = nodes.map(|nodes| nodes.into_activities(check.cloud.clone()));
        }
    }
    problems.ensure_no_errors()?;
    if backend == Backend::Fake && flags.role.has_worker() {
        activities = Some(fake_activities(flags, store, go_state.as_ref()).await?);
    }
    for warning in problems.warnings {
        tracing::warn!("{warning}");
    }
    Ok(Prepared {
        backend,
        offering_set: settings.offering_set.filter(|_| flags.role.has_api()),
        activities,
        cloud_check,
        go_state,
        tls: settings.tls,
        tokens: settings.tokens,
        storage,
        scratch,
    })
}

/// Also returns the store's state, which is `None` if the store is empty.
async fn open_storage(
    flags: &ProviderFlags,
    backend: Backend,
    scratch: &Path,
) -> Result<(Storage, Option<StoreState>)> {
    let storage = Storage::open_to_serve(flags, scratch, backend)?;
    let state = storage.wait_for_redis(backend).await?;
    if let Some(state) = &state
        && matches!(state, StoreState::Incompatible(_))
        && let Some(why) = state.why_unavailable()
    {
        bail!(why);
    }
    Ok((storage, state))
}

/// A worker that has no offerings of its own checks the offerings in the store.
async fn specs_to_check(
    offering_set: Option<&OfferingSet>,
    store: &Store,
) -> Result<Vec<MachineSpec>> {
    if let Some(offering_set) = offering_set {
        return Ok(first_specs(&offering_set.offerings));
    }
    let published = store.offerings().await?;
    Ok(published
        .into_iter()
        .map(|offering| offering.machine_spec)
        .collect())
}

/// The fake cloud starts with the servers that the Go provider's state file names.
async fn fake_activities(
    flags: &ProviderFlags,
    store: &Store,
    go_state: Option<&GoState>,
) -> Result<Activities> {
    let fake = Fake::new(Arc::new(store.clone()), flags.cloud.fake_pace);
    if let Some(go_state) = go_state {
        for (region, server) in go_state.servers() {
            fake.insert_server(&region, &server).await?;
        }
    }
    Ok(fake.into_activities())
}
