//! The background loops. Each is a ticker around one function, and all but the heartbeat run on the leader alone.
//!
//! Two processes may both think that they lead for a moment, so whatever a loop
//! writes is checked by the script that writes it.

mod findings;
pub mod heartbeat;
pub mod import;
mod nodes;
mod prices;
mod reconciler;
mod strays;
mod supply;
pub mod survey;
mod watcher;

use std::{collections::BTreeSet, sync::Arc};

use tokio::{sync::Notify, task::JoinSet};

use self::import::GoState;
pub use self::prices::PriceFeed;
use super::World;
use crate::{
    activities::Outcome,
    domain::{elapsed, failing_cluster::FailingCluster, fault::Code, ids::Region},
    store::{
        self,
        presence::{Pulse, Standing},
    },
};

pub struct Duties {
    pub prices: Option<PriceFeed>,
    /// What to import, if the store turns out to be empty.
    pub legacy: Option<GoState>,
}

/// Never ends. It does the leader's work whenever this process leads.
pub async fn lead(world: Arc<World>, duties: Duties) {
    let mut pulses = world.pulses.clone();
    let leads = |pulse: &store::Result<Pulse>| pulse.as_ref().is_ok_and(|pulse| pulse.leads);
    let is_open = |pulse: &store::Result<Pulse>| pulse.as_ref().is_ok_and(|pulse| pulse.standing == Standing::Open);
    while pulses.wait_for(leads).await.is_ok() {
        let was_open = is_open(&pulses.borrow());
        let term = async {
            if was_open { Box::pin(govern(&world, &duties)).await } else { survey::run(&world, &duties).await }
        };
        tokio::select! {
            () = term => {}
            _ = pulses.wait_for(|pulse| !leads(pulse) || is_open(pulse) != was_open) => {}
        }
    }
}

/// Dropping it stops every loop.
async fn govern(world: &Arc<World>, duties: &Duties) {
    let prices = async {
        match &duties.prices {
            Some(feed) => feed.run(world).await,
            None => std::future::pending().await,
        }
    };
    tokio::join!(prices, tend_regions(world), nodes::run(world), forget_old_failures(world), sample_queue(world));
}

/// Keeps the offerings' slots right, and gives each region loops of its own, so that one's outage delays no other.
async fn tend_regions(world: &Arc<World>) {
    let (mut loops, mut tended, mut trouble) = (JoinSet::new(), BTreeSet::new(), Trouble::of("tending the offerings"));
    let mut has_seen_machines = false;
    loop {
        let regions = async {
            let mut regions = supply::tend(world).await?;
            // A region that is no longer offered may still have servers.
            if !has_seen_machines {
                let machines = world.store.occupied().await?.into_values().flatten();
                regions.extend(machines.map(|machine| machine.shape.region.clone()));
                has_seen_machines = true;
            }
            Ok::<BTreeSet<Region>, _>(regions)
        };
        for region in trouble.note(regions.await).into_iter().flatten() {
            if tended.insert(region.clone()) {
                let (world, nudge) = (world.clone(), Notify::new());
                loops.spawn(async move {
                    tokio::join!(watcher::run(&world, &region, &nudge), reconciler::run(&world, &region, &nudge));
                });
            }
        }
        tokio::time::sleep(world.timing.poll).await;
    }
}

/// A cluster that is no longer asked for would otherwise need attention for ever.
async fn forget_old_failures(world: &World) {
    let memory = FailingCluster::memory(world.timing.cluster_back_off);
    let mut trouble = Trouble::of("forgetting clusters' old failures");
    loop {
        let pass = async {
            for (cluster, failing) in world.store.failing_clusters().await? {
                if elapsed(failing.latest_at, world.now()?) > memory {
                    world.store.forget_failures(&cluster, &failing).await?;
                }
            }
            Ok(())
        };
        trouble.note(pass.await);
        tokio::time::sleep(world.timing.poll * 10).await;
    }
}

async fn sample_queue(world: &World) {
    loop {
        // A missed sample is a gap in a drawing.
        let _ = world.store.sample_depth().await;
        tokio::time::sleep(world.timing.poll * 10).await;
    }
}

/// Logs a loop's failure when it begins, changes or ends, and not at every tick.
struct Trouble {
    doing: String,
    latest: Option<Code>,
}

impl Trouble {
    fn of(doing: impl Into<String>) -> Self {
        Self { doing: doing.into(), latest: None }
    }

    fn note<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        let code = outcome.as_ref().err().map(|fault| fault.code);
        match &outcome {
            _ if code == self.latest => {}
            Ok(_) => tracing::info!("{} works again", self.doing),
            Err(fault) => tracing::warn!(error = %fault, "{} failed, and will be tried again", self.doing),
        }
        self.latest = code;
        outcome.ok()
    }
}
