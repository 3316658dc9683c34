//! Servers with our name that no record names. We delete only those that we fully understand.

use super::reconciler::Pass;
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        finding::Subject,
        lifecycle::Workflow,
        safety::{self, Evidence, Order, Pods, Record, Ruling},
        server::{Origin, Ownership, Server, Title},
    },
    store::{self, machines::Witness},
    workflows::{recovery::rebuild::Surveyor, steps::safety_checks},
};

pub async fn sweep(
    pass: &mut Pass<'_>,
    unrecorded: impl Iterator<Item = &Server> + Send,
) -> Outcome {
    let (region, surveyor) = (pass.region, Surveyor::of(pass.world).await?);
    for listed in unrecorded {
        let why = dispose_of(pass, &surveyor.ownership, listed).await;
        let subject = Subject::Server(listed.id.to_string());
        let Some(why) = pass.get_past(subject.clone(), why).flatten() else {
            continue;
        };
        let shape = surveyor.shape(
            listed.origin.as_ref().map_or("", |origin| &origin.flavor),
            region,
        );
        pass.find(
            Code::StrayServer,
            subject,
            &format!("{why} ({} in {region})", listed.name),
            shape.usd_per_hour,
        );
        pass.count_stray(&shape);
    }
    Ok(())
}

/// Deletes it if it is a duplicate of our own making. Gives what is wrong with it, if a person must look.
async fn dispose_of(
    pass: &Pass<'_>,
    ownership: &Ownership,
    listed: &Server,
) -> Outcome<Option<String>> {
    let (world, Some(origin)) = (pass.world, &listed.origin) else {
        return Ok(None);
    };
    let mut ruling = rule(pass, ownership, listed).await?;
    // The server is read afresh, and then the record, since either may have changed since the list.
    if matches!(ruling, Some(Ruling::MayDelete(_))) {
        let Some(server) = world.activities.cloud.read(pass.region, &listed.id).await? else {
            return Ok(None);
        };
        ruling = rule(pass, ownership, &server).await?;
    }
    match ruling {
        Some(Ruling::MayDelete(permit)) => {
            safety_checks::delete_server(world, pass.region, &origin.machine, permit).await?;
            tracing::warn!(machine = listed.name, server = %listed.id, "deleted a duplicate server");
            Ok(None)
        }
        Some(Ruling::Postponed(code)) => Ok(Some(format!(
            "server {} has no record, and deletion is {code}",
            listed.id
        ))),
        Some(Ruling::HandsOff(why)) => Ok(Some(why)),
        _ => Ok(None),
    }
}

/// `None` if it is none of our business, or has a record after all.
async fn rule(pass: &Pass<'_>, ownership: &Ownership, server: &Server) -> Outcome<Option<Ruling>> {
    let Some(origin) = server
        .origin
        .as_ref()
        .filter(|_| ownership.title(server) != Title::Theirs)
    else {
        return Ok(None);
    };
    if server.is_leaving() {
        return Ok(None);
    }
    let (record, order) = match pass
        .world
        .store
        .witness(&origin.machine, origin.operation.as_ref())
        .await
    {
        Ok(witness) if is_accounted_for(server, origin, &witness) => return Ok(None),
        Ok(witness) => {
            let is_known_launch = witness.has_spare_launch(&origin.host_key);
            (
                Record::Absent { is_known_launch },
                order_of(&witness).filter(|_| is_known_launch),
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
fn is_accounted_for(server: &Server, origin: &Origin, witness: &Witness) -> bool {
    let recorded = witness
        .machine
        .as_ref()
        .and_then(|machine| machine.phase.host())
        .map(|host| &host.server);
    let may_be_taken =
        recorded.is_none() && witness.running.is_some() && witness.running == origin.operation;
    recorded == Some(&server.id) || may_be_taken
}

/// Whoever pauses a workflow that deletes servers wants none deleted.
fn order_of(witness: &Witness) -> Option<Order> {
    let is_paused = [Workflow::Delete, Workflow::Recycle]
        .iter()
        .any(|workflow| witness.paused.contains(workflow));
    if witness.is_held {
        Some(Order::Hold)
    } else {
        is_paused.then_some(Order::Pause)
    }
}
