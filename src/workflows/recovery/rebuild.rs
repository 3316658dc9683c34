//! Fills an empty store from the servers that exist, before it serves anything.
//!
//! An empty List would tell the shard that its whole fleet had gone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

use super::{catch_up, go_import, other_regions};
use crate::{
    activities::{Cloud, Filter, Outcome},
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        flavor,
        ids::{MachineId, OperationId, Region},
        lifecycle::{CallKind, Failure, WorkflowKind},
        machine::{Binding, Host, Machine, Phase},
        machine_spec::MachineSpec,
        millis,
        offering::{CloudFacts, OfferingSpec, Price},
        operation::{Journal, StoredInput},
        server::{ForeignServers, Origin, Owner, Ownership, Server, Status},
    },
    store::{
        machines::recovery::{RecoveredMachine, RecoveredOperation},
        processes::status::StoreState,
    },
    workflows::{
        WorkerContext,
        controllers::{LeaderConfig, exposure, supervisor::Controller, supply},
    },
};

/// A shard reads a price when it first sees a slot, so the live one is worth a short wait.
const PRICE_PATIENCE: Duration = Duration::from_secs(5);
/// For a server whose flavor is neither offered nor listed. A machine's price must be above 0.
const UNKNOWN_USD_PER_HOUR: f64 = 1.0;

/// Each server, with its region.
pub type Fleet = Vec<(Region, Server)>;

/// The leader's one loop while the store is closed.
pub struct Opening<'a> {
    worker: &'a WorkerContext,
    config: &'a LeaderConfig,
    /// As the last pass found it.
    store_state: Option<StoreState>,
    /// Absent while only a person can open it.
    pause: Option<Duration>,
}

impl<'a> Opening<'a> {
    pub fn new(worker: &'a WorkerContext, config: &'a LeaderConfig) -> Self {
        Self {
            worker,
            config,
            store_state: None,
            pause: None,
        }
    }
}

#[async_trait]
impl Controller for Opening<'_> {
    async fn run_once(&mut self) -> Outcome {
        let (worker, timing) = (self.worker, self.worker.timing);
        self.pause = Some(timing.poll * 2);
        let store_status = worker.status_receiver.borrow().clone()?;
        self.store_state = Some(store_status.state.clone());
        self.pause = match (store_status.state, store_status.gap) {
            (StoreState::AwaitingRebuild | StoreState::Disputed(_), _) => {
                survey(worker, self.config)
                    .await?
                    .is_none()
                    .then_some(timing.lease)
            }
            (StoreState::Restored, Some(gap)) => catch_up::close(worker, &gap)
                .await
                .map(|()| Some(timing.lease))?,
            _ => Some(timing.poll),
        };
        Ok(())
    }

    async fn rest(&mut self, interval: Duration) {
        let has_moved_on = |now: &StoreState| {
            Some(now) != self.store_state.as_ref() && !matches!(now, StoreState::Disputed(_))
        };
        let mut status_receiver = self.worker.status_receiver.clone();
        let moved_on =
            status_receiver.wait_for(|it| it.as_ref().is_ok_and(|it| has_moved_on(&it.state)));
        let _ = tokio::time::timeout(self.pause.unwrap_or(interval), moved_on).await;
    }
}

