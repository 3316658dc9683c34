//! What a process does while it leads.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

use super::{
    access::{self, Access},
    builds::Builds,
    capacity::Capacity,
    catch_up::CatchUp,
    decommission, exposure, failing_clusters, forgotten, meters, nodes,
    opening::Opening,
    other_regions,
    prices::PriceFeed,
    records,
    regions::{NewRegions, Regions},
    supervisor::{LONG_PASS_TIMEOUT, SHORT_PASS_TIMEOUT, Schedule, Supervisor},
    upkeep::Upkeep,
};
use crate::{
    domain::{
        go_state::GoState, shards::ForgottenPolicy, timing::ScaledDuration, upkeep::policy::Policy,
    },
    store::{
        self,
        processes::status::{StoreStatus, is_open},
    },
    workflows::worker_context::WorkerContext,
};

/// Every process runs this controller, and the processes that have offerings share its record.
pub const PUBLISHER: &str = "publisher";

const OPENING_INTERVAL: ScaledDuration = ScaledDuration::from_secs(30);
const CATCH_UP_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);
/// For when `--reconcile-interval` is 0. Checking records costs the cloud nothing.
const RECORDS_INTERVAL: ScaledDuration = ScaledDuration::from_mins(2);
/// How soon a new offering gets a price from the catalogue that was last fetched.
const PRICING_INTERVAL: ScaledDuration = ScaledDuration::from_secs(5);
const EXPOSURE_INTERVAL: ScaledDuration = ScaledDuration::from_secs(30);
const OTHER_REGIONS_INTERVAL: ScaledDuration = ScaledDuration::from_mins(1);
const CLUSTERS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);
const QUEUE_SAMPLE_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);
const CAPACITY_INTERVAL: ScaledDuration = ScaledDuration::from_secs(5);
const UPKEEP_INTERVAL: ScaledDuration = ScaledDuration::from_secs(5);
const BUILDS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(10);
const LEDGER_INTERVAL: ScaledDuration = ScaledDuration::from_secs(5);
const OFFERINGS_INTERVAL: ScaledDuration = ScaledDuration::from_secs(1);

pub struct LeaderConfig {
    pub prices: Option<PriceFeed>,
    /// What to import, if the store turns out to be empty.
    pub go_state: Option<GoState>,
    pub forgotten: ForgottenPolicy,
    pub upkeep: Arc<Policy>,
}

/// Never ends. Does the leader's work whenever this process leads.
pub async fn lead(worker: Arc<WorkerContext>, config: LeaderConfig) {
    let mut statuses = worker.status_receiver.clone();
    while statuses.wait_for(leads).await.is_ok() {
        let was_open = is_open(&statuses.borrow());
        let work = if was_open {
            run_controllers(&worker, &config).boxed()
        } else {
            open_store(&worker, &config).boxed()
        };
        let must_stop =
            |status: &store::Result<StoreStatus>| !leads(status) || is_open(status) != was_open;
        tokio::select! {
            () = work => {}
            _ = statuses.wait_for(must_stop) => {}
        }
    }
}

fn leads(status: &store::Result<StoreStatus>) -> bool {
    status.as_ref().is_ok_and(|status| status.leads)
}

async fn open_store(worker: &WorkerContext, config: &LeaderConfig) {
    let interval = worker.timing.scale(OPENING_INTERVAL);
    let schedule = Schedule::new(
        "opening",
        "rebuilding the store from the cloud",
        interval,
        LONG_PASS_TIMEOUT,
    );
    let opening = || Opening::new(worker, config.prices.as_ref(), config.go_state.as_ref());
    Supervisor::of(worker).run(schedule, opening).await;
}

