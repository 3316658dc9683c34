//! Gathers the evidence on which `domain::safety` decides, and carries out its deletions.

use super::{
    pods,
    server::{Presence, refresh_if_stale},
};
use crate::{
    activities::{Deletion, Outcome},
    domain::{
        code::Code,
        fault::Fault,
        ids::{MachineId, Region},
        safety::{self, Decision, Evidence, Membership, Override, Permit, Pods, Record},
        server::{Server, Stamp},
    },
    workflows::{
        engine::{
            context::Context,
            next::{DONE, Next, Wait, done_or_wait},
            tracked_server::TrackedServer,
        },
        worker_context::WorkerContext,
    },
};

pub enum DeletePermission {
    Granted(Permit),
    AlreadyGone,
}

pub fn membership(context: &Context, server: &TrackedServer) -> Membership {
    Membership::of(
        &context.machine.phase,
        &server.host,
        Some(context.operation()),
    )
}

pub fn has_joined(context: &Context, server: &TrackedServer) -> bool {
    matches!(membership(context, server), Membership::Joined(_))
}

/// Comes before anything is done to a server or its Node. A server that is gone passes, since it
/// can come to no harm.
pub async fn check_may_touch(context: &Context, server: &mut TrackedServer) -> Outcome<Next> {
    done_or_wait!(check_and_find_missing_stamp(context, server).await?);
    Ok(DONE)
}

/// As `check_may_touch`. Gives the stamp that a server which has joined should show, and does not.
pub async fn check_and_find_missing_stamp(
    context: &Context,
    server: &mut TrackedServer,
) -> Outcome<Next<Option<Stamp>>> {
    let Presence::Exists(shown) = done_or_wait!(refresh_if_stale(context, server).await?) else {
        return Ok(Next::Done(None));
    };
    let decision = decide(context, server, &shown, &Pods::NotAsked, None)?;
    if let Decision::HandsOff(why) = decision {
        return Err(Fault::rejected(Code::ServerInUse, why));
    }
    Ok(Next::Done(match (decision, membership(context, server)) {
        (
            Decision::DrainFirst {
                has_lost_stamp: true,
            },
            Membership::Joined(stamp),
        ) => Some(stamp),
        _ => None,
    }))
}

pub async fn put_stamp(context: &Context, server: &mut TrackedServer, stamp: Stamp) -> Outcome {
    context
        .cloud()
        .stamp(context.region(), server.id(), &stamp)
        .await?;
    if let Some(reading) = &mut server.reading {
        reading.server.stamp = Some(stamp);
        reading.server.drained = None;
        reading.server.removed_stamp = None;
    }
    Ok(())
}

/// Fails or waits unless the server could be deleted now.
pub async fn check_not_in_use(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next> {
    done_or_wait!(ask_to_delete(context, server).await?);
    Ok(DONE)
}

pub async fn ask_to_delete(
    context: &mut Context,
    server: &mut TrackedServer,
) -> Outcome<Next<DeletePermission>> {
    let mut decision = done_or_wait!(decide_on_deletion(context, server, None).await?);
    if decision == Some(Decision::AskForPods) {
        let pods = done_or_wait!(pods::find_pods(context, server).await?);
        decision = done_or_wait!(decide_on_deletion(context, server, Some(pods)).await?);
    }
    let Some(decision) = decision else {
        return Ok(Next::Done(DeletePermission::AlreadyGone));
    };
    match decision {
        Decision::MayDelete(permit) => Ok(Next::Done(DeletePermission::Granted(permit))),
        Decision::Postponed(code) => Ok(Wait::because(format!("its deletion is {code}"))
            .with_code(code)
            .into()),
        Decision::MayHavePods(why) => Err(Fault::transient(Code::ServerInUse, why)),
        Decision::HasPods(why) | Decision::HandsOff(why) => {
            Err(Fault::rejected(Code::ServerInUse, why))
        }
        Decision::DrainFirst { .. } | Decision::AskForPods => {
            let why = format!(
                "server {} has joined a cluster, and has not been drained",
                server.id()
            );
            Err(Fault::rejected(Code::ServerInUse, why))
        }
    }
}

/// The one caller of Nova's delete.
pub async fn delete_server(
    worker: &WorkerContext,
    region: &Region,
    machine: &MachineId,
    permit: Permit,
) -> Outcome<Deletion> {
    worker.store.record_deletion(machine, &permit).await?;
    worker.cloud().delete(region, permit).await
}

/// It reads the server again if asking for its `pods` took long. `None` if the server is gone.
async fn decide_on_deletion(
    context: &Context,
    server: &mut TrackedServer,
    pods: Option<Pods>,
) -> Outcome<Next<Option<Decision>>> {
    done_or_wait!(refresh_if_stale(context, server).await?);
    if let (Some(reading), Some(pods)) = (&mut server.reading, pods) {
        reading.pods = pods;
    }
    let Some(reading) = &server.reading else {
        return Ok(Next::Done(None));
    };
    let order = strongest_override(context).await?;
    let decision = decide(context, server, &reading.server, &reading.pods, order)?;
    Ok(Next::Done(Some(decision)))
}

fn decide(
    context: &Context,
    server: &TrackedServer,
    shown: &Server,
    pods: &Pods,
    order: Option<Override>,
) -> Outcome<Decision> {
    let record = Record::Names {
        machine: &context.machine.id,
        host: &server.host,
        membership: membership(context, server),
    };
    let ownership = &context.worker.ownership_of_open_store()?;
    Ok(safety::decide(&Evidence {
        record,
        server: shown,
        ownership,
        pods,
        order,
    }))
}

/// It asks the store, since a pause stops the next claim but not a step that is running.
async fn strongest_override(context: &Context) -> Outcome<Option<Override>> {
    let snapshot = context.store().snapshot(&context.machine.id, None).await?;
    Ok(if snapshot.is_held {
        Some(Override::Hold)
    } else if snapshot.paused.contains(&context.workflow) {
        Some(Override::Pause)
    } else {
        context.is_forced().then_some(Override::Force)
    })
}
