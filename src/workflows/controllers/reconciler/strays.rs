//! Servers with our name that no record names. We delete only those that we fully understand.

use super::pass::Pass;
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        finding::Subject,
        lifecycle::WorkflowKind,
        safety::{self, Decision, Evidence, Override, Pods, Record},
        server::{Origin, Owner, Ownership, Server},
    },
    store::{self, machines::snapshot::MachineSnapshot},
    workflows::{recovery::machines::MachineRecovery, steps::safety_checks},
};

pub async fn sweep(
    pass: &mut Pass<'_>,
    unrecorded: impl Iterator<Item = &Server> + Send,
) -> Outcome {
    let region = pass.region;
    let recovery = MachineRecovery::of(pass.worker).await?;
    for listed in unrecorded {
        let why = dispose_of(pass, &recovery.ownership, listed).await;
        let subject = Subject::Server(listed.id.to_string());
        let Some(why) = pass.report_if_failed(subject.clone(), why).flatten() else {
            continue;
        };
        let spec = recovery.spec(
            listed.origin.as_ref().map_or("", |origin| &origin.flavor),
            region,
        );
        pass.report(
            Code::StrayServer,
            subject,
            &format!("{why} ({} in {region})", listed.name),
            spec.usd_per_hour,
        );
        pass.count_stray(&spec);
    }
    Ok(())
}

/// Deletes it if it is a duplicate of our own making. Gives what is wrong with it, if a person must look.
async fn dispose_of(
    pass: &Pass<'_>,
    ownership: &Ownership,
    listed: &Server,
) -> Outcome<Option<String>> {
    let (worker, Some(origin)) = (pass.worker, &listed.origin) else {
        return Ok(None);
    };
    let mut decision = decide(pass, ownership, listed).await?;
    // The server is read afresh, and then the record, since either may have changed since the list.
    if matches!(decision, Some(Decision::MayDelete(_))) {
        let Some(server) = worker.cloud().read(pass.region, &listed.id).await? else {
            return Ok(None);
        };
        decision = decide(pass, ownership, &server).await?;
    }
    match decision {
        Some(Decision::MayDelete(permit)) => {
            safety_checks::delete_server(worker, pass.region, &origin.machine, permit).await?;
            tracing::warn!(machine = listed.name, server = %listed.id, "deleted a duplicate server");
            Ok(None)
        }
        Some(Decision::Postponed(code)) => Ok(Some(format!(
            "server {} has no record, and deletion is {code}",
            listed.id
        ))),
        Some(Decision::HandsOff(why)) => Ok(Some(why)),
        _ => Ok(None),
    }
}

/// `None` if it is none of our business, or has a record after all.
async fn decide(
    pass: &Pass<'_>,
    ownership: &Ownership,
    server: &Server,
) -> Outcome<Option<Decision>> {
    let Some(origin) = server
        .origin
        .as_ref()
        .filter(|_| ownership.owner_of(server) != Owner::Theirs)
    else {
        return Ok(None);
    };
    if server.is_leaving() {
        return Ok(None);
    }
    let (record, order) = match pass
        .worker
        .store
        .snapshot(&origin.machine, origin.operation.as_ref())
        .await
    {
        Ok(snapshot) if is_accounted_for(server, origin, &snapshot) => return Ok(None),
        Ok(snapshot) => {
            let is_known_launch = snapshot.has_spare_launch(&origin.host_key);
            (
                Record::Absent { is_known_launch },
                order_of(&snapshot).filter(|_| is_known_launch),
            )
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

/// A running Create may be about to take it.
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

/// Whoever pauses a workflow that deletes servers wants none deleted.
fn order_of(snapshot: &MachineSnapshot) -> Option<Override> {
    let is_paused = [WorkflowKind::Delete, WorkflowKind::CleanUp]
        .iter()
        .any(|workflow| snapshot.paused.contains(workflow));
    if snapshot.is_held {
        Some(Override::Hold)
    } else {
        is_paused.then_some(Override::Pause)
    }
}
