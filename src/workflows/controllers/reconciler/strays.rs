//! Strays are servers that have our name and no record. The reconciler deletes a stray only if it
//! is a duplicate that this store launched, and reports any other stray.

use std::collections::HashSet;

use super::{
    pass::Pass,
    stray_meters::{Stray, Strays},
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        finding::Subject,
        lifecycle::WorkflowKind,
        machine::Machine,
        safety::{self, Decision, Evidence, Override, Pods, Record},
        server::{Origin, Owner, Ownership, Server},
    },
    store::{self, machines::snapshot::MachineSnapshot},
    workflows::{recovery::machines::MachineRecovery, steps::safety_checks},
};

enum Verdict {
    NoStray,
    Deleted,
    /// Why an operator must look at the server.
    Report(String),
}

/// Returns the strays, with those that it has deleted.
pub async fn delete_or_report<'a>(
    pass: &mut Pass<'_>,
    machines: &[Machine],
    servers: &[&'a Server],
) -> Outcome<Strays<'a>> {
    let mut strays = Strays::default();
    let recorded: HashSet<_> = machines
        .iter()
        .filter_map(|machine| machine.phase.host())
        .map(|host| &host.server)
        .collect();
    let region = pass.region;
    let recovery = MachineRecovery::load(pass.worker).await?;
    for &server in servers {
        let Some(origin) = server
            .origin
            .as_ref()
            .filter(|_| !recorded.contains(&server.id))
        else {
            continue;
        };
        let outcome = delete_if_duplicate(pass, &recovery.ownership, server, origin).await;
        let subject = Subject::Server(server.id.to_string());
        let spec = recovery.on_demand_spec(origin, region);
        let deleted_at = match pass.report_if_failed(subject.clone(), outcome) {
            None => {
                strays.unjudged.push(&server.id);
                continue;
            }
            Some(Verdict::NoStray) => continue,
            Some(Verdict::Deleted) => Some(pass.worker.store.now().await?),
            Some(Verdict::Report(why)) => {
                let cause = format!("{why} ({} in {region})", server.name);
                pass.report(Code::StrayServer, subject, &cause, spec.usd_per_hour);
                pass.count_stray(&spec);
                None
            }
        };
        strays.found.push(Stray {
            server,
            spec,
            deleted_at,
        });
    }
    Ok(strays)
}

async fn delete_if_duplicate(
    pass: &Pass<'_>,
    ownership: &Ownership,
    listed: &Server,
    origin: &Origin,
) -> Outcome<Verdict> {
    let worker = pass.worker;
    let mut decision = decide(pass, ownership, listed).await?;
    // Read the server again, and then the record, since either may have changed since the list.
    if matches!(decision, Some(Decision::MayDelete(_))) {
        let Some(server) = worker.cloud().read(pass.region, &listed.id).await? else {
            return Ok(Verdict::NoStray);
        };
        decision = decide(pass, ownership, &server).await?;
    }
    match decision {
        Some(Decision::MayDelete(permit)) => {
            safety_checks::delete_server(worker, pass.region, &origin.machine, permit).await?;
            tracing::warn!(
                machine = listed.name,
                server = %listed.id,
                "deleted a duplicate server");
            Ok(Verdict::Deleted)
        }
        Some(Decision::Postponed(code)) => Ok(Verdict::Report(format!(
            "server {} has no record, and deletion is {code}",
            listed.id
        ))),
        Some(Decision::HandsOff(why)) => Ok(Verdict::Report(why)),
        _ => Ok(Verdict::NoStray),
    }
}

/// Returns `None` if the server is someone else's, is being deleted, or has a record after all.
async fn decide(
    pass: &Pass<'_>,
    ownership: &Ownership,
    server: &Server,
) -> Outcome<Option<Decision>> {
    let Some(origin) = &server.origin else {
        return Ok(None);
    };
    if ownership.owner_of(server) == Owner::Theirs || server.is_leaving() {
        return Ok(None);
    }
    let operation = origin.operation.as_ref();
    let (record, order) = match pass.worker.store.snapshot(&origin.machine, operation).await {
        Ok(snapshot) if is_accounted_for(server, origin, &snapshot) => return Ok(None),
        Ok(snapshot) => {
            let is_known_launch = snapshot.has_spare_launch(&origin.host_key);
            let order = if is_known_launch {
                hold_or_pause(&snapshot)
            } else {
                None
            };
            (Record::Absent { is_known_launch }, order)
        }
        Err(store::Error::Unreadable(_)) => (Record::Unreadable, None),
        Err(error) => return Err(error.into()),
    };
    Ok(Some(safety::decide(&Evidence {
        record,
        server,
        ownership,
        pods: &Pods::NotAsked,
        order,
    })))
}

/// Whether the record names the server, or a running Create may be about to record it.
fn is_accounted_for(server: &Server, origin: &Origin, snapshot: &MachineSnapshot) -> bool {
    let recorded = snapshot
        .machine
        .as_ref()
        .and_then(|machine| machine.phase.host())
        .map(|host| &host.server);
    let may_be_taken =
        recorded.is_none() && snapshot.running.is_some() && snapshot.running == origin.operation;
    recorded == Some(&server.id) || may_be_taken
}

/// An operator who pauses a workflow that deletes servers wants no server deleted.
fn hold_or_pause(snapshot: &MachineSnapshot) -> Option<Override> {
    let is_paused = [WorkflowKind::Delete, WorkflowKind::CleanUp]
        .iter()
        .any(|workflow| snapshot.paused.contains(workflow));
    if snapshot.is_held {
        Some(Override::Hold)
    } else {
        is_paused.then_some(Override::Pause)
    }
}
