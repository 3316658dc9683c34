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
    World,
    recovery::{catch_up::CatchUp, go_import::GoState, other_regions, rebuild::Opening},
};
use crate::{
    activities::Outcome,
    app::heartbeat,
    domain::{elapsed, failing_cluster::FailingCluster},
    store::{
        self,
        processes::{Pulse, Standing},
    },
};

/// How often records are checked when `--reconcile-interval` is 0. That costs the cloud nothing.
const RECORDS_POLLS: u32 = 120;

pub struct Duties {
    pub prices: Option<PriceFeed>,
    /// What to import, if the store turns out to be empty.
    pub legacy: Option<GoState>,
}

/// Never ends. It does the leader's work whenever this process leads.
pub async fn lead(world: Arc<World>, duties: Duties) {
    let mut pulses = world.pulses.clone();
    let leads = |pulse: &store::Result<Pulse>| pulse.as_ref().is_ok_and(|pulse| pulse.leads);
    let is_open = |pulse: &store::Result<Pulse>| {
        pulse
            .as_ref()
            .is_ok_and(|pulse| pulse.standing == Standing::Open)
    };
    while pulses.wait_for(leads).await.is_ok() {
        let was_open = is_open(&pulses.borrow());
        let term = if was_open {
            govern(&world, &duties).boxed()
        } else {
            open_store(&world, &duties).boxed()
        };
        tokio::select! {
            () = term => {}
            _ = pulses.wait_for(|pulse| !leads(pulse) || is_open(pulse) != was_open) => {}
        }
    }
}

async fn open_store(world: &World, duties: &Duties) {
    let schedule = Schedule::new(
        "opening",
        "rebuilding the store from the cloud",
        world.timing.poll * 30,
        LONG_PASS,
    );
    world
        .supervisor()
        .run(schedule, || Opening::new(world, duties))
        .await;
}

/// Dropping it stops every loop.
async fn govern(world: &Arc<World>, duties: &Duties) {
    let (supervisor, poll, reconcile) = (
        world.supervisor(),
        world.timing.poll,
        world.timing.reconcile_interval,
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
    loops.push(supervisor.run(schedule, || CatchUp::new(world)).boxed());
    let interval = if reconcile.is_zero() {
        poll * RECORDS_POLLS
    } else {
        reconcile
    };
    let schedule = every(interval, "records", "checking machines' records", LONG_PASS);
    loops.push(
        supervisor
            .run(schedule, || || records::check(world))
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
                .run(schedule, || || nodes::compare_all(world))
                .boxed(),
        );
    }
    if let Some(feed) = &duties.prices {
        let schedule = every(
            feed.interval().min(poll * 5),
            "prices",
            "pricing the offerings",
            LONG_PASS,
        );
        loops.push(supervisor.run(schedule, || || feed.refresh(world)).boxed());
    }
    let schedule = every(
        poll * 30,
        "exposure",
        "checking who can reach the offerings' servers",
        LONG_PASS,
    );
    loops.push(
        supervisor
            .run(schedule, || || exposure::learn(world))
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
                || other_regions::survey_pending(world, &to_tend)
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
            .run(schedule, || || forget_old_failures(world))
            .boxed(),
    );
    let schedule = every(poll * 10, "queue", "sampling the queue", SHORT_PASS);
    loops.push(
        supervisor
            .run(schedule, || async || Ok(world.store.sample_depth().await?))
            .boxed(),
    );
    let schedule = every(poll, "offerings", "tending the offerings", LONG_PASS);
    loops.push(
        supervisor
            .run(schedule, || {
                Regions::new(world.clone(), names.clone(), to_tend.clone())
            })
            .boxed(),
    );

    futures::future::join_all(loops).await;
}

/// A cluster that is no longer asked for would otherwise need attention for ever.
async fn forget_old_failures(world: &World) -> Outcome {
    let memory = FailingCluster::memory(world.timing.cluster_back_off);
    for (cluster, failing) in world.store.failing_clusters().await? {
        if elapsed(failing.latest_at, world.now()?) > memory {
            world.store.forget_failures(&cluster, &failing).await?;
        }
    }
    Ok(())
}
