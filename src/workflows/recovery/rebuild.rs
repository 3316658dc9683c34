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
        lifecycle::{Failure, Kind, Workflow},
        machine::{Binding, Host, Machine, Phase},
        machine_spec::Shape,
        millis,
        offering::{Learnt, Price, Spec},
        operation::{Journal, Terms},
        server::{Origin, Ownership, Server, Status, Title},
    },
    store::{
        machines::recovery::{Found, UnderWay},
        processes::{Foreign, Standing},
    },
    workflows::{
        World,
        controllers::{Duties, exposure, supervisor::Loop, supply},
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
    world: &'a World,
    duties: &'a Duties,
    /// As the last pass found it.
    standing: Option<Standing>,
    /// Absent while only a person can open it.
    pause: Option<Duration>,
}

impl<'a> Opening<'a> {
    pub fn new(world: &'a World, duties: &'a Duties) -> Self {
        Self {
            world,
            duties,
            standing: None,
            pause: None,
        }
    }
}

#[async_trait]
impl Loop for Opening<'_> {
    async fn run_once(&mut self) -> Outcome {
        let (world, timing) = (self.world, self.world.timing);
        self.pause = Some(timing.poll * 2);
        let pulse = world.pulses.borrow().clone()?;
        self.standing = Some(pulse.standing.clone());
        self.pause = match (pulse.standing, pulse.gap) {
            (Standing::Unsurveyed | Standing::Disputed(_), _) => survey(world, self.duties)
                .await?
                .is_none()
                .then_some(timing.lease),
            (Standing::Restored, Some(gap)) => catch_up::close(world, &gap)
                .await
                .map(|()| Some(timing.lease))?,
            _ => Some(timing.poll),
        };
        Ok(())
    }

    async fn rest(&mut self, interval: Duration) {
        let has_moved_on = |now: &Standing| {
            Some(now) != self.standing.as_ref() && !matches!(now, Standing::Disputed(_))
        };
        let mut pulses = self.world.pulses.clone();
        let moved_on = pulses.wait_for(|it| it.as_ref().is_ok_and(|it| has_moved_on(&it.standing)));
        let _ = tokio::time::timeout(self.pause.unwrap_or(interval), moved_on).await;
    }
}

