//! CONFIGURED to a free slot with a new id, for a repair, a roll or a decommission.
//!
//! The machine is DRAINING throughout, so its shard buys a replacement at once. It never becomes
//! IDLE, since the shard would then use the old server again.

use serde::{Deserialize, Serialize};

use super::{
    engine::{
        context::Context,
        next::{DONE, Next, Until, Wait, done_or_wait},
        tracked_server::TrackedServer,
        workflow::{RunEnd, Step, Workflow, bound_cluster, saved_state, steps},
    },
    steps::{
        deletion::{delete_until_gone, remove_node, remove_node_with_its_kubectl},
        eviction::{EvictionState, wait_for_volumes},
        evidence::collect_evidence,
        leaving::{clear_stamp, cordon},
        safety_checks::{check_not_in_use, membership},
        server::{Recheck, recheck_server, refresh_if_stale},
        shard_notice,
    },
};
use crate::{
    activities::Outcome,
    domain::{
        cost::Usage, ids::ClusterId, machine::RemovalReason, safety::Membership,
        timing::ScaledDuration, upkeep::EvictionPermission,
    },
    store::operations::claim::ClaimedOperation,
};

const ASK_FOR_TURN_EVERY: ScaledDuration = ScaledDuration::from_secs(3);
/// After this time, the leader must count the cluster's nodes again.
const TURN_LASTS: ScaledDuration = ScaledDuration::from_secs(10);

pub struct Replace {
    cluster: ClusterId,
    server: TrackedServer,
    state: ReplaceState,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplaceState {
    #[serde(flatten)]
    eviction: EvictionState,
}

impl Workflow for Replace {
    type State = ReplaceState;

    const STEPS: &'static [Step<Self>] = steps! {
        "evidence" => note_reason_and_collect_evidence, overdue after 2 min;
        "new-node" => wait_for_new_node;
        "cordon" => cordon, overdue after 1 min;
        "evict" => evict_until_empty, overdue after 15 min;
        "detach" => wait_for_volumes;
        "unstamp" => leave_cluster, overdue after 1 min;
        "check" => check_not_in_use, overdue after 1 min;
        "leave" => remove_node_with_its_kubectl, overdue after 2 min;
        "delete" => delete_until_gone, overdue after 2 min;
        "forget" => remove_node, overdue after 2 min;
    };

    /// A machine that failed would leave its cluster's budget, and the next would meet the same fault.
    const RETRIES_EVERY_FAULT: bool = true;

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        Ok(Self {
            cluster: bound_cluster(operation)?,
            server: TrackedServer::load(operation)?,
            state: saved_state(operation)?,
        })
    }

    fn state(&self) -> &ReplaceState {
        &self.state
    }

    fn server(&self) -> Option<&TrackedServer> {
        Some(&self.server)
    }

    fn end(&self) -> RunEnd {
        RunEnd::Retired
    }
}

impl Replace {
    async fn note_reason_and_collect_evidence(&mut self, context: &mut Context) -> Outcome<Next> {
        let host = &self.server.host;
        if let Some(removal) = &host.removal {
            context.keep_evidence("reason", removal.why.clone());
        }
        if !host.is_removed_for(RemovalReason::Repair) {
            return Ok(DONE);
        }
        collect_evidence(context, &self.server, Some(&self.cluster)).await
    }

    /// The leader decides, since only it sees the whole cluster. An old permission is handed back,
    /// since other nodes may have died meanwhile.
    async fn take_turn(&self, context: &Context) -> Outcome<bool> {
        let (store, machine) = (context.store(), &context.machine.id);
        // On a fast time scale, a busy worker could miss every turn.
        let turn_lasts = context.scale(TURN_LASTS).max(context.timing().lease);
        match store.eviction_permission(&self.cluster, machine).await? {
            EvictionPermission::Awaited => Ok(false),
            EvictionPermission::GivenAt(time) if context.clock.since(time) > turn_lasts => {
                store.withdraw_eviction(&self.cluster, machine).await?;
                Ok(false)
            }
            EvictionPermission::GivenAt(_) | EvictionPermission::NotNeeded => Ok(true),
        }
    }

    async fn wait_for_new_node(&mut self, context: &mut Context) -> Outcome<Next> {
        self.wait_for_turn(context, "it serves until its cluster has a new node")
            .await
    }

    async fn wait_for_turn(&mut self, context: &mut Context, why: &str) -> Outcome<Next> {
        let must_wait = self.server.host.is_removed_for(RemovalReason::Roll)
            && !context.is_forced()
            && !self.take_turn(context).await?;
        if !must_wait {
            return Ok(DONE);
        }
        if done_or_wait!(recheck_server(context, &mut self.server).await?) == Recheck::Gone {
            return Ok(DONE);
        }
        let wait = Wait::because(format!("{why}; see `bigfleet-ovh roll status`"));
        Ok(wait
            .until(Until::After(context.scale(ASK_FOR_TURN_EVERY)))
            .into())
    }

    async fn cordon(&mut self, context: &mut Context) -> Outcome<Next> {
        if context.is_forced() {
            return Ok(DONE);
        }
        // A hold or an outage may have come between its turn and this try.
        let why = "its cordon failed or was delayed, so its cluster's nodes are counted again";
        done_or_wait!(self.wait_for_turn(context, why).await?);
        let cordoned = cordon(context, &mut self.server, &self.cluster).await;
        self.unless_gone(cordoned)
    }

    async fn evict_until_empty(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.has_nothing_to_drain(context) {
            return Ok(DONE);
        }
        let eviction = &mut self.state.eviction;
        let evicted = eviction
            .evict_until_empty(context, &mut self.server, &self.cluster, None)
            .await;
        self.unless_gone(evicted)
    }

    async fn wait_for_volumes(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.has_nothing_to_drain(context) {
            return Ok(DONE);
        }
        wait_for_volumes(context, &self.server, &self.cluster).await
    }

    async fn leave_cluster(&mut self, context: &mut Context) -> Outcome<Next> {
        if context.is_forced()
            || done_or_wait!(refresh_if_stale(context, &mut self.server).await?).is_gone()
        {
            return Ok(DONE);
        }
        // An imported machine may have only its binding to show which cluster it is in.
        if let Membership::Joined(stamp) = membership(context, &self.server) {
            self.server.host.stamp = Some(stamp);
        }
        done_or_wait!(clear_stamp(context, &mut self.server).await?);
        // The reading still shows the stamp.
        self.server.reading = None;
        if let Some(removal) = &mut self.server.host.removal {
            removal.has_left_cluster = true;
        }
        context.book_as(Usage::Idle, context.clock.now());
        Ok(DONE)
    }

    async fn check_not_in_use(&mut self, context: &mut Context) -> Outcome<Next> {
        check_not_in_use(context, &mut self.server).await
    }

    async fn remove_node_with_its_kubectl(&mut self, context: &mut Context) -> Outcome<Next> {
        remove_node_with_its_kubectl(context, &mut self.server).await
    }

    async fn delete_until_gone(&mut self, context: &mut Context) -> Outcome<Next> {
        delete_until_gone(context, &mut self.server).await
    }

    async fn remove_node(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(shard_notice::wait_before_retiring(context));
        Ok(remove_node(context, &self.server).await)
    }

    fn has_nothing_to_drain(&self, context: &Context) -> bool {
        context.is_forced() || self.server.state.is_gone
    }

    /// A server that someone else has deleted fails a Drain, but it is where this workflow is going.
    fn unless_gone(&self, outcome: Outcome<Next>) -> Outcome<Next> {
        if self.server.state.is_gone {
            Ok(DONE)
        } else {
            outcome
        }
    }
}
