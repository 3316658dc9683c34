//! Deletes a server and its Node.

use super::{
    safety_checks::{DeletePermission, ask_to_delete, check_not_in_use, delete_server},
    server::{refresh_if_stale, refresh_server},
};
use crate::{
    activities::{Deletion, Outcome, Route},
    domain::{code::Code, server::Status, timing::ScaledDuration},
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Until, Wait, done_or_wait},
        tracked_server::TrackedServer,
    },
};

const KUBECTL_REMOVAL_TIMEOUT: ScaledDuration = ScaledDuration::from_secs(30);
const RECHECK_AFTER: ScaledDuration = ScaledDuration::from_secs(20);
/// A deletion that takes longer is stuck, and no longer keeps the watcher polling quickly.
const STUCK_AFTER: ScaledDuration = ScaledDuration::from_mins(5);
const RECHECK_STUCK_AFTER: ScaledDuration = ScaledDuration::from_mins(1);

/// With no kubeconfig of ours, this is the last moment at which the Node can be removed.
/// It gets one try.
pub async fn remove_node_with_its_kubectl(
    context: &mut Context,
    server: &mut TrackedServer,
) -> Outcome<Next> {
    if server.state.is_gone || server.host.node.is_none() || server.host.is_reset {
        return Ok(DONE);
    }
    // A Node's pods go with it.
    done_or_wait!(check_not_in_use(context, server).await?);
    let Some(cluster) = server.last_cluster() else {
        return Ok(DONE);
    };
    let removal = context
        .clusters()
        .remove_node(context.member(server, cluster), Route::Host);
    let timeout = context.optional_timeout(context.scale(KUBECTL_REMOVAL_TIMEOUT));
    let answer = tokio::time::timeout(timeout, removal).await;
    if let Some(fault) = answer.ok().and_then(Result::err) {
        context.warn(&format!("left its Node in the cluster: {}", fault.cause()));
    }
    Ok(DONE)
}

/// Removes the Node from the server's last cluster, if we have that cluster's kubeconfig.
/// A Node left behind harms little, so a cluster that stays away is noted and fails nothing.
pub async fn remove_node(context: &mut Context, server: &TrackedServer) -> Next {
    let Some(cluster) = server.last_cluster() else {
        return DONE;
    };
    let removal = context
        .clusters()
        .remove_node(context.member(server, cluster), Route::Api);
    if let Err(fault) = removal.await {
        if !context.should_skip_step() {
            return Wait::because_of(&fault).into();
        }
        context.warn(&format!("left its Node in the cluster: {}", fault.cause()));
    }
    DONE
}

pub async fn delete_until_gone(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next> {
    let is_gone = match server.update.take() {
        Some(listed) if listed.status == Status::Deleted => true,
        Some(_) if server.state.is_deleting => false,
        // Nova can drop a deletion, so one is sent after every read that still shows the server.
        _ => done_or_wait!(send_deletion(context, server).await?),
    };
    if is_gone {
        server.state.is_gone = true;
        return Ok(DONE);
    }
    let until = if context.time_at_step() < context.scale(STUCK_AFTER) {
        Until::ServerChanged(context.scale(RECHECK_AFTER))
    } else {
        Until::After(context.scale(RECHECK_STUCK_AFTER))
    };
    let wait = Wait::because(format!("server {} is not gone yet", server.id()));
    Ok(wait.with_code(Code::ServerBusy).until(until).into())
}

/// True if the server is gone by now.
async fn send_deletion(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next<bool>> {
    if done_or_wait!(refresh_if_stale(context, server).await?).is_gone() {
        return Ok(Next::Done(true));
    }
    let DeletePermission::Granted(permit) = done_or_wait!(ask_to_delete(context, server).await?)
    else {
        return Ok(Next::Done(true));
    };
    // A request that fails may have taken effect too.
    server.state.gone_at = Some(context.clock.now());
    let deletion = delete_server(
        &context.worker,
        context.region(),
        &context.machine.id,
        permit,
    )
    .await?;
    // The request may have waited for its turn, or for Nova.
    server.state.gone_at = Some(context.clock.now());
    let is_gone = match deletion {
        Deletion::Finished => true,
        Deletion::Begun => {
            server.state.is_deleting = true;
            false
        }
        Deletion::NotFound => done_or_wait!(refresh_server(context, server).await?).is_gone(),
    };
    Ok(Next::Done(is_gone))
}
