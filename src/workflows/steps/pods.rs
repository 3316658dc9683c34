//! Finds out whether a drained server runs pods: from its last cluster, or else from the server.

use crate::{
    activities::{Outcome, Progress, probes},
    domain::{
        code::Code,
        fault::Fault,
        ids::ClusterId,
        safety::{Pods, workload::is_empty_by_record},
        silence::Silence,
        timing::ScaledDuration,
    },
    workflows::engine::{
        context::Context,
        next::{Next, Wait},
        tracked_server::TrackedServer,
    },
};

/// How long a cluster must be seen not to answer before weaker evidence will do.
const LONG_SILENCE: ScaledDuration = ScaledDuration::from_secs(30);
/// One try usually follows another within this time. A longer gap is not counted as silence.
const LONGEST_GAP: ScaledDuration = ScaledDuration::from_secs(10);

pub async fn find_pods(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next<Pods>> {
    let pods = match ask_last_cluster(context, server).await {
        Ok(Progress::Done(())) => Pods::None,
        Ok(Progress::Blocked(pods)) => Pods::Some(pods),
        Ok(Progress::Pending(why)) => return Ok(Wait::because(why).into()),
        Err(fault) => ask_server(context, server, &fault).await,
    };
    Ok(match pods {
        // One bad answer must not leave the decision to weaker evidence.
        Pods::Unknown(why) if !has_cluster_stayed_silent(context) => {
            Wait::because(why).with_code(Code::ServerInUse).into()
        }
        pods => Next::Done(pods),
    })
}

/// Asks whether the Node that a drain emptied is still empty. It records the answer, or times the
/// cluster's silence.
pub async fn ask_last_cluster(
    context: &mut Context,
    server: &mut TrackedServer,
) -> Outcome<Progress<()>> {
    // No kubeconfig has this name, so the server's own `kubectl` is asked.
    let unknown_cluster = ClusterId::new("");
    let member = context.member(server, server.last_cluster().unwrap_or(&unknown_cluster));
    let request = context
        .clusters()
        .confirm_empty(member, context.eviction(server, ""));
    let asked_at = context.clock.now();
    let answer = context.optional_request(request).await;

    if let Ok(progress) = &answer {
        server.host.may_be_in_use = *progress != Progress::Done(());
    }
    let this_try = asked_at..context.clock.now();
    let before = context.journal.position.cluster_silence;
    context.journal.position.cluster_silence = match answer {
        Ok(_) => None,
        Err(_) => Some(Silence::after_failed_try(
            before,
            this_try,
            context.scale(LONGEST_GAP),
        )),
    };
    answer
}

/// A cluster that stays away is most likely gone, and stops nothing. But no silence undoes an answer
/// that the Node is not empty.
pub fn may_go_on_without_cluster(context: &Context, server: &TrackedServer) -> bool {
    !server.host.may_be_in_use && has_cluster_stayed_silent(context)
}

/// Whether `ask_last_cluster` has failed for so long that weaker evidence must do.
fn has_cluster_stayed_silent(context: &Context) -> bool {
    let silence = context.journal.position.cluster_silence;
    silence.is_some_and(|silence| {
        context.has_waited_enough(silence.proven_length(), context.scale(LONG_SILENCE))
    })
}

/// Asks the server itself, after its cluster has failed to tell because of `cluster_fault`.
pub async fn ask_server(context: &Context, server: &TrackedServer, cluster_fault: &Fault) -> Pods {
    let host = &server.host;
    let has_node = cluster_fault.code != Code::NodeNotFound;
    let doubt = match probes::workload(context.hosts(), context.target(server)).await {
        Ok(workload) => workload.doubt(host, has_node).map(String::from),
        Err(_) if is_empty_by_record(host, has_cluster_stayed_silent(context)) => None,
        Err(fault) => Some(fault.cause().into()),
    };
    match doubt {
        Some(why) => Pods::Unknown(format!("{}; and {why}", cluster_fault.cause())),
        None => Pods::None,
    }
}
