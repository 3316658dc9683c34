//! Compares a store that may have lost writes with its servers. Where a server shows a later launch
//! or join than its record does, the record is corrected.
//!
//! If a record and its server still disagree afterwards, every workflow leaves the server alone,
//! and the reconciler reports it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    fleet::{list_region, read_unless_leaving},
    machines::MachineRecovery,
    other_regions,
};
use crate::{
    activities::{Filter, Outcome},
    domain::{
        Millis,
        code::Code,
        ids::{MachineId, Region},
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

/// A server that was created this long before the gap may still be from a launch that was lost.
const LAUNCH_SLACK_MS: Millis = 600_000;
const MAX_CORRECTION_ATTEMPTS: usize = 3;
/// How long before the gap the search for deleted servers starts.
const DELETION_SLACK_MS: Millis = 5000;

/// A region that cannot be listed keeps the gap open, but the other regions are still compared.
pub async fn close_gap(worker: &WorkerContext, gap: &Gap) -> Outcome {
    // If none of the store's servers is in this project, the reconciler reports that.
    if let Err(fault) = project::confirm(worker).await
        && fault.code != Code::WrongProject
    {
        return Err(fault);
    }
    let machines = worker.store.occupied().await?;
    let recovery = MachineRecovery::load(worker).await?;
    let mut regions = BTreeSet::new();
    for spec in &recovery.specs {
        regions.insert(spec.region.clone());
    }
    for machine in machines.values().flatten() {
        regions.insert(machine.spec.region.clone());
    }

    let mut outcome: Outcome = Ok(());
    for region in &regions {
        let compared = compare_region(worker, &recovery, &machines, gap, region).await;
        outcome = outcome.and(compared);
    }
    outcome?;
    // A backup may be older than a region's first offering.
    if is_restored(worker) {
        other_regions::search_quickly(worker, &regions).await?;
    }
    Ok(worker.store.close_gap(gap).await?)
}

fn is_restored(worker: &WorkerContext) -> bool {
    worker
        .store_status()
        .is_ok_and(|status| status.state == StoreState::Restored)
}

async fn compare_region(
    worker: &WorkerContext,
    recovery: &MachineRecovery,
    machines: &BTreeMap<MachineId, store::Result<Machine>>,
    gap: &Gap,
    region: &Region,
) -> Outcome {
    let cloud = worker.cloud();
    // Nova's clock and Redis's clock may differ, but the gap has the same age on both.
    let cloud_now = cloud.now(region).await?;
    let redis_now = worker.store.now().await?;
    let gap_age = redis_now.saturating_sub(gap.since);
    let gap_began = cloud_now.saturating_sub(gap_age);
    for (_, listed) in list_region(cloud, region).await? {
        let Owner::Ours(origin) = recovery.ownership.owner_of(&listed) else {
            continue;
        };
        let record = machines
            .get(&origin.machine)
            .and_then(|record| record.as_ref().ok());
        let recorded_host = record.and_then(|machine| machine.phase.host());
        // A `reassign` takes a while to reach the servers, so either side may be the older one.
        let has_newer_shard = origin.shard_as_of.is_some_and(|time| time > gap.since);
        if has_newer_shard
            && is_restored(worker)
            && recorded_host.is_some_and(|host| host.server == listed.id)
            && let Some(shard) = &origin.shard
            && record.and_then(|machine| machine.owner.as_ref()) != Some(shard)
        {
            worker.store.correct_owner(&origin.machine, shard).await?;
        }
        let is_suspect = match recorded_host {
            Some(host) if host.server == listed.id => {
                lost_writes::may_show_lost_write(host, &listed)
            }
            _ => listed.created + LAUNCH_SLACK_MS >= gap_began,
        };
        if !is_suspect {
            continue;
        }
        // The record can change meanwhile, as when the reconciler finds its earlier server missing.
        for _ in 0..MAX_CORRECTION_ATTEMPTS {
            if correct_if_behind(worker, recovery, region, &listed).await? {
                break;
            }
        }
    }
    mark_deleted_servers_lost(worker, machines, gap_began, region).await
}

/// Operations that the store has lost deleted most of these servers. So they never count as a mass
/// loss, however many they are.
async fn mark_deleted_servers_lost(
    worker: &WorkerContext,
    machines: &BTreeMap<MachineId, store::Result<Machine>>,
    since: Millis,
    region: &Region,
) -> Outcome {
    let filter = Filter {
        changed_since: Some(since.saturating_sub(DELETION_SLACK_MS)),
        ..Filter::default()
    };
    let changed = worker.cloud().list(region, filter).await?;
    for server in &changed {
        if server.status != Status::Deleted {
            continue;
        }
        let Some(machine) = worker.store.id_of(server.id.as_str()).await? else {
            continue;
        };
        let record = machines
            .get(&machine)
            .and_then(|record| record.as_ref().ok());
        let gone_at = record.and_then(|record| record.phase.host()?.end_of(server));
        let cause = format!(
            "server {} was deleted after its record was last written",
            server.id
        );
        mark_failed::begin_lost(worker, &machine, &server.id, gone_at, &cause).await?;
    }
    Ok(())
}

/// Reads the record before the server, so that the server can only be ahead by writes that the
/// store has lost. Returns false if the store refused a correction.
async fn correct_if_behind(
    worker: &WorkerContext,
    recovery: &MachineRecovery,
    region: &Region,
    listed: &Server,
) -> Outcome<bool> {
    let cloud = worker.cloud();
    let store = &worker.store;
    let Some(origin) = &listed.origin else {
        return Ok(true);
    };
    let create = origin.operation.as_ref();
    let snapshot = match store.snapshot(&origin.machine, create).await {
        // The records controller reports an unreadable record.
        Err(store::Error::Unreadable(_)) => return Ok(true),
        other => other?,
    };
    let Some(server) = read_unless_leaving(cloud, region, &listed.id).await? else {
        return Ok(true);
    };
    let record = snapshot.machine.as_ref();
    let has_other_server = match record.and_then(|machine| machine.phase.host()) {
        Some(host) if host.server != server.id => read_unless_leaving(cloud, region, &host.server)
            .await?
            .is_some(),
        _ => false,
    };
    let configure = lost_writes::latest_configure(&server);
    let configure_snapshot = store.snapshot(&origin.machine, configure).await?;
    let recorded = Recorded {
        phase: record.map(|machine| &machine.phase),
        running: snapshot.running.as_ref(),
        knows_create: snapshot.knows_operation,
        knows_launch: snapshot.has_launch(&origin.host_key),
        knows_configure: configure_snapshot.knows_operation,
        has_other_server,
    };
    let Some(why) = lost_writes::find_lost_write(&recorded, &server, &recovery.ownership) else {
        return Ok(true);
    };

    let mut found = recovery.machine(region, &server, origin, &Vec::new());
    if let Some(Machine { spec, phase, .. }) = record
        && phase.host().is_some_and(|host| host.server == server.id)
    {
        found.machine.spec = spec.clone();
    }
    let is_corrected = store.correct_record(record, &found, &why).await?;
    if is_corrected {
        let state = found.machine.phase.state();
        tracing::warn!(
            machine = %origin.machine,
            %state,
            why,
            "the store was behind, and has taken the server's word"
        );
    }
    Ok(is_corrected)
}
