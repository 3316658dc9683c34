//! CONFIGURED to IDLE.

use serde::{Deserialize, Serialize};

use super::{
    engine::{
        context::Context,
        next::{DONE, Next, Until, Wait, done_or_wait},
        tracked_server::TrackedServer,
        workflow::{RunEnd, Step, Workflow, bound_cluster, saved_state, steps},
    },
    steps::{
        eviction::{EvictionState, check_may_drain, wait_for_volumes},
        pods,
        reset::{ResetState, finish_reset},
        safety_checks::{check_may_touch, membership},
        server::{Presence, diagnose_and_wake, refresh_server},
        shard_notice,
    },
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        cost::Usage,
        fault::Fault,
        ids::ClusterId,
        lifecycle::CallKind,
        safety::{Membership, Pods},
        server::Status,
    },
    store::operations::claim::ClaimedOperation,
};

pub struct Drain {
    input: DrainInput,
    server: TrackedServer,
    state: DrainState,
}

struct DrainInput {
    cluster: ClusterId,
    grace_seconds: i64,
    is_unasked: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainState {
    #[serde(flatten)]
    eviction: EvictionState,
    #[serde(flatten)]
    reset: ResetState,
}

impl Workflow for Drain {
    type State = DrainState;

    const STEPS: &'static [Step<Self>] = steps! {
        "cordon" => cordon, overdue after 1 min;
        "evict" => evict_until_empty, overdue after 2 min;
        "detach" => wait_for_volumes;
        "reset" => reset_unless_unreachable, overdue after 2 min;
        "unstamp" => leave_cluster, overdue after 1 min;
    };

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        Ok(Self {
            input: DrainInput {
                cluster: bound_cluster(operation)?,
                grace_seconds: operation.input.grace_seconds,
                is_unasked: operation.input.is_unasked,
            },
            server: TrackedServer::load(operation)?,
            state: saved_state(operation)?,
        })
    }

    fn state(&self) -> &DrainState {
        &self.state
    }

    fn server(&self) -> Option<&TrackedServer> {
        Some(&self.server)
    }

    fn end(&self) -> RunEnd {
        RunEnd::Completed(CallKind::Drain)
    }
}

impl Drain {
    async fn cordon(&mut self, context: &mut Context) -> Outcome<Next> {
        let server = &mut self.server;
        done_or_wait!(check_may_drain(context, server).await?);
        let cordoned = context
            .clusters()
            .cordon(context.member(server, &self.input.cluster))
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

    async fn evict_until_empty(&mut self, context: &mut Context) -> Outcome<Next> {
        let DrainInput {
            cluster,
            grace_seconds,
            ..
        } = &self.input;
        self.state
            .eviction
            .evict_until_empty(context, &mut self.server, cluster, Some(*grace_seconds))
            .await
    }

    async fn wait_for_volumes(&mut self, context: &mut Context) -> Outcome<Next> {
        wait_for_volumes(context, &self.server, &self.input.cluster).await
    }

    /// The node is empty, so a dead server must not keep the machine from IDLE. Its next Configure
    /// then resets it first.
    async fn reset_unless_unreachable(&mut self, context: &mut Context) -> Outcome<Next> {
        let server = &mut self.server;
        let reset = &mut self.state.reset;
        done_or_wait!(reset.check_may_start(context, server).await?);
        let fault = match reset.start(context, server, &self.input.cluster).await {
            Ok(job) => return finish_reset(context, server, job).await,
            Err(fault) => fault,
        };
        if !matches!(
            fault.code,
            Code::SshUnreachable | Code::SshDenied | Code::HostKeyMismatch
        ) {
            return Err(fault);
        }
        // A hook that is running would go on, and could end after the next join.
        if reset.has_started || !context.should_skip_step() {
            return Ok(Wait::because_of(&fault).into());
        }
        context.warn(&format!(
            "went on without the reset hook: {}",
            fault.cause()
        ));
        server.host.needs_reset = true;
        Ok(DONE)
    }

    async fn leave_cluster(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.input.is_unasked
            && let Some(left) = shard_notice::time_left(context)
        {
            let wait =
                Wait::because("it becomes IDLE once the shard has had time to see this state");
            return Ok(wait.until(Until::After(left)).into());
        }
        done_or_wait!(self.clear_stamp(context).await?);
        context.book_as(Usage::Idle, context.clock.now());
        Ok(DONE)
    }

    async fn clear_stamp(&mut self, context: &Context) -> Outcome<Next> {
        let server = &mut self.server;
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
