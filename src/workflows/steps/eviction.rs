//! Empties a cordoned Node, and waits for its volumes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{leaving::cordon, safety_checks::check_may_touch, server::diagnose_and_wake};
use crate::{
    activities::{Eviction, Outcome, Progress},
    domain::{Millis, code::Code, fault::Fault, ids::ClusterId, text, timing::ScaledDuration},
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Wait, done_or_wait},
        tracked_server::TrackedServer,
    },
};

/// A long eviction looks at its pods far more often than the cloud's rate limit would let it look
/// at its server.
const RECHECK_AFTER: ScaledDuration = ScaledDuration::from_secs(30);
/// A disruption budget often holds a pod for a moment, while its replacement starts.
const REPORT_BLOCKED_AFTER: ScaledDuration = ScaledDuration::from_secs(30);
const DETACH_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_VOLUMES_NAMED: usize = 4;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EvictionState {
    /// The UIDs of the pods that tolerate a cordon, as of when eviction began.
    tolerating_pods: Option<Vec<String>>,
    /// Saved before the cordon is set again, since the Node then no longer shows that it was lifted.
    must_cordon_again: bool,
    /// When the server and its Node's cordon were last found in order.
    cordon_checked_at: Option<Millis>,
}

impl EvictionState {
    pub fn has_begun(&self) -> bool {
        self.tolerating_pods.is_some()
    }

    /// Pods that landed while the cordon was lifted must be evicted too, even if they tolerate one.
    pub fn begin_again(&mut self) {
        self.tolerating_pods = None;
        self.must_cordon_again = true;
    }

    /// With no `grace_seconds`, each pod gets its own grace period.
    pub async fn evict_until_empty(
        &mut self,
        context: &mut Context,
        server: &mut TrackedServer,
        cluster: &ClusterId,
        grace_seconds: Option<i64>,
    ) -> Outcome<Next> {
        let Some(node) = node_to_drain(server)? else {
            return Ok(DONE);
        };
        done_or_wait!(
            self.check_server_and_cordon(context, server, cluster)
                .await?
        );
        if !self.has_begun() {
            let listed = context
                .clusters()
                .tolerating_pods(context.member(server, cluster), &node)
                .await;
            self.tolerating_pods = Some(done_or_wait!(
                diagnose_and_wake(context, server, listed).await?
            ));
        }

        let eviction = Eviction {
            grace_seconds,
            tolerating_pods: self.tolerating_pods.as_deref().unwrap_or_default(),
            ..context.eviction(server, &node)
        };
        let evicted = context
            .clusters()
            .evict(context.member(server, cluster), eviction)
            .await;
        if evicted
            .as_ref()
            .is_err_and(|fault| fault.code == Code::KubectlFailed)
        {
            server.state.past_drains += 1;
        }
        let wait = match done_or_wait!(diagnose_and_wake(context, server, evicted).await?) {
            Progress::Done(()) => {
                server.state.past_drains += 1;
                server.host.note_drained();
                return Ok(DONE);
            }
            Progress::Pending(why) => Wait::because(why),
            Progress::Blocked(why)
                if context.time_at_step() < context.scale(REPORT_BLOCKED_AFTER) =>
            {
                Wait::because(why).with_code(Code::DrainBlocked)
            }
            Progress::Blocked(why) => Wait::because(why).blocked(Code::DrainBlocked),
        };
        Ok(wait.into())
    }

    /// If someone has lifted the cordon, new pods land as fast as we evict them.
    async fn check_server_and_cordon(
        &mut self,
        context: &mut Context,
        server: &mut TrackedServer,
        cluster: &ClusterId,
    ) -> Outcome<Next> {
        let is_recent = |time| context.clock.since(time) < context.scale(RECHECK_AFTER);
        if self.must_cordon_again {
            done_or_wait!(cordon(context, server, cluster).await?);
            self.must_cordon_again = false;
        } else if !context.is_repeating_step() {
            done_or_wait!(check_may_touch(context, server).await?);
        } else if self.cordon_checked_at.is_some_and(is_recent) {
            return Ok(DONE);
        } else {
            done_or_wait!(check_may_touch(context, server).await?);
            let member = context.member(server, cluster);
            let answer = context.clusters().is_cordon_lifted(member).await;
            let is_lifted = done_or_wait!(diagnose_and_wake(context, server, answer).await?);
            if is_lifted {
                context.warn("someone lifted its Node's cordon, so the eviction begins again");
                self.begin_again();
                return Ok(Wait::because("its Node is about to be cordoned again").into());
            }
        }
        self.cordon_checked_at = Some(context.clock.now());
        Ok(DONE)
    }
}

/// Once its kubelet has gone, a volume is detached only by force, minutes later, while its pod
/// waits elsewhere.
pub async fn wait_for_volumes(
    context: &mut Context,
    server: &TrackedServer,
    cluster: &ClusterId,
) -> Outcome<Next> {
    let Some(node) = node_to_drain(server)? else {
        return Ok(DONE);
    };
    let request = context
        .clusters()
        .attached_volumes(context.member(server, cluster), &node);
    let why = match context.optional_request(request).await {
        Ok(volumes) if volumes.is_empty() => return Ok(DONE),
        Ok(volumes) => format!(
            "volumes are still attached: {}",
            text::list_up_to(&volumes, MAX_VOLUMES_NAMED)
        ),
        Err(fault) => fault.cause().into(),
    };
    if !context.has_waited_enough(context.time_at_step(), DETACH_TIMEOUT) {
        return Ok(Wait::because(why).into());
    }
    context.warn(&format!(
        "went on without waiting any longer for its volumes: {why}"
    ));
    Ok(DONE)
}

/// The Node that was cordoned. `None` if the cordon found that the server never had one.
fn node_to_drain(server: &TrackedServer) -> Outcome<Option<String>> {
    if server.host.node.is_none() && !server.host.is_drained {
        return Err(Fault::rejected(
            Code::Internal,
            "draining a Node that was not cordoned",
        ));
    }
    Ok(server.host.node.clone())
}