/// Gives the servers that keep the store closed, if there are any.
async fn survey(worker: &WorkerContext, config: &LeaderConfig) -> Outcome<Option<ForeignServers>> {
    let (store, ownership) = (
        worker.status_receiver.borrow().clone()?.store,
        worker.ownership()?,
    );
    let mut regions: BTreeSet<_> = worker
        .store
        .offerings()
        .await?
        .into_iter()
        .map(|it| it.machine_spec.region)
        .collect();
    for region in &regions {
        supply::learn(worker, region).await?;
    }
    exposure::learn(worker).await?;
    if let Some(feed) = &config.prices {
        let _ = tokio::time::timeout(PRICE_PATIENCE, feed.refresh(worker)).await;
    }
    supply::tend(worker).await?;
    while worker.store.sync_slots().await? {}

    regions.extend(config.go_state.iter().flat_map(go_import::GoState::regions));
    let mut fleet = list_fleet(&*worker.activities.cloud, &regions).await?;
    if let Some(go_state) = &config.go_state {
        go_state
            .read_unlisted(&*worker.activities.cloud, &mut fleet)
            .await?;
    }
    fleet.extend(other_regions::first_look(worker, &regions).await?);
    if let Some(foreign) = foreign(&ownership, &fleet) {
        worker.store.finish_rebuild(&store, Some(&foreign)).await?;
        return Ok(Some(foreign));
    }

    let recovery = MachineRecovery::of(worker).await?;
    let found = match &config.go_state {
        Some(go_state) => go_state
            .merge(&recovery, &fleet)
            .into_iter()
            .map(|imported| imported.found)
            .collect(),
        None => recovery.machines(&fleet),
    };
    for machine in &found {
        worker.store.add_recovered(&store, machine).await?;
    }
    if let Some(go_state) = &config.go_state {
        go_state.add_marks(&worker.store).await?;
    }
    worker.store.finish_rebuild(&store, None).await?;
    if !found.is_empty() {
        let from = if config.go_state.is_some() {
            "the Go provider's state file"
        } else {
            "the cloud's servers"
        };
        tracing::warn!(
            machines = found.len(),
            "the store was empty, and has been filled from {from}"
        );
    }
    Ok(None)
}

pub async fn list_fleet(cloud: &dyn Cloud, regions: &BTreeSet<Region>) -> Outcome<Fleet> {
    let mut fleet = Fleet::new();
    for region in regions {
        let servers = cloud
            .list(
                region,
                Filter {
                    is_whole: true,
                    ..Filter::default()
                },
            )
            .await?;
        if servers.is_empty() && cloud.quota(region).await?.servers_in_use > 0 {
            let cause =
                format!("Nova lists no server in {region}, though its quota says that some exist");
            return Err(Fault::transient(Code::CloudUnavailable, cause));
        }
        fleet.extend(
            servers
                .into_iter()
                .filter(|server| !server.is_leaving())
                .map(|server| (region.clone(), server)),
        );
    }
    Ok(fleet)
}

pub fn foreign(ownership: &Ownership, fleet: &Fleet) -> Option<ForeignServers> {
    let (mut stores, mut servers, mut in_clusters) = (BTreeSet::new(), 0, 0);
    for (_, server) in fleet {
        if let Owner::Disputed(store) = ownership.owner_of(server) {
            stores.insert(store.clone());
            servers += 1;
            in_clusters += usize::from(server.stamp.is_some());
        }
    }
    (servers > 0).then(|| ForeignServers {
        stores: stores.into_iter().collect(),
        servers,
        in_clusters,
    })
}

/// Says what machine a server must be.
pub struct MachineRecovery {
    pub ownership: Ownership,
    pub specs: Vec<MachineSpec>,
    pub create_timeout: Duration,
    pub eur_usd: f64,
    pub now: Millis,
}

impl MachineRecovery {
    pub async fn of(worker: &WorkerContext) -> Outcome<Self> {
        Ok(Self {
            ownership: worker.ownership()?,
            specs: worker
                .store
                .offerings()
                .await?
                .into_iter()
                .map(|published| published.machine_spec)
                .collect(),
            create_timeout: worker.timing.create_timeout,
            eur_usd: worker.exchange().await?.eur_usd(),
            now: worker.now()?,
        })
    }

