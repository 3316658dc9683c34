//! Looks for our servers in the regions that no offering names, after a store was lost or restored.
//!
//! A project has many regions, and one that is down must not keep the store closed. It is asked again until it answers.

use std::{collections::BTreeSet, time::Duration};

use super::rebuild::{Fleet, Surveyor, list_fleet};
use crate::{
    activities::Outcome,
    domain::{
        ids::Region,
        server::{Server, Title},
    },
    store::{self, machines::Witness},
    workflows::{World, controllers::regions::Newcomers},
};

/// The store is closed meanwhile.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const WHY: &str = "it is in a region that no offering names, and the store had no record of it";

/// The servers to take from the other regions that answer in time. It leaves the rest of the work to `survey_pending`.
pub async fn first_look(world: &World, offered: &BTreeSet<Region>) -> Outcome<Fleet> {
    let cloud = &*world.activities.cloud;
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
                .is_some_and(|it| it.owner == world.provider)
        };
        if listed.is_none() {
            tracing::warn!(%region, "a region that no offering names does not answer; it is searched once it does");
        }
        if listed
            .as_ref()
            .is_none_or(|listed| listed.iter().any(is_named_ours))
        {
            world.store.mark_unsurveyed(&region).await?;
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
pub async fn survey_pending(world: &World, to_tend: &Newcomers) -> Outcome {
    for region in world.store.unsurveyed_regions().await? {
        let has_ours = match list_fleet(&*world.activities.cloud, &[region.clone()].into()).await {
            Ok(fleet) => record(world, fleet).await?,
            // It is no longer in the project.
            Err(fault) if fault.is_final() => false,
            Err(_) => continue,
        };
        if has_ours {
            to_tend.send_modify(|regions| regions.push(region.clone()));
        }
        world.store.mark_surveyed(&region).await?;
    }
    Ok(())
}

/// False if no server there has our name.
async fn record(world: &World, mut fleet: Fleet) -> Outcome<bool> {
    let surveyor = Surveyor::of(world).await?;
    let has_ours = fleet
        .iter()
        .any(|(_, server)| surveyor.ownership.title(server) != Title::Theirs);
    fleet.retain(|(_, server)| may_be_taken(server));
    for found in surveyor.machines(&fleet) {
        match world.store.witness(&found.machine.id, None).await {
            Ok(Witness { machine: None, .. }) => {
                drop(world.store.catch_up(None, &found, WHY).await?)
            }
            Ok(_) | Err(store::Error::Unreadable(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(has_ours)
}
