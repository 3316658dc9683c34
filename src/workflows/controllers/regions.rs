//! Keeps the offerings' slots right, and runs a watcher and a reconciler for each region, so that
//! an outage in one region delays no other region.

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
    supervisor::{Controller, LONG_PASS_TIMEOUT, Schedule, Supervisor},
    supply,
    watcher::{IDLE_POLL_INTERVAL, Watcher},
};
use crate::{
    activities::Outcome,
    domain::{finding::Report, ids::Region},
    store::findings::Topic,
    workflows::worker_context::WorkerContext,
};

/// Regions in which another controller has found our servers.
pub type NewRegions = watch::Sender<Vec<Region>>;

pub struct Regions {
    worker: Arc<WorkerContext>,
    /// The names of the controllers that belong to no region.
    other_controllers: Vec<String>,
    discovered: NewRegions,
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
        discovered: NewRegions,
    ) -> Self {
        Self {
            worker,
            other_controllers,
            discovered,
            running: BTreeMap::new(),
            has_begun: false,
        }
    }

    /// The regions that have machines or findings, whether or not an offering still names them.
    /// If the reconciler is off, this clears the findings, since no pass would ever clear them.
    async fn regions_in_use(&self) -> Outcome<BTreeSet<Region>> {
        let store = &self.worker.store;
        let mut regions = BTreeSet::new();
        let is_reconciling = !self.worker.timing.reconcile_interval.is_zero();
        for (region, report) in store.reports().await? {
            if !is_reconciling {
                store.save_report(&region, &Report::default()).await?;
            } else if !report.findings.is_empty() {
                regions.insert(region);
            }
        }
        if !is_reconciling {
            store.save_findings(Topic::Nodes, &[]).await?;
        }
        let records = store.occupied().await?;
        for machine in records.into_values().flatten() {
            regions.insert(machine.spec.region.clone());
        }
        Ok(regions)
    }

    /// A controller that was stopped on purpose must not show as overdue.
    async fn forget_stopped_controllers(&self) -> Outcome {
        let mut running = self.other_controllers.clone();
        for region in self.running.keys() {
            running.push(watcher_schedule(&self.worker, region).name);
            if let Some(schedule) = reconciler_schedule(&self.worker, region) {
                running.push(schedule.name);
            }
        }
        let recorded = self.worker.store.controllers().await?;
        for name in recorded.keys() {
            if !running.contains(name) {
                self.worker.store.forget_controller(name).await?;
            }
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
            .any(|(region, controllers)| controllers.is_vacant() && !wanted.contains(region));
        if !self.has_begun || may_drop {
            wanted.extend(self.regions_in_use().await?);
            self.has_begun = true;
        }
        wanted.extend(self.discovered.send_replace(Vec::new()));
        self.running.retain(|region, controllers| {
            let is_droppable = may_drop && controllers.is_vacant();
            wanted.contains(region) || !is_droppable
        });
        for region in wanted {
            self.running.entry(region).or_insert_with_key(|region| {
                start_controllers(self.worker.clone(), region.clone())
            });
        }
        self.forget_stopped_controllers().await
    }
}

fn watcher_schedule(worker: &WorkerContext, region: &Region) -> Schedule {
    let name = format!("watcher/{region}");
    let doing = format!("watching {region}");
    let interval = worker.timing.scale(IDLE_POLL_INTERVAL);
    Schedule::new(&name, &doing, interval, LONG_PASS_TIMEOUT)
}

/// Returns `None` if the reconciler is off.
fn reconciler_schedule(worker: &WorkerContext, region: &Region) -> Option<Schedule> {
    let interval = worker.timing.reconcile_interval;
    if interval.is_zero() {
        return None;
    }
    let name = format!("reconciler/{region}");
    let doing = format!("reconciling {region}");
    Some(Schedule::new(&name, &doing, interval, LONG_PASS_TIMEOUT))
}

fn start_controllers(worker: Arc<WorkerContext>, region: Region) -> RegionControllers {
    let is_vacant = Arc::<AtomicBool>::default();
    let shared_is_vacant = is_vacant.clone();
    let task = tokio::spawn(async move {
        let worker = &*worker;
        let region = &region;
        let wake_up = &Notify::new();
        let is_vacant = &*shared_is_vacant;
        let supervisor = Supervisor::of(worker);
        let new_watcher = || Watcher::new(worker, region, wake_up);
        let new_reconciler = || Reconciler {
            worker,
            region,
            wake_up,
            is_vacant,
            last_pass_ended: None,
        };
        let watching = supervisor.run(watcher_schedule(worker, region), new_watcher);
        let reconciling = async {
            if let Some(schedule) = reconciler_schedule(worker, region) {
                supervisor.run(schedule, new_reconciler).await;
            }
        };
        tokio::join!(watching, reconciling);
    });
    RegionControllers {
        is_vacant,
        _task: AbortOnDropHandle::new(task),
    }
}
