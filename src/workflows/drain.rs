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
        eviction::{EvictionState, wait_for_volumes},
        leaving::{clear_stamp, cordon},
        pods,
        reset::{ResetState, finish_reset},
        server::{Recheck, recheck_server},
        shard_notice,
    },
};
use crate::{
    activities::{Outcome, Progress},
    domain::{code::Code, cost::Usage, ids::ClusterId, lifecycle::CallKind},
    store::operations::claim::ClaimedOperation,
};

pub struct Drain {
    input: DrainInput,
    server: TrackedServer,
    state: DrainState,
    seen: SeenNow,
}

/// What this same claim has seen of the Node. Anyone may have changed it during a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SeenNow {
    Nothing,
    Cordoned,
    CordonedAndEmpty,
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
    /// Pods landed between the eviction and the reset, and have not all gone.
    has_new_pods: bool,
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
            seen: SeenNow::Nothing,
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
        done_or_wait!(cordon(context, &mut self.server, &self.input.cluster).await?);
        self.seen = SeenNow::Cordoned;
        Ok(DONE)
    }

    async fn evict_until_empty(&mut self, context: &mut Context) -> Outcome<Next> {
        let DrainInput {
            cluster,
            grace_seconds,
            ..
        } = &self.input;
        let eviction = &mut self.state.eviction;
        let server = &mut self.server;
        done_or_wait!(
            eviction
                .evict_until_empty(context, server, cluster, Some(*grace_seconds))
                .await?
        );
        // An exit status may be that of a `kubectl drain` which ended long ago.
        if self.seen == SeenNow::Cordoned && !context.settings().trusts_hook {
            self.seen = SeenNow::CordonedAndEmpty;
        }
        Ok(DONE)
    }

    async fn wait_for_volumes(&mut self, context: &mut Context) -> Outcome<Next> {
        wait_for_volumes(context, &self.server, &self.input.cluster).await
    }

    /// The node is empty, so a dead server must not keep the machine from IDLE. Its next Configure
    /// then resets it first.
    async fn reset_unless_unreachable(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(
            self.state
                .reset
                .check_may_start(context, &mut self.server)
                .await?
        );
        done_or_wait!(self.evict_any_new_pods(context).await?);
        let server = &mut self.server;
        let reset = &mut self.state.reset;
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
            if done_or_wait!(recheck_server(context, server).await?) == Recheck::Gone {
                return Err(server.lost());
            }
            return Ok(Wait::because_of(&fault).into());
        }
        context.warn(&format!(
            "went on without the reset hook: {}",
            fault.cause()
        ));
        server.host.needs_reset = true;
        Ok(DONE)
    }

    /// The reset hook stops every container. Someone may have uncordoned the Node since its
    /// eviction, as during a hold.
    async fn evict_any_new_pods(&mut self, context: &mut Context) -> Outcome<Next> {
        let host = &self.server.host;
        if self.seen == SeenNow::CordonedAndEmpty
            || self.state.reset.has_started
            || host.is_reset
            || host.node.is_none()
        {
            return Ok(DONE);
        }
        if self.state.has_new_pods {
            done_or_wait!(self.evict_until_empty(context).await?);
            self.state.has_new_pods = false;
            // That must be saved first, since the reset hook takes the credentials of `kubectl` away.
            return Ok(Wait::because("its Node is empty again").into());
        }
        let server = &mut self.server;
        match pods::ask_last_cluster(context, server).await {
            Ok(Progress::Done(())) => Ok(DONE),
            Ok(Progress::Pending(why)) => Ok(Wait::because(why).into()),
            Ok(Progress::Blocked(pods)) => {
                self.state.has_new_pods = true;
                self.state.eviction.begin_again();
                Ok(Wait::because(format!("its Node is in use again: {pods}")).into())
            }
            Err(_) if pods::may_go_on_without_cluster(context, server) => Ok(DONE),
            Err(fault) => {
                let (reset, cluster) = (&mut self.state.reset, &self.input.cluster);
                Ok(reset
                    .wait_unless_started(context, server, cluster, &fault)
                    .await)
            }
        }
    }

    async fn leave_cluster(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.input.is_unasked
            && let Some(left) = shard_notice::time_left(context)
        {
            let wait =
                Wait::because("it becomes IDLE once the shard has had time to see this state");
            return Ok(wait.until(Until::After(left)).into());
        }
        done_or_wait!(clear_stamp(context, &mut self.server).await?);
        context.book_as(Usage::Idle, context.clock.now());
        Ok(DONE)
    }
}
