//! Looks for our servers in the regions that no offering names, after a store was lost or restored.
//!
//! A project has many regions, and a region that is down must not keep the store closed. A
//! controller searches that region again until it answers.

use std::{collections::BTreeSet, time::Duration};

use super::{
    fleet::{Fleet, list_region},
    machines::MachineRecovery,
};
use crate::{
    activities::Outcome,
    domain::{
        ids::Region,
        server::{Owner, Server},
    },
    store::{self, machines::snapshot::MachineSnapshot},
    workflows::worker_context::WorkerContext,
};

/// The timeout is short because the store stays closed during the search.
const QUICK_SEARCH_TIMEOUT: Duration = Duration::from_secs(10);
const WHY_RECORDED: &str =
    "it is in a region that no offering names, and the store had no record of it";

/// Returns the servers to recover from the other regions that answer in time. A region that does
/// not answer, or that has servers with our name, is marked for a later search.
pub async fn search_quickly(worker: &WorkerContext, offered: &BTreeSet<Region>) -> Outcome<Fleet> {
    let mut others = worker.cloud().regions().await?;
    others.retain(|region| !offered.contains(region));
    let lists = others.iter().map(async |region| {
        let list = list_region(worker.cloud(), region);
        let answer = tokio::time::timeout(QUICK_SEARCH_TIMEOUT, list).await;
        answer.ok().and_then(Result::ok)
    });
    let lists = futures::future::join_all(lists).await;

    let has_our_name = |server: &Server| {
        server
            .origin
            .as_ref()
            .is_some_and(|origin| origin.owner == worker.provider)
    };
    let mut fleet = Fleet::new();
    for (region, listed) in others.iter().zip(lists) {
        let Some(mut listed) = listed else {
            tracing::warn!(
                %region,
                "a region that no offering names does not answer; it is searched once it does"
            );
            worker.store.mark_unsearched(region).await?;
            continue;
        };
        if listed.iter().any(|(_, server)| has_our_name(server)) {
            worker.store.mark_unsearched(region).await?;
        }
        listed.retain(|(_, server)| may_be_recovered(server));
        fleet.extend(listed);
    }
    Ok(fleet)
}

/// Adds a record for each server of one region that is ours and has no record.
/// Returns false if no server there has our name.
pub async fn record_servers(worker: &WorkerContext, mut fleet: Fleet) -> Outcome<bool> {
    let recovery = MachineRecovery::load(worker).await?;
    let has_ours = fleet
        .iter()
        .any(|(_, server)| recovery.ownership.owner_of(server) != Owner::Theirs);
    fleet.retain(|(_, server)| may_be_recovered(server));
    for recovered in recovery.machines(&fleet) {
        match worker.store.snapshot(&recovered.machine.id, None).await {
            Ok(MachineSnapshot { machine: None, .. }) => {
                worker
                    .store
                    .correct_record(None, &recovered, WHY_RECORDED)
                    .await?;
            }
            Ok(_) | Err(store::Error::Unreadable(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(has_ours)
}

/// The Go provider runs once for each region, so a Go provider with our name may still be at work
/// there. Its servers are only reported.
fn may_be_recovered(server: &Server) -> bool {
    server
        .origin
        .as_ref()
        .is_some_and(|origin| origin.operation.is_some())
}
