//! Fills an empty store from the servers that exist, before it serves anything.
//!
//! An empty List would tell the shard that its whole fleet had gone. The leader does this by
//! itself, and `bigfleet-ovh import` uses the same parts.

use std::collections::BTreeSet;

use super::{
    fleet::{Fleet, foreign_servers, list_fleet},
    machines::MachineRecovery,
    other_regions,
};
use crate::{
    activities::{Cloud, Outcome},
    domain::{
        go_state::GoState,
        ids::{Region, StoreId},
    },
    store::{self, Store, machines::recovery::RecoveredMachine},
    workflows::worker_context::WorkerContext,
};

pub enum Rebuilt {
    Opened,
    /// Some servers name another store, and an operator must decide.
    Disputed,
}

pub async fn rebuild_store(
    worker: &WorkerContext,
    store_id: &StoreId,
    mut regions: BTreeSet<Region>,
    go_state: Option<&GoState>,
) -> Outcome<Rebuilt> {
    let ownership = worker.ownership()?;
    if let Some(go_state) = go_state {
        regions.extend(go_state.regions());
    }
    let mut fleet = find_servers(worker.cloud(), &regions, go_state).await?;
    fleet.extend(other_regions::search_quickly(worker, &regions).await?);
    if let Some(foreign) = foreign_servers(&ownership, &fleet) {
        worker
            .store
            .finish_rebuild(store_id, Some(&foreign))
            .await?;
        return Ok(Rebuilt::Disputed);
    }

    let recovery = MachineRecovery::load(worker).await?;
    let (machines, source) = match go_state {
        Some(go_state) => {
            let imported = go_state.merge(&recovery, &fleet).into_iter();
            let machines: Vec<_> = imported.map(|imported| imported.recovered).collect();
            (machines, "the Go provider's state file")
        }
        None => (recovery.machines(&fleet), "the cloud's servers"),
    };
    fill_and_open(&worker.store, store_id, &machines, go_state).await?;
    if !machines.is_empty() {
        tracing::warn!(
            machines = machines.len(),
            "the store was empty, and has been filled from {source}"
        );
    }
    Ok(Rebuilt::Opened)
}

/// The servers that these regions list, and the servers that the Go provider's file names.
pub async fn find_servers(
    cloud: &dyn Cloud,
    regions: &BTreeSet<Region>,
    go_state: Option<&GoState>,
) -> Outcome<Fleet> {
    let mut fleet = list_fleet(cloud, regions).await?;
    if let Some(go_state) = go_state {
        go_state.read_unlisted(cloud, &mut fleet).await?;
    }
    Ok(fleet)
}

pub async fn fill_and_open(
    store: &Store,
    store_id: &StoreId,
    machines: &[RecoveredMachine],
    go_state: Option<&GoState>,
) -> store::Result<()> {
    for machine in machines {
        store.add_recovered(store_id, machine).await?;
    }
    if let Some(go_state) = go_state {
        go_state.add_marks(store).await?;
    }
    store.finish_rebuild(store_id, None).await
}
