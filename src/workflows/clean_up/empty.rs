//! The `empty` and `detach` steps: drain the server of a failed Configure, which may have joined.

use super::CleanUp;
use crate::{
    activities::{JobState, Outcome, Program},
    domain::{
        call::Blob, code::Code, fault::Fault, lifecycle::Failure, safety::Pods, server::Stamp,
        timing::ScaledDuration,
    },
    workflows::{
        engine::{
            context::Context,
            next::{DONE, Next, Until, Wait, done_or_wait},
            tracked_server::TrackedServer,
        },
        steps::{
            eviction::{EvictionState, wait_for_volumes},
            leaving::check_may_drain,
            pods,
            safety_checks::has_joined,
            server::{diagnose_and_wake, refresh_if_stale, wake_until_active},
        },
    },
};

const RECHECK_HOOK_AFTER: ScaledDuration = ScaledDuration::from_secs(10);

impl CleanUp {
    pub(super) async fn drain_after_failed_configure(
        &mut self,
        context: &mut Context,
    ) -> Outcome<Next> {
        let (Some(server), Some(cluster)) = (&mut self.server, &self.input.cluster) else {
            return Ok(DONE);
        };
        // The record says whether it has joined, whatever has become of its stamp.
        let needs_drain = self.input.failure == Failure::Configure
            && has_joined(context, server)
            && !context.is_forced();
        if !needs_drain || done_or_wait!(refresh_if_stale(context, server).await?).is_gone() {
            return Ok(DONE);
        }
        done_or_wait!(check_may_drain(context, server).await?);
        if is_hook_running(context, server).await {
            let until = Until::After(context.scale(RECHECK_HOOK_AFTER));
            return Ok(Wait::because("the hook is still running")
                .until(until)
                .into());
        }

        let eviction = &mut self.state.eviction;
        if !eviction.has_begun() || server.host.node.is_none() {
            // The name of a Node from an earlier join proves nothing about this one.
            server.host.node = None;
            let member = context.member(server, cluster);
            match context.clusters().cordon(member).await {
                Ok(node) => server.host.node = Some(node),
                Err(fault) if matches!(fault.code, Code::NodeNotFound | Code::KubectlFailed) => {
                    return confirm_never_joined(context, server, &fault).await;
                }
                Err(fault) => return diagnose_and_wake(context, server, Err(fault)).await,
            }
        }
        let evicted = eviction
            .evict_until_empty(context, server, cluster, None)
            .await;
        if evicted.is_err() {
            // The Node may have gone, so the next try looks for it again.
            *eviction = EvictionState::default();
        }
        evicted
    }

    pub(super) async fn wait_for_volumes(&mut self, context: &mut Context) -> Outcome<Next> {
        let (Some(server), Some(cluster)) = (&self.server, &self.input.cluster) else {
            return Ok(DONE);
        };
        if !self.state.eviction.has_begun() || context.is_forced() || server.host.node.is_none() {
            return Ok(DONE);
        }
        wait_for_volumes(context, server, cluster).await
    }
}

/// With no Node to be seen, the server never joined, or it joined in a way that we cannot see.
/// The server itself can tell which.
async fn confirm_never_joined(
    context: &Context,
    server: &mut TrackedServer,
    cordon_fault: &Fault,
) -> Outcome<Next> {
    let Pods::Unknown(why) = pods::ask_server(context, server, cordon_fault).await else {
        server.host.note_drained();
        return Ok(DONE);
    };
    let shown = done_or_wait!(refresh_if_stale(context, server).await?).or_lost(server)?;
    done_or_wait!(wake_until_active(context, server, &shown).await?);
    Err(Fault::rejected(
        Code::ServerInUse,
        format!("it may run pods, and cannot be drained: {why}"),
    ))
}

/// False too if the server cannot say.
async fn is_hook_running(context: &Context, server: &TrackedServer) -> bool {
    let Some(Stamp {
        cluster,
        operation: Some(configure),
    }) = &server.host.stamp
    else {
        return false;
    };
    // The blob is gone, so the hook's output can no longer be made safe, and is not kept.
    let no_blob = Blob(Vec::new());
    let mut job = context.job(Program::Hook {
        cluster,
        blob: &no_blob,
        join_credentials: None,
    });
    job.operation = configure;
    job.hook = server.host.hook.as_deref().unwrap_or(job.hook);
    let state = context.hosts().poll(context.target(server), job).await;
    matches!(state, Ok(JobState::Running(_)))
}