    /// Of two servers of one machine it takes the one in a cluster. The reconciler sees to the other.
    pub fn machines(&self, fleet: &Fleet) -> Vec<RecoveredMachine> {
        let rank = |server: &Server| {
            (
                server.stamp.is_none(),
                server.status == Status::Error,
                server.created,
            )
        };
        let mut best: BTreeMap<&MachineId, (&Region, &Server, &Origin)> = BTreeMap::new();
        for (region, server) in fleet {
            if let Owner::Ours(origin) = self.ownership.owner_of(server)
                && best
                    .get(&origin.machine)
                    .is_none_or(|(_, other, _)| rank(server) < rank(other))
            {
                best.insert(&origin.machine, (region, server, origin));
            }
        }
        best.into_values()
            .map(|(region, server, origin)| self.machine(region, server, origin))
            .collect()
    }

    pub fn machine(&self, region: &Region, server: &Server, origin: &Origin) -> RecoveredMachine {
        let host = Host::found(&origin.machine, server);
        let launch = origin.operation.clone().unwrap_or_else(OperationId::mint);
        let mut latest = vec![(CallKind::Create, launch.clone())];
        latest.extend(server.stamp.as_ref().map(|it| {
            (
                CallKind::Configure,
                it.operation.clone().unwrap_or_else(OperationId::mint),
            )
        }));
        let binding = server.stamp.as_ref().map(|it| Binding {
            cluster: it.cluster.clone(),
            metadata: BTreeMap::new(),
        });

        let spec = self.spec(&origin.flavor, region);
        let (mut code, mut under_way) = (None, None);
        let phase = match (binding, server.status) {
            // Whatever its status, a server in a cluster is never made IDLE, which would let the shard delete it.
            (Some(binding), _) => Phase::Configured(host, binding),
            (None, Status::Building) => {
                let mut journal = Journal::default();
                journal.position.step = Some("active".into());
                journal.position.since = self.now;
                let timeout_ms = spec
                    .launch_options
                    .create_timeout_ms
                    .unwrap_or(millis(self.create_timeout));
                let input = StoredInput {
                    timeout_ms,
                    ..StoredInput::default()
                };
                under_way = Some(RecoveredOperation {
                    id: launch,
                    workflow: WorkflowKind::Create,
                    input,
                    journal,
                });
                Phase::Creating(Some(host))
            }
            (None, Status::Error) => {
                let failure = if origin.operation.is_some() {
                    Failure::Create
                } else {
                    Failure::Unknown
                };
                (code, under_way) = (Some(Code::ServerError), Some(clean_up_operation(failure)));
                Phase::Failed {
                    host: Some(host),
                    binding: None,
                    error: Fault::rejected(Code::ServerError, server.error()).to_string(),
                }
            }
            (None, _) => Phase::Idle(host),
        };
        let machine = Machine {
            id: origin.machine.clone(),
            spec,
            phase,
            since: 0,
            is_withdrawn: false,
        };
        RecoveredMachine {
            machine,
            code,
            latest,
            operation: under_way,
        }
    }

    pub fn offered_spec(&self, flavor: &str, region: &Region) -> Option<&MachineSpec> {
        self.specs
            .iter()
            .find(|spec| spec.flavor.eq_ignore_ascii_case(flavor) && spec.region == *region)
    }

    pub fn spec(&self, flavor: &str, region: &Region) -> Arc<MachineSpec> {
        Arc::new(
            self.offered_spec(flavor, region)
                .cloned()
                .unwrap_or_else(|| {
                    let usd = flavor::listed(flavor)
                        .map_or(UNKNOWN_USD_PER_HOUR, |it| it.eur_per_hour * self.eur_usd);
                    OfferingSpec::plain(flavor, region.clone(), Price::Fallback(usd))
                        .machine_spec(&CloudFacts::default())
                }),
        )
    }
}

/// The operation that a machine found FAILED must have.
pub fn clean_up_operation(failure: Failure) -> RecoveredOperation {
    let input = StoredInput {
        failure: Some(failure),
        ..StoredInput::default()
    };
    RecoveredOperation {
        id: OperationId::mint(),
        workflow: WorkflowKind::CleanUp,
        input,
        journal: Journal::default(),
    }
}
