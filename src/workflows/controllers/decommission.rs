//! Ends a decommission by reading the cloud. The `upkeep` controller removes the machines.

use futures::future::join_all;

use crate::{
    activities::Outcome,
    domain::{
        decommission::{LeftoverServer, Leftovers},
        elapsed,
        ids::Region,
        lifecycle::State,
        timing::ScaledDuration,
    },
    workflows::{recovery::fleet::list_region, steps::project, worker_context::WorkerContext},
};

const READ_AGAIN_AFTER: ScaledDuration = ScaledDuration::from_secs(20);

pub async fn check(worker: &WorkerContext) -> Outcome {
    let store = &worker.store;
    if store.decommission_order().await?.is_none() {
        return Ok(());
    }
    let before = store.leftovers().await?;
    if is_any_machine_going(worker).await? {
        if before.is_some() {
            store.save_leftovers(None).await?;
        }
        return Ok(());
    }
    let now = store.now().await?;
    let interval = worker.timing.scale(READ_AGAIN_AFTER);
    if before.is_none_or(|before| elapsed(before.read_at, now) >= interval) {
        let leftovers = Leftovers {
            read_at: now,
            ..read_cloud(worker).await?
        };
        store.save_leftovers(Some(&leftovers)).await?;
    }
    Ok(())
}

/// A machine that is held or annotated, and a FAILED one whose clean-up is blocked, wait for a person.
async fn is_any_machine_going(worker: &WorkerContext) -> Outcome<bool> {
    let store = &worker.store;
    let holds = store.holds().await?;
    let rolls = store
        .upkeeps()
        .await?
        .into_values()
        .filter_map(|stored| stored.upkeep.roll);
    let exempt: usize = rolls.map(|roll| roll.exempt).sum();
    let machines = store.occupied().await?.into_values().flatten();
    let going = machines.filter(|machine| {
        machine.phase.state() != State::Failed && !holds.contains_key(&machine.id)
    });
    if going.count() > exempt {
        return Ok(true);
    }
    let pending = store.pending().await?;
    Ok(pending
        .iter()
        .any(|operation| !operation.is_parked && !operation.position.is_blocked))
}

/// It reads every region of the project, since an offering may have been removed long ago.
async fn read_cloud(worker: &WorkerContext) -> Outcome<Leftovers> {
    project::confirm(worker).await?;
    let mut regions = worker.cloud().regions().await?;
    regions.extend(
        worker
            .store
            .offerings()
            .await?
            .into_iter()
            .map(|stored| stored.machine_spec.region),
    );
    regions.sort();
    regions.dedup();
    let lists = join_all(regions.iter().map(|region| read_region(worker, region))).await;
    let mut leftovers = Leftovers::default();
    for (region, listed) in regions.into_iter().zip(lists) {
        match listed {
            Ok(servers) => leftovers.servers.extend(servers),
            Err(fault) => leftovers
                .unread_regions
                .push((region, fault.cause().into())),
        }
    }
    Ok(leftovers)
}

async fn read_region(worker: &WorkerContext, region: &Region) -> Outcome<Vec<LeftoverServer>> {
    let listed = list_region(worker.cloud(), region).await?.into_iter();
    let ours = listed.filter_map(|(region, server)| {
        let origin = server
            .origin
            .filter(|origin| origin.owner == worker.provider)?;
        Some(LeftoverServer {
            region,
            id: server.id,
            name: server.name,
            flavor: origin.flavor,
            status: server.status_word,
        })
    });
    Ok(ours.collect())
}
