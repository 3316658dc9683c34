//! Everything that can refuse to start, before anything is written or served.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::{backend, cloud_check::CloudCheck, scratch::Scratch, state_file, storage::Storage};
use crate::{
    activities::{Activities, fake::Fake},
    api::{admin::Tokens, grpc::tls::Tls},
    config::{
        flags::{Backend, ProviderFlags, Role},
        offerings,
        problems::Problems,
    },
    domain::{go_state::GoState, machine_spec::first_specs, offering::OfferingSet},
    store::processes::status::StoreState,
    workflows::{adapters::StoreCoordinator, metrics::Metrics},
};

pub struct Prepared {
    pub backend: Backend,
    pub offering_set: Option<OfferingSet>,
    /// Absent in a front end, which needs no credentials.
    pub activities: Option<Activities>,
    pub cloud_check: Option<CloudCheck>,
    pub go_state: Option<GoState>,
    pub tls: Option<Tls>,
    pub tokens: Tokens,
    pub storage: Storage,
    /// Last, since the embedded Redis has its socket here.
    pub scratch: Scratch,
}

/// What needs neither Redis nor the cloud. `doctor` checks the same.
pub struct Settings {
    pub offering_set: Option<OfferingSet>,
    pub tls: Option<Tls>,
    pub tokens: Tokens,
}

/// It also gives the real backend its default place for the store.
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
    if role.serves() || flags.offerings.offerings.is_some() {
        offering_set = problems.take_all(offerings::load(flags, backend).await);
    }
    problems.warnings.extend(
        offering_set
            .iter()
            .flat_map(|offering_set| offerings::warnings(&offering_set.offerings)),
    );
    if backend == Backend::Ovh {
        if role.serves() {
            flags.listeners.check_authentication(problems);
        }
        if role == Role::All {
            problems.take(flags.storage.choose_default_state(&flags.provider));
        }
        if flags.storage.state_in_memory && !flags.storage.is_durable() {
            let loss = "with --state-in-memory, a restart loses calls in flight, fence marks and shard metadata";
            problems.warnings.push(loss.into());
        }
    }
    let tls = role
        .serves()
        .then(|| problems.take(flags.listeners.tls()))
        .flatten()
        .flatten();
    Settings {
        offering_set,
        tls,
        tokens: problems.take(flags.listeners.tokens()).unwrap_or_default(),
    }
}

pub async fn prepare(flags: &mut ProviderFlags, metrics: &Metrics) -> Result<Prepared> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let scratch = Scratch::new()?;
    let mut problems = Problems::default();
    let Settings {
        offering_set,
        tls,
        tokens,
    } = check_settings(flags, backend, &mut problems).await;
    let flags = &*flags;
    let is_real_worker = backend == Backend::Ovh && flags.role.works();
    let nodes = is_real_worker
        .then(|| backend::nodes(&flags.nodes, scratch.path(), &mut problems))
        .flatten();
    if !is_real_worker {
        problems.ensure_no_errors()?;
    }

    let reached = async {
        let storage = Storage::open(flags, scratch.path(), backend == Backend::Ovh)?;
        let store_state = storage.reach(backend).await?;
        let refusal = store_state
            .as_ref()
            .filter(|it| matches!(it, StoreState::Incompatible(_)))
            .and_then(StoreState::why_unavailable);
        ensure!(refusal.is_none(), refusal.unwrap_or_default());
        Ok((storage, store_state))
    };
    let Some((storage, store_state)) =
        problems.take(reached.await.map_err(|error| format!("{error:#}")))
    else {
        return Err(problems.ensure_no_errors().expect_err("there is a problem"));
    };
    storage.check(flags, backend, &mut problems).await;
    let (store, has_state) = (
        &storage.store,
        matches!(store_state, Some(StoreState::Open | StoreState::Restored)),
    );
    let go_state = if has_state || !flags.role.works() {
        None
    } else {
        problems.take(state_file::go_state_at(flags)).flatten()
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
            let specs: Vec<_> = match &offering_set {
                Some(offering_set) => first_specs(&offering_set.offerings),
                None => store
                    .offerings()
                    .await?
                    .into_iter()
                    .map(|published| published.machine_spec)
                    .collect(),
            };
            let check = cloud_check.insert(CloudCheck::new(cloud, &flags.nodes, nodes.as_ref()));
            problems.check_cloud(check, &specs, !has_state).await;
            activities = nodes.map(|nodes| nodes.with(check.cloud.clone()));
        }
    }
    problems.ensure_no_errors()?;
    if backend == Backend::Fake && flags.role.works() {
        let fake = Fake::new(Arc::new(store.clone()), flags.cloud.fake_pace);
        for (region, server) in go_state.iter().flat_map(GoState::servers) {
            fake.plant(&region, &server).await?;
        }
        activities = Some(fake.into_activities());
    }
    for warning in problems.warnings {
        tracing::warn!("{warning}");
    }
    Ok(Prepared {
        backend,
        offering_set: offering_set.filter(|_| flags.role.serves()),
        activities,
        cloud_check,
        go_state,
        tls,
        tokens,
        storage,
        scratch,
    })
}