/// The list of the leader's controllers. Dropping the future stops every controller.
#[expect(clippy::too_many_lines, reason = "it is one list")]
async fn run_controllers(worker: &Arc<WorkerContext>, config: &LeaderConfig) {
    let supervisor = Supervisor::of(worker);
    let timing = &worker.timing;
    let new_regions = NewRegions::default();
    let mut names = vec![PUBLISHER.to_owned()];
    // `Regions` forgets the health of any controller that is not in `names`.
    let mut every = |interval: Duration, name: &str, doing: &str, time_limit| {
        names.push(name.into());
        Schedule::new(name, doing, interval, time_limit)
    };
    let mut running: Vec<BoxFuture<'_, ()>> = Vec::new();

    let schedule = every(
        timing.scale(CATCH_UP_INTERVAL),
        "catch-up",
        "comparing the store with the cloud after a gap",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.run(schedule, || CatchUp::new(worker)).boxed());

    let is_reconciling = !timing.reconcile_interval.is_zero();
    let interval = if is_reconciling {
        timing.reconcile_interval
    } else {
        timing.scale(RECORDS_INTERVAL)
    };
    let schedule = every(
        interval,
        "records",
        "checking machines' records",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || records::check(worker)));

    let schedule = every(
        interval.min(timing.forgotten_after),
        "forgotten",
        "looking for forgotten machines",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || forgotten::check(worker, config.forgotten)));

    let schedule = every(
        interval,
        "meters",
        "checking the servers' meters",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || meters::check(worker)));

    let schedule = every(
        timing.scale(LEDGER_INTERVAL),
        "ledger",
        "booking costs",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || async {
        Ok(worker.store.update_ledger().await?)
    }));

    let schedule = every(
        timing.scale(CAPACITY_INTERVAL),
        "capacity",
        "tending reserved and warm machines",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.run(schedule, || Capacity::new(worker)).boxed());

    let schedule = every(
        timing.scale(UPKEEP_INTERVAL),
        "upkeep",
        "repairing and rolling nodes",
        LONG_PASS_TIMEOUT,
    );
    let upkeep = || Upkeep::new(worker.clone(), config.upkeep.clone());
    running.push(supervisor.run(schedule, upkeep).boxed());

    let schedule = every(
        timing.scale(BUILDS_INTERVAL),
        "builds",
        "looking up the offerings' images",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.run(schedule, || Builds::new(worker)).boxed());

    let schedule = every(
        timing.scale(UPKEEP_INTERVAL),
        "decommission",
        "looking for what a decommission has left",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || decommission::check(worker)));

    let schedule = every(
        timing.scale(access::INTERVAL),
        "access",
        "signing in to servers and clusters",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.run(schedule, || Access::new(worker)).boxed());

    if is_reconciling {
        let schedule = every(
            interval,
            "nodes",
            "comparing machines with their Nodes",
            LONG_PASS_TIMEOUT,
        );
        running.push(supervisor.repeat(schedule, || nodes::compare_all(worker)));
    }

    if let Some(feed) = &config.prices {
        let interval = feed.interval().min(timing.scale(PRICING_INTERVAL));
        let schedule = every(
            interval,
            "prices",
            "pricing the offerings",
            LONG_PASS_TIMEOUT,
        );
        running.push(supervisor.repeat(schedule, || feed.refresh(worker)));
    }

    let schedule = every(
        timing.scale(EXPOSURE_INTERVAL),
        "exposure",
        "checking who can reach the offerings' servers",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || exposure::check(worker)));

    let schedule = every(
        timing.scale(OTHER_REGIONS_INTERVAL),
        "other-regions",
        "searching the regions that no offering names",
        LONG_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || {
        other_regions::search_pending(worker, &new_regions)
    }));

    let schedule = every(
        timing.scale(CLUSTERS_INTERVAL),
        "clusters",
        "forgetting clusters' old failures",
        SHORT_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || failing_clusters::forget_old_failures(worker)));

    let schedule = every(
        timing.scale(QUEUE_SAMPLE_INTERVAL),
        "queue",
        "sampling the queue",
        SHORT_PASS_TIMEOUT,
    );
    running.push(supervisor.repeat(schedule, || async {
        worker.store.forget_old_operation_changes().await?;
        Ok(worker.store.sample_queue_depth().await?)
    }));

    let schedule = every(
        timing.scale(OFFERINGS_INTERVAL),
        "offerings",
        "tending the offerings",
        LONG_PASS_TIMEOUT,
    );
    let regions = || Regions::new(worker.clone(), names.clone(), new_regions.clone());
    running.push(supervisor.run(schedule, regions).boxed());

    futures::future::join_all(running).await;
}
