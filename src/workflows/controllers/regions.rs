//! Keeps the offerings' slots right, and gives each region loops of its own, so that one's outage delays no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    reconciler::Reconciler,
    supervisor::{Controller, LONG_PASS, Schedule, Supervisor},
    supply,
    watcher::{IDLE_POLL_INTERVAL, Watcher},
};
use crate::{
    activities::Outcome,
    domain::{finding::Report, ids::Region},
    store::findings::Topic,
    workflows::worker_context::WorkerContext,
};

/// Regions that another loop has found our servers in.
pub type NewRegions = watch::Sender<Vec<Region>>;

pub struct Regions {
    worker: Arc<WorkerContext>,
    /// The names of the loops that belong to no region.
    other_controllers: Vec<String>,
    new_regions: NewRegions,
    running: BTreeMap<Region, RegionControllers>,
    has_begun: bool,
}

struct RegionControllers {
    /// The reconciler's last pass found no machine there, and nothing to report.
    is_vacant: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl RegionControllers {
    fn is_vacant(&self) -> bool {
        self.is_vacant.load(Ordering::Relaxed)
    }
}

impl Regions {
    pub fn new(
        worker: Arc<WorkerContext>,
        other_controllers: Vec<String>,
        new_regions: NewRegions,
    ) -> Self {
        Self {
            worker,
            other_controllers,
            new_regions,
            running: BTreeMap::new(),
            has_begun: false,
        }
    }

    /// Those that may no longer be offered, but still have machines or findings.
    async fn left_behind(&self) -> Outcome<BTreeSet<Region>> {
        let store = &self.worker.store;
        let mut regions = BTreeSet::new();
        let is_reconciling = !self.worker.timing.reconcile_interval.is_zero();
        for (region, report) in store.reports().await? {
            if is_reconciling {
                regions.extend((!report.findings.is_empty()).then_some(region));
            } else {
                // Nothing would ever take these back.
                store.save_report(&region, &Report::default()).await?;
            }
        }
        if !is_reconciling {
            store.save_findings(Topic::Nodes, &[]).await?;
        }
        regions.extend(
            store
                .occupied()
                .await?
                .into_values()
                .flatten()
                .map(|machine| machine.spec.region.clone()),
        );
        Ok(regions)
    }

    /// A loop that has stopped on purpose is not overdue.
    async fn forget_stopped_controllers(&self) -> Outcome {
        let mut running = self.other_controllers.clone();
        for region in self.running.keys() {
            let (watcher, reconciler) = schedules(&self.worker, region);
            running.extend(
                [watcher]
                    .into_iter()
                    .chain(reconciler)
                    .map(|schedule| schedule.name),
            );
        }
        for name in self
            .worker
            .store
            .controllers()
            .await?
            .keys()
            .filter(|name| !running.contains(name))
        {
            self.worker.store.forget_controller(name).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Controller for Regions {
    async fn run_once(&mut self) -> Outcome {
        let mut wanted = supply::reconcile(&self.worker).await?;
        // A Create may have come since a reconciler found its region vacant.
        let may_drop = self
            .running
            .iter()
            .any(|(region, it)| it.is_vacant() && !wanted.contains(region));
        if !self.has_begun || may_drop {
            wanted.extend(self.left_behind().await?);
            self.has_begun = true;
        }
        wanted.extend(self.new_regions.send_replace(Vec::new()));
        self.running
            .retain(|region, it| wanted.contains(region) || !(may_drop && it.is_vacant()));
        for region in wanted {
            self.running.entry(region).or_insert_with_key(|region| {
                start_controllers(self.worker.clone(), region.clone())
            });
        }
        self.forget_stopped_controllers().await
    }
}

/// The watcher's, and the reconciler's unless that is off.
fn schedules(worker: &WorkerContext, region: &Region) -> (Schedule, Option<Schedule>) {
    let of = |name: &str, doing: &str, interval| {
        Schedule::new(
            &format!("{name}/{region}"),
            &format!("{doing} {region}"),
            interval,
            LONG_PASS,
        )
    };
    let interval = worker.timing.reconcile_interval;
    let reconciler = (!interval.is_zero()).then(|| of("reconciler", "reconciling", interval));
    (
        of(
            "watcher",
            "watching",
            worker.timing.scale(IDLE_POLL_INTERVAL),
        ),
        reconciler,
    )
}

fn start_controllers(worker: Arc<WorkerContext>, region: Region) -> RegionControllers {
    let is_vacant = Arc::<AtomicBool>::default();
    let vacancy = is_vacant.clone();
    let loops = tokio::spawn(async move {
        let worker = &*worker;
        let region = &region;
        let nudge = &Notify::new();
        let is_vacant = &*vacancy;
        let (supervisor, (watcher, reconciler)) =
            (Supervisor::of(worker), schedules(worker, region));
        let reconciling = async {
            if let Some(schedule) = reconciler {
                supervisor
                    .run(schedule, || Reconciler {
                        worker,
                        region,
                        nudge,
                        is_vacant,
                    })
                    .await;
            }
        };
        tokio::join!(
            supervisor.run(watcher, || Watcher::new(worker, region, nudge)),
            reconciling
        );
    });
    RegionControllers {
        is_vacant,
        _task: AbortOnDropHandle::new(loops),
    }
}