/// Gives the servers that keep the store closed, if there are any.
async fn survey(world: &World, duties: &Duties) -> Outcome<Option<Foreign>> {
    let (store, ownership) = (world.pulses.borrow().clone()?.store, world.ownership()?);
    let mut regions: BTreeSet<_> = world
        .store
        .offerings()
        .await?
        .into_iter()
        .map(|it| it.shape.region)
        .collect();
    for region in &regions {
        supply::learn(world, region).await?;
    }
    exposure::learn(world).await?;
    if let Some(feed) = &duties.prices {
        let _ = tokio::time::timeout(PRICE_PATIENCE, feed.refresh(world)).await;
    }
    supply::tend(world).await?;
    while world.store.align_slots().await? {}

    regions.extend(duties.legacy.iter().flat_map(go_import::GoState::regions));
    let mut fleet = list_fleet(&*world.activities.cloud, &regions).await?;
    if let Some(legacy) = &duties.legacy {
        legacy
            .read_unlisted(&*world.activities.cloud, &mut fleet)
            .await?;
    }
    fleet.extend(other_regions::first_look(world, &regions).await?);
    if let Some(foreign) = foreign(&ownership, &fleet) {
        world.store.end_survey(&store, Some(&foreign)).await?;
        return Ok(Some(foreign));
    }

    let surveyor = Surveyor::of(world).await?;
    let found = match &duties.legacy {
        Some(legacy) => legacy
            .merge(&surveyor, &fleet)
            .into_iter()
            .map(|imported| imported.found)
            .collect(),
        None => surveyor.machines(&fleet),
    };
    for machine in &found {
        world.store.restore(&store, machine).await?;
    }
    if let Some(legacy) = &duties.legacy {
        legacy.restore_marks(&world.store).await?;
    }
    world.store.end_survey(&store, None).await?;
    if !found.is_empty() {
        let from = if duties.legacy.is_some() {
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

pub fn foreign(ownership: &Ownership, fleet: &Fleet) -> Option<Foreign> {
    let (mut stores, mut servers, mut in_clusters) = (BTreeSet::new(), 0, 0);
    for (_, server) in fleet {
        if let Title::Disputed(store) = ownership.title(server) {
            stores.insert(store.clone());
            servers += 1;
            in_clusters += usize::from(server.stamp.is_some());
        }
    }
    (servers > 0).then(|| Foreign {
        stores: stores.into_iter().collect(),
        servers,
        in_clusters,
    })
}

/// Says what machine a server must be.
pub struct Surveyor {
    pub ownership: Ownership,
    pub shapes: Vec<Shape>,
    pub create_timeout: Duration,
    pub eur_usd: f64,
    pub now: Millis,
}

impl Surveyor {
    pub async fn of(world: &World) -> Outcome<Self> {
        Ok(Self {
            ownership: world.ownership()?,
            shapes: world
                .store
                .offerings()
                .await?
                .into_iter()
                .map(|published| published.shape)
                .collect(),
            create_timeout: world.timing.create_timeout,
            eur_usd: world.exchange().await?.eur_usd(),
            now: world.now()?,
        })
    }

    /// Of two servers of one machine it takes the one in a cluster. The reconciler sees to the other.
    pub fn machines(&self, fleet: &Fleet) -> Vec<Found> {
        let rank = |server: &Server| {
            (
                server.stamp.is_none(),
                server.status == Status::Error,
                server.created,
            )
        };
        let mut best: BTreeMap<&MachineId, (&Region, &Server, &Origin)> = BTreeMap::new();
        for (region, server) in fleet {
            if let Title::Ours(origin) = self.ownership.title(server)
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

    pub fn machine(&self, region: &Region, server: &Server, origin: &Origin) -> Found {
        let host = Host::found(&origin.machine, server);
        let launch = origin.operation.clone().unwrap_or_else(OperationId::mint);
        let mut latest = vec![(Kind::Create, launch.clone())];
        latest.extend(server.stamp.as_ref().map(|it| {
            (
                Kind::Configure,
                it.operation.clone().unwrap_or_else(OperationId::mint),
            )
        }));
        let binding = server.stamp.as_ref().map(|it| Binding {
            cluster: it.cluster.clone(),
            metadata: BTreeMap::new(),
        });

        let shape = self.shape(&origin.flavor, region);
        let (mut code, mut under_way) = (None, None);
        let phase = match (binding, server.status) {
            // Whatever its status, a server in a cluster is never made IDLE, which would let the shard delete it.
            (Some(binding), _) => Phase::Configured(host, binding),
            (None, Status::Building) => {
                let mut journal = Journal::default();
                journal.position.step = Some("active".into());
                journal.position.since = self.now;
                let timeout_ms = shape
                    .setup
                    .create_timeout_ms
                    .unwrap_or(millis(self.create_timeout));
                let terms = Terms {
                    timeout_ms,
                    ..Terms::default()
                };
                under_way = Some(UnderWay {
                    operation: launch,
                    workflow: Workflow::Create,
                    terms,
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
                (code, under_way) = (Some(Code::ServerError), Some(recycling(failure)));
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
            shape,
            phase,
            since: 0,
            is_withdrawn: false,
        };
        Found {
            machine,
            code,
            latest,
            under_way,
        }
    }

    pub fn offered_shape(&self, flavor: &str, region: &Region) -> Option<&Shape> {
        self.shapes
            .iter()
            .find(|shape| shape.flavor.eq_ignore_ascii_case(flavor) && shape.region == *region)
    }

    pub fn shape(&self, flavor: &str, region: &Region) -> Arc<Shape> {
        Arc::new(
            self.offered_shape(flavor, region)
                .cloned()
                .unwrap_or_else(|| {
                    let usd = flavor::listed(flavor)
                        .map_or(UNKNOWN_USD_PER_HOUR, |it| it.eur_per_hour * self.eur_usd);
                    Spec::plain(flavor, region.clone(), Price::Fallback(usd))
                        .shape(&Learnt::default())
                }),
        )
    }
}

/// The operation that a machine found FAILED must have.
pub fn recycling(failure: Failure) -> UnderWay {
    let terms = Terms {
        failure: Some(failure),
        ..Terms::default()
    };
    UnderWay {
        operation: OperationId::mint(),
        workflow: Workflow::Recycle,
        terms,
        journal: Journal::default(),
    }
}
