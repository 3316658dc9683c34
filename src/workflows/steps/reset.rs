//! Runs the reset hook, which takes a drained server out of its cluster.

use serde::{Deserialize, Serialize};

use super::{deletion::remove_node, jobs::follow_job, safety_checks::check_may_touch};
use crate::{
    activities::{Job, JobState, Outcome, Program},
    domain::{fault::Fault, ids::ClusterId},
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Wait, done_or_wait},
        tracked_server::TrackedServer,
    },
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ResetState {
    #[serde(rename = "has_started_reset")]
    pub has_started: bool,
}

impl ResetState {
    /// Comes before `start`. A hook that has started is followed to its end regardless.
    pub async fn check_may_start(
        &self,
        context: &Context,
        server: &mut TrackedServer,
    ) -> Outcome<Next> {
        if self.has_started {
            return Ok(DONE);
        }
        check_may_touch(context, server).await
    }

    /// Waits for a cluster that gave no answer. But a worker that was stopped may have started the
    /// hook. The server's `kubectl` then reaches no cluster, and could never show the Node to be empty.
    pub async fn wait_unless_started(
        &mut self,
        context: &Context,
        server: &TrackedServer,
        bound_cluster: &ClusterId,
        cluster_fault: &Fault,
    ) -> Next {
        let job = reset_job(context, server, bound_cluster);
        let state = context.hosts().poll(context.target(server), job).await;
        self.has_started |= !matches!(state, Ok(JobState::Absent | JobState::Queued) | Err(_));
        if self.has_started {
            return DONE;
        }
        Wait::because_of(cluster_fault).into()
    }

    /// Starts the hook unless it has started, and says how it stands.
    pub async fn start(
        &mut self,
        context: &Context,
        server: &TrackedServer,
        bound_cluster: &ClusterId,
    ) -> Outcome<JobState> {
        let job = reset_job(context, server, bound_cluster);
        let state = context.hosts().start(context.target(server), job).await?;
        self.has_started |= matches!(state, JobState::Running(_));
        Ok(state)
    }
}

fn reset_job<'a>(
    context: &'a Context,
    server: &'a TrackedServer,
    bound_cluster: &'a ClusterId,
) -> Job<'a> {
    let cluster = server.last_cluster().unwrap_or(bound_cluster);
    context.job(Program::Reset { cluster })
}

/// Done once the hook has succeeded and the Node is removed, or if the image has no reset hook.
pub async fn finish_reset(
    context: &mut Context,
    server: &mut TrackedServer,
    state: JobState,
) -> Outcome<Next> {
    if state != JobState::Absent {
        done_or_wait!(follow_job(context, "reset hook", state)?);
        server.host.is_reset = true;
        done_or_wait!(check_may_touch(context, server).await?);
        // Its kubelet is gone, and a Node that still looked Ready would pass for the next join's.
        done_or_wait!(remove_node(context, server).await);
    }
    server.host.needs_reset = false;
    Ok(DONE)
}
