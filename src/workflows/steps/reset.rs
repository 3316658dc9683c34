//! Runs the reset hook, which takes a drained server out of its cluster.

use serde::{Deserialize, Serialize};

use super::{deletion::remove_node, jobs::follow_job, safety_checks::check_may_touch};
use crate::{
    activities::{JobState, Outcome, Program},
    domain::ids::ClusterId,
    workflows::engine::{
        context::Context,
        next::{DONE, Next, done_or_wait},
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

    /// A worker that was stopped may have started the hook. The server's `kubectl` then reaches no
    /// cluster, and could never show the Node to be empty.
    pub async fn was_started_unseen(
        &mut self,
        context: &Context,
        server: &TrackedServer,
        bound_cluster: &ClusterId,
    ) -> bool {
        let cluster = server.last_cluster().unwrap_or(bound_cluster);
        let job = context.job(Program::Reset { cluster });
        let state = context.hosts().poll(context.target(server), job).await;
        self.has_started |= !matches!(state, Ok(JobState::Absent | JobState::Queued) | Err(_));
        self.has_started
    }

    /// Starts the hook unless it has started, and says how it stands.
    pub async fn start(
        &mut self,
        context: &Context,
        server: &TrackedServer,
        bound_cluster: &ClusterId,
    ) -> Outcome<JobState> {
        let cluster = server.last_cluster().unwrap_or(bound_cluster);
        let job = context.job(Program::Reset { cluster });
        let state = context.hosts().start(context.target(server), job).await?;
        self.has_started |= matches!(state, JobState::Running(_));
        Ok(state)
    }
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
