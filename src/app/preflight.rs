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
        problems::Checkup,
    },
    domain::{go_state::GoState, machine_spec::first_shapes},
    store::{offerings::Proposal, processes::Standing},
    workflows::{adapters::StorePool, metrics::Metrics},
};

pub struct Prepared {
    pub backend: Backend,
    pub proposal: Option<Proposal>,
    /// Absent in a front end, which needs no credentials.
    pub activities: Option<Activities>,
    pub cloud_check: Option<CloudCheck>,
    pub legacy: Option<GoState>,
    pub tls: Option<Tls>,
    pub tokens: Tokens,
    pub storage: Storage,
    /// Last, since the embedded Redis has its socket here.
    pub scratch: Scratch,
}

/// What needs neither Redis nor the cloud. `doctor` checks the same.
pub struct Settings {
    pub proposal: Option<Proposal>,
    pub tls: Option<Tls>,
    pub tokens: Tokens,
}

/// It also gives the real backend its default place for the store.
pub async fn check_settings(
    flags: &mut ProviderFlags,
    backend: Backend,
    checkup: &mut Checkup,
) -> Settings {
    let role = flags.role;
    if role != Role::All && flags.storage.redis_url.is_none() {
        checkup.problems.push(format!(
            "--role={role} needs --redis-url, the Redis that the pool shares"
        ));
    }
    let mut proposal = None;
    if role.serves() || flags.offerings.offerings.is_some() {
        proposal = checkup.take_all(offerings::load(flags, backend).await);
    }
    checkup.warnings.extend(
        proposal
            .iter()
            .flat_map(|proposal| offerings::warnings(&proposal.offerings)),
    );
    if backend == Backend::Ovh {
        if role.serves() {
            flags.listeners.check_authentication(checkup);
        }
        if role == Role::All {
            checkup.take(flags.storage.choose_default_state(&flags.provider));
        }
        if flags.storage.state_in_memory && !flags.storage.is_durable() {
            let loss = "with --state-in-memory, a restart loses calls in flight, fence marks and shard metadata";
            checkup.warnings.push(loss.into());
        }
    }
    let tls = role
        .serves()
        .then(|| checkup.take(flags.listeners.tls()))
        .flatten()
        .flatten();
    Settings {
        proposal,
        tls,
        tokens: checkup.take(flags.listeners.tokens()).unwrap_or_default(),
    }
}

pub async fn prepare(flags: &mut ProviderFlags, metrics: &Metrics) -> Result<Prepared> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let (scratch, mut checkup) = (Scratch::new()?, Checkup::default());
    let Settings {
        proposal,
        tls,
        tokens,
    } = check_settings(flags, backend, &mut checkup).await;
    let flags = &*flags;
    let is_real_worker = backend == Backend::Ovh && flags.role.works();
    let nodes = is_real_worker
        .then(|| backend::nodes(&flags.nodes, scratch.path(), &mut checkup))
        .flatten();
    if !is_real_worker {
        checkup.verdict()?;
    }

    let reached = async {
        let storage = Storage::open(flags, scratch.path(), backend == Backend::Ovh)?;
        let standing = storage.reach(backend).await?;
        let refusal = standing
            .as_ref()
            .filter(|it| matches!(it, Standing::Incompatible(_)))
            .and_then(Standing::obstacle);
        ensure!(refusal.is_none(), refusal.unwrap_or_default());
        Ok((storage, standing))
    };
    let Some((storage, standing)) =
        checkup.take(reached.await.map_err(|error| format!("{error:#}")))
    else {
        return Err(checkup.verdict().expect_err("there is a problem"));
    };
    storage.check(flags, backend, &mut checkup).await;
    let (store, has_state) = (
        &storage.store,
        matches!(standing, Some(Standing::Open | Standing::Restored)),
    );
    let legacy = if has_state || !flags.role.works() {
        None
    } else {
        checkup.take(state_file::go_state_at(flags)).flatten()
    };

    let (mut activities, mut cloud_check) = (None, None);
    if is_real_worker {
        let pool = StorePool::new(
            store.clone(),
            flags.cloud.request_interval(),
            metrics.clone(),
        );
        if let Some(cloud) = backend::cloud(&flags.cloud, Arc::new(pool), &mut checkup) {
            let shapes: Vec<_> = match &proposal {
                Some(proposal) => first_shapes(&proposal.offerings),
                None => store
                    .offerings()
                    .await?
                    .into_iter()
                    .map(|published| published.shape)
                    .collect(),
            };
            let check = cloud_check.insert(CloudCheck::new(cloud, &flags.nodes, nodes.as_ref()));
            checkup.check_cloud(check, &shapes, !has_state).await;
            activities = nodes.map(|nodes| nodes.with(check.cloud.clone()));
        }
    }
    checkup.verdict()?;
    if backend == Backend::Fake && flags.role.works() {
        let fake = Fake::new(Arc::new(store.clone()), flags.cloud.fake_pace);
        for (region, server) in legacy.iter().flat_map(GoState::servers) {
            fake.plant(&region, &server).await?;
        }
        activities = Some(fake.into_activities());
    }
    for warning in checkup.warnings {
        tracing::warn!("{warning}");
    }
    Ok(Prepared {
        backend,
        proposal: proposal.filter(|_| flags.role.serves()),
        activities,
        cloud_check,
        legacy,
        tls,
        tokens,
        storage,
        scratch,
    })
}
