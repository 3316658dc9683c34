//! The first and the last step of taking a server out of its cluster.

use super::{
    pods,
    safety_checks::{check_and_find_missing_stamp, check_may_touch, membership, put_stamp},
    server::{Presence, diagnose_and_wake, refresh_server},
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        fault::Fault,
        ids::ClusterId,
        safety::{Membership, Pods},
        server::Status,
    },
    workflows::engine::{
        context::Context,
        next::{DONE, Next, done_or_wait},
        tracked_server::TrackedServer,
    },
};

pub async fn cordon(
    context: &mut Context,
    server: &mut TrackedServer,
    cluster: &ClusterId,
) -> Outcome<Next> {
    done_or_wait!(check_may_drain(context, server).await?);
    let cordoned = context
        .clusters()
        .cordon(context.member(server, cluster))
        .await;
    if let Err(fault) = &cordoned {
        if has_never_joined(context, server, fault).await {
            context.warn(
                "it was found with a stamp, but has no Node and runs no pod, \
                     so there is nothing to drain",
            );
            server.host.note_drained();
            return Ok(DONE);
        }
        // A cluster may remove the Node of a server that is gone.
        if fault.code == Code::NodeNotFound {
            done_or_wait!(refresh_server(context, server).await?).or_lost(server)?;
        }
    }
    server.host.node = Some(done_or_wait!(
        diagnose_and_wake(context, server, cordoned).await?
    ));
    Ok(DONE)
}

/// Comes before the cordon. The record knows that the server has joined, so a stamp that cannot be
/// put back stops nothing.
pub async fn check_may_drain(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next> {
    let missing_stamp = done_or_wait!(check_and_find_missing_stamp(context, server).await?);
    if let Some(stamp) = missing_stamp
        && let Err(fault) = put_stamp(context, server, stamp).await
    {
        context.warn(&format!("could not put its stamp back: {}", fault.cause()));
    }
    Ok(DONE)
}

/// The stamp goes on before the hook runs. A store that was lost in between has taken the server
/// for a node.
async fn has_never_joined(context: &Context, server: &TrackedServer, cordon_fault: &Fault) -> bool {
    let has_no_node = matches!(cordon_fault.code, Code::NodeNotFound | Code::KubectlFailed);
    let is_known_only_by_stamp = server.host.was_found && server.host.node.is_none();
    has_no_node
        && is_known_only_by_stamp
        && pods::ask_server(context, server, cordon_fault).await == Pods::None
}

/// Comes once the Node is empty.
pub async fn clear_stamp(context: &Context, server: &mut TrackedServer) -> Outcome<Next> {
    server.host.note_drained();
    done_or_wait!(check_may_touch(context, server).await?);
    let Membership::Joined(stamp) = membership(context, server) else {
        return Ok(DONE);
    };
    let cleared = context
        .cloud()
        .clear_stamp(context.region(), server.id(), &stamp)
        .await;
    if cleared
        .as_ref()
        .is_err_and(|fault| fault.code == Code::ServerBusy)
    {
        // Nova lets nobody change a server in ERROR. The record says that the stamp is spent.
        let presence = done_or_wait!(refresh_server(context, server).await?);
        if matches!(presence, Presence::Exists(shown) if shown.status == Status::Error) {
            return Ok(DONE);
        }
    }
    diagnose_and_wake(context, server, cleared).await
}
