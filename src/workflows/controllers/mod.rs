//! The background loops. Each is one function under the supervisor, and all but the heartbeat's run on the leader alone.
//!
//! Two processes may both think that they lead for a moment, so whatever a loop
//! writes is checked by the script that writes it.

pub mod exposure;
mod findings;
mod nodes;
mod prices;
mod reconciler;
mod records;
pub mod regions;
mod strays;
pub mod supervisor;
pub mod supply;
mod watcher;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};

pub use self::prices::PriceFeed;
use self::{
    regions::{Newcomers, Regions},
    supervisor::{LONG_PASS, SHORT_PASS, Schedule},
};
use super::{
    WorkerContext,
    recovery::{catch_up::CatchUp, go_import::GoState, other_regions, rebuild::Opening},
};
use crate::{
    activities::Outcome,
    app::heartbeat,
    domain::{elapsed, failing_cluster::FailingCluster},
    store::{
        self,
        processes::status::{StoreState, StoreStatus},
    },
};

/// How often records are checked when `--reconcile-interval` is 0. That costs the cloud nothing.
const RECORDS_POLLS: u32 = 120;

pub struct LeaderConfig {
    pub prices: Option<PriceFeed>,
    /// What to import, if the store turns out to be empty.
    pub go_state: Option<GoState>,
}

/// Never ends. It does the leader's work whenever this process leads.
pub async fn lead(worker: Arc<WorkerContext>, config: LeaderConfig) {
    let mut status_receiver = worker.status_receiver.clone();
    let leads = |store_status: &store::Result<StoreStatus>| {
        store_status
            .as_ref()
            .is_ok_and(|store_status| store_status.leads)
    };
    let is_open = |store_status: &store::Result<StoreStatus>| {
        store_status
            .as_ref()
            .is_ok_and(|store_status| store_status.state == StoreState::Open)
    };
    while status_receiver.wait_for(leads).await.is_ok() {
        let was_open = is_open(&status_receiver.borrow());
        let term = if was_open {
            govern(&worker, &config).boxed()
        } else {
            open_store(&worker, &config).boxed()
        };
        tokio::select! {
            () = term => {}
            _ = status_receiver.wait_for(|store_status| !leads(store_status) || is_open(store_status) != was_open) => {}
        }
    }
}

async fn open_store(worker: &WorkerContext, config: &LeaderConfig) {
    let schedule = Schedule::new(
        "opening",
        "rebuilding the store from the cloud",
        worker.timing.poll * 30,
        LONG_PASS,
    );
    worker
        .supervisor()
        .run(schedule, || Opening::new(worker, config))
        .await;
}

/// Dropping it stops every loop.
async fn govern(worker: &Arc<WorkerContext>, config: &LeaderConfig) {
    let (supervisor, poll, reconcile) = (
        worker.supervisor(),
        worker.timing.poll,
        worker.timing.reconcile_interval,
    );
    let mut names = vec![heartbeat::PUBLISHER.to_owned()];
    let mut every = |interval: Duration, name: &str, doing: &str, time_limit| {
        names.push(name.into());
        Schedule::new(name, doing, interval, time_limit)
    };
    let to_tend = Newcomers::default();
    let mut loops: Vec<BoxFuture<'_, ()>> = Vec::new();

    let schedule = every(
        poll * 10,
        "catch-up",
        "comparing the store with the cloud after a gap",
        LONG_PASS,
    );
    loops.push(supervisor.run(schedule, || CatchUp::new(worker)).boxed());
    let interval = if reconcile.is_zero() {
        poll * RECORDS_POLLS
    } else {
        reconcile
    };
    let schedule = every(interval, "records", "checking machines' records", LONG_PASS);
    loops.push(
        supervisor
            .run(schedule, || || records::check(worker))
            .boxed(),
    );
    if !reconcile.is_zero() {
        let schedule = every(
            reconcile,
            "nodes",
            "comparing machines with their Nodes",
            LONG_PASS,
        );
        loops.push(
            supervisor
                .run(schedule, || || nodes::compare_all(worker))
                .boxed(),
        );
    }
    if let Some(feed) = &config.prices {
        let schedule = every(
            feed.interval().min(poll * 5),
            "prices",
            "pricing the offerings",
            LONG_PASS,
        );
        loops.push(supervisor.run(schedule, || || feed.refresh(worker)).boxed());
    }
    let schedule = every(
        poll * 30,
        "exposure",
        "checking who can reach the offerings' servers",
        LONG_PASS,
    );
    loops.push(
        supervisor
            .run(schedule, || || exposure::learn(worker))
            .boxed(),
    );
    let schedule = every(
        poll * 60,
        "other-regions",
        "searching the regions that no offering names",
        LONG_PASS,
    );
    loops.push(
        supervisor
            .run(schedule, || {
                || other_regions::search_pending(worker, &to_tend)
            })
            .boxed(),
    );
    let schedule = every(
        poll * 10,
        "clusters",
        "forgetting clusters' old failures",
        SHORT_PASS,
    );
    loops.push(
        supervisor
            .run(schedule, || || forget_old_failures(worker))
            .boxed(),
    );
    let schedule = every(poll * 10, "queue", "sampling the queue", SHORT_PASS);
    loops.push(
        supervisor
            .run(schedule, || {
                async || Ok(worker.store.sample_queue_depth().await?)
            })
            .boxed(),
    );
    let schedule = every(poll, "offerings", "tending the offerings", LONG_PASS);
    loops.push(
        supervisor
            .run(schedule, || {
                Regions::new(worker.clone(), names.clone(), to_tend.clone())
            })
            .boxed(),
    );

    futures::future::join_all(loops).await;
}

/// A cluster that is no longer asked for would otherwise need attention for ever.
async fn forget_old_failures(worker: &WorkerContext) -> Outcome {
    let memory = FailingCluster::memory(worker.timing.cluster_back_off);
    for (cluster, failing) in worker.store.failing_clusters().await? {
        if elapsed(failing.latest_at, worker.now()?) > memory {
            worker.store.forget_failures(&cluster, &failing).await?;
        }
    }
    Ok(())
}
