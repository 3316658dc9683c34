//! Looks for our servers in the regions that no offering names, after a store was lost or restored.
//!
//! A project has many regions, and one that is down must not keep the store closed. It is asked again until it answers.

use std::{collections::BTreeSet, time::Duration};

use super::rebuild::{Fleet, MachineRecovery, list_fleet};
use crate::{
    activities::Outcome,
    domain::{
        ids::Region,
        server::{Owner, Server},
    },
    store::{self, machines::snapshot::MachineSnapshot},
    workflows::{WorkerContext, controllers::regions::Newcomers},
};

/// The store is closed meanwhile.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const WHY: &str = "it is in a region that no offering names, and the store had no record of it";

/// The servers to take from the other regions that answer in time. It leaves the rest of the work to `search_pending`.
pub async fn first_look(worker: &WorkerContext, offered: &BTreeSet<Region>) -> Outcome<Fleet> {
    let cloud = &*worker.activities.cloud;
    let others = cloud
        .regions()
        .await?
        .into_iter()
        .filter(|region| !offered.contains(region));
    let looks = others.map(async |region| {
        let listed =
            tokio::time::timeout(FIRST_PATIENCE, list_fleet(cloud, &[region.clone()].into())).await;
        (region, listed.ok().and_then(Result::ok))
    });
    let mut fleet = Fleet::new();
    for (region, listed) in futures::future::join_all(looks).await {
        let is_named_ours = |(_, server): &(Region, Server)| {
            server
                .origin
                .as_ref()
                .is_some_and(|it| it.owner == worker.provider)
        };
        if listed.is_none() {
            tracing::warn!(%region, "a region that no offering names does not answer; it is searched once it does");
        }
        if listed
            .as_ref()
            .is_none_or(|listed| listed.iter().any(is_named_ours))
        {
            worker.store.mark_unsearched(&region).await?;
        }
        fleet.extend(
            listed
                .into_iter()
                .flatten()
                .filter(|(_, server)| may_be_taken(server)),
        );
    }
    Ok(fleet)
}

/// The Go provider runs once for each region, so one of our name may still be at work there. Its servers are reported.
fn may_be_taken(server: &Server) -> bool {
    server
        .origin
        .as_ref()
        .is_some_and(|origin| origin.operation.is_some())
}

/// A region in which any server has our name goes into `to_tend`, so that it gets a reconciler.
pub async fn search_pending(worker: &WorkerContext, to_tend: &Newcomers) -> Outcome {
    for region in worker.store.unsearched_regions().await? {
        let has_ours = match list_fleet(&*worker.activities.cloud, &[region.clone()].into()).await {
            Ok(fleet) => record(worker, fleet).await?,
            // It is no longer in the project.
            Err(fault) if fault.is_final() => false,
            Err(_) => continue,
        };
        if has_ours {
            to_tend.send_modify(|regions| regions.push(region.clone()));
        }
        worker.store.mark_searched(&region).await?;
    }
    Ok(())
}

/// False if no server there has our name.
async fn record(worker: &WorkerContext, mut fleet: Fleet) -> Outcome<bool> {
    let recovery = MachineRecovery::of(worker).await?;
    let has_ours = fleet
        .iter()
        .any(|(_, server)| recovery.ownership.owner_of(server) != Owner::Theirs);
    fleet.retain(|(_, server)| may_be_taken(server));
    for found in recovery.machines(&fleet) {
        match worker.store.snapshot(&found.machine.id, None).await {
            Ok(MachineSnapshot { machine: None, .. }) => {
                worker.store.correct_record(None, &found, WHY).await?;
            }
            Ok(_) | Err(store::Error::Unreadable(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(has_ours)
}
