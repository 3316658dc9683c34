//! Compares a store that may have lost writes with its servers, and takes a server's word where it shows a later life.
//!
//! Whatever is still at odds afterwards is left alone by every workflow, and reported by the reconciler.

use std::collections::{BTreeMap, BTreeSet};

use super::{fleet::list_region, machines::MachineRecovery, other_regions};
use crate::{
    activities::{Filter, Outcome},
    domain::{
        Millis,
        code::Code,
        ids::{MachineId, Region},
        lifecycle::Failure,
        lost_writes::{self, Recorded},
        machine::Machine,
        server::{Owner, Server, Status},
    },
    store::{
        self,
        processes::status::{Gap, StoreState},
    },
    workflows::{mark_failed, steps::project, worker_context::WorkerContext},
};

/// For a launch that was slow to land.
const LAUNCH_SLACK_MS: Millis = 600_000;
const MOST_TRIES: usize = 3;
const DELETION_SLACK_MS: Millis = 5000;

/// A region that cannot be listed keeps the gap open, and keeps no other from being compared.
pub async fn close_gap(worker: &WorkerContext, gap: &Gap) -> Outcome {
    // If none of the store's servers is here, the reconciler says so.
    if let Err(fault) = project::confirm(worker).await
        && fault.code != Code::WrongProject
    {
        return Err(fault);
    }
    let machines = worker.store.occupied().await?;
    let recovery = MachineRecovery::of(worker).await?;
    let in_use = machines
        .values()
        .flatten()
        .map(|machine| &machine.spec.region);
    let regions: BTreeSet<_> = recovery
        .specs
        .iter()
        .map(|spec| &spec.region)
        .chain(in_use)
        .cloned()
        .collect();

    let mut outcome: Outcome = Ok(());
    for region in &regions {
        outcome = outcome.and(compare_region(worker, &recovery, &machines, gap, region).await);
    }
    outcome?;
    // A backup may be older than a region's first offering.
    if worker
        .status_receiver
        .borrow()
        .as_ref()
        .is_ok_and(|store_status| store_status.state == StoreState::Restored)
    {
        other_regions::search_quickly(worker, &regions).await?;
    }
    Ok(worker.store.close_gap(gap).await?)
}

async fn compare_region(
    worker: &WorkerContext,
    recovery: &MachineRecovery,
    machines: &BTreeMap<MachineId, store::Result<Machine>>,
    gap: &Gap,
    region: &Region,
) -> Outcome {
    let cloud = worker.cloud();
    // The gap began that long ago on either clock.
    let began = cloud
        .now(region)
        .await?
        .saturating_sub(worker.store.registry().await?.now.saturating_sub(gap.since));
    for (_, listed) in list_region(cloud, region).await? {
        let Owner::Ours(origin) = recovery.ownership.owner_of(&listed) else {
            continue;
        };
        let record = machines
            .get(&origin.machine)
            .and_then(|record| record.as_ref().ok());
        let is_suspect = match record
            .and_then(|machine| machine.phase.host())
            .filter(|host| host.server == listed.id)
        {
            Some(host) => lost_writes::may_be_shown(host, &listed),
            None => listed.created + LAUNCH_SLACK_MS >= began,
        };
        // Its record can change meanwhile, as when the reconciler misses the server that it had before.
        for _ in (0..MOST_TRIES).filter(|_| is_suspect) {
            if compare(worker, recovery, region, &listed).await? {
                break;
            }
        }
    }
    give_up_deleted_servers(worker, began, region).await
}

/// Most were deleted by work that the store has lost, so however many they are, they are no mass loss.
async fn give_up_deleted_servers(
    worker: &WorkerContext,
    since: Millis,
    region: &Region,
) -> Outcome {
    let since = Filter {
        changed_since: Some(since.saturating_sub(DELETION_SLACK_MS)),
        ..Filter::default()
    };
    let rows = worker.cloud().list(region, since).await?;
    for server in rows.iter().filter(|row| row.status == Status::Deleted) {
        let Some(machine) = worker.store.id_of(server.id.as_str()).await? else {
            continue;
        };
        let cause = format!(
            "server {} was deleted after its record was last written",
            server.id
        );
        mark_failed::begin(
            worker,
            &machine,
            &server.id,
            Failure::Lost,
            Code::ServerLost,
            &cause,
        )
        .await?;
    }
    Ok(())
}

/// The record is read before the server, so that a server can only be ahead of it by what the store never learnt.
/// False if it needed a correction that the store did not take.
async fn compare(
    worker: &WorkerContext,
    recovery: &MachineRecovery,
    region: &Region,
    listed: &Server,
) -> Outcome<bool> {
    let cloud = &worker.activities.cloud;
    let store = &worker.store;
    let Some(origin) = &listed.origin else {
        return Ok(true);
    };
    let launch = match store
        .snapshot(&origin.machine, origin.operation.as_ref())
        .await
    {
        // It is reported already.
        Err(store::Error::Unreadable(_)) => return Ok(true),
        other => other?,
    };
    let Some(server) = cloud
        .read(region, &listed.id)
        .await?
        .filter(|server| !server.is_leaving())
    else {
        return Ok(true);
    };
    let record = launch.machine.as_ref();
    let has_other_server = match record.and_then(|machine| machine.phase.host()) {
        Some(host) if host.server != server.id => cloud
            .read(region, &host.server)
            .await?
            .is_some_and(|other| !other.is_leaving()),
        _ => false,
    };
    let recorded = Recorded {
        phase: record.map(|machine| &machine.phase),
        running: launch.running.as_ref(),
        knows_create: launch.knows_operation,
        knows_launch: launch.has_launch(&origin.host_key),
        knows_configure: store
            .snapshot(&origin.machine, lost_writes::latest_configure(&server))
            .await?
            .knows_operation,
        has_other_server,
    };
    let Some(why) = lost_writes::shown(&recorded, &server, &recovery.ownership) else {
        return Ok(true);
    };

    let mut found = recovery.machine(region, &server, origin);
    if let Some(Machine { spec, phase, .. }) = record
        && phase.host().is_some_and(|host| host.server == server.id)
    {
        found.machine.spec = spec.clone();
    }
    let is_taken = store.correct_record(record, &found, &why).await?;
    if is_taken {
        let state = found.machine.phase.state();
        tracing::warn!(machine = %origin.machine, %state, why, "the store was behind, and has taken the server's word");
    }
    Ok(is_taken)
}
