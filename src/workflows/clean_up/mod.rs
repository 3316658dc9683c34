//! FAILED to a free slot with a new id, since the shard never lets an id leave FAILED.
//! Its stored name is `recycle`.
//!
//! | What failed | Its server |
//! |---|---|
//! | Create, Delete | is deleted, unless it may be in use |
//! | Configure | is kept a while, then deleted once it is known to run no pods |
//! | Drain, or a retirement that was called off | is kept until a person decides |
//! | Its server was lost | is not deleted, even if it comes back |

mod empty;
mod keep;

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
        eviction::EvictionState,
        evidence::collect_evidence,
        join_token::revoke_join_token,
        listing::find_in_list,
        safety_checks::{check_not_in_use, has_joined},
    },
};
use crate::{
    activities::{Filter, Outcome},
    domain::{
        code::Code,
        cost::{Usage, meter::Meter},
        ids::ClusterId,
        lifecycle::Failure,
        machine::Host,
        server::{Owner, Status},
    },
    store::operations::claim::ClaimedOperation,
};

pub struct CleanUp {
    input: CleanUpInput,
    /// A Create can fail before it has a server. Most steps then have nothing to do.
    server: Option<TrackedServer>,
    state: CleanUpState,
}

struct CleanUpInput {
    failure: Failure,
    /// Present if the machine was bound to a cluster when it failed.
    cluster: Option<ClusterId>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CleanUpState {
    #[serde(flatten)]
    eviction: EvictionState,
}

impl Workflow for CleanUp {
    type State = CleanUpState;

    const STEPS: &'static [Step<Self>] = steps! {
        "revoke" => revoke_join_token;
        "find" => find_unrecorded_server;
        "evidence" => collect_evidence;
        "keep" => keep_for_a_person;
        "empty" => drain_after_failed_configure;
        "detach" => wait_for_volumes;
        "check" => check_not_in_use;
        "leave" => remove_node_with_its_kubectl;
        "delete" => delete_until_gone;
        "forget" => remove_node;
        "cool-down" => let_the_shard_see_the_failure;
    };

    /// The machine is FAILED already.
    const RETRIES_EVERY_FAULT: bool = true;

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        let input = CleanUpInput {
            failure: operation.input.failure.unwrap_or(Failure::Unknown),
            cluster: bound_cluster(operation).ok(),
        };
        Ok(Self {
            input,
            server: TrackedServer::load_if_any(operation)?,
            state: saved_state(operation)?,
        })
    }

    fn state(&self) -> &CleanUpState {
        &self.state
    }

    fn server(&self) -> Option<&TrackedServer> {
        self.server.as_ref()
    }

    fn end(&self) -> RunEnd {
        RunEnd::Retired
    }
}

impl CleanUp {
    async fn revoke_join_token(&mut self, context: &mut Context) -> Outcome<Next> {
        let Some(server) = &mut self.server else {
            return Ok(DONE);
        };
        let revoked = match &self.input.cluster {
            Some(cluster) => revoke_join_token(context, server, cluster).await,
            None => DONE,
        };
        // This is the first step. The token comes before the books, since Nova may hang.
        book_time_since_failure(context, &server.host).await;
        Ok(revoked)
    }

    /// A Create can fail with a launch unanswered. The reconciler deals with any server that shows
    /// up later still.
    async fn find_unrecorded_server(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.server.is_some() {
            return Ok(DONE);
        }
        let id = &context.machine.id;
        let ownership = context.worker.ownership()?;
        let by_name = Filter {
            name: Some(id.as_str()),
            ..Filter::default()
        };
        let named = match context.cloud().list(context.region(), by_name).await {
            // Nothing can have been launched in a region that the project lacks.
            Err(fault) if fault.code == Code::UnknownRegion => Vec::new(),
            other => other?,
        };
        for shown in named {
            let Owner::Ours(origin) = ownership.owner_of(&shown) else {
                continue;
            };
            let snapshot = context
                .store()
                .snapshot(id, origin.operation.as_ref())
                .await?;
            if snapshot.has_spare_launch(&origin.host_key) {
                let host = Host::launched(id, &shown, origin.host_key.clone());
                self.server = Some(TrackedServer::new(host));
                // A meter never starts before the Create took its room, whatever Nova's clock says.
                let launched_at = Some(shown.created).filter(|created| *created > 0);
                context.book_as(Usage::Kept, launched_at.unwrap_or(context.clock.now()));
                return Ok(DONE);
            }
        }
        // The cap gets back the room that the Create took.
        context.meter = Some(Meter::stopped(context.clock.now()));
        Ok(DONE)
    }

    async fn collect_evidence(&mut self, context: &mut Context) -> Outcome<Next> {
        let Some(server) = &self.server else {
            return Ok(DONE);
        };
        let node_may_explain = matches!(self.input.failure, Failure::Configure | Failure::Drain)
            && has_joined(context, server);
        collect_evidence(
            context,
            server,
            self.input.cluster.as_ref().filter(|_| node_may_explain),
        )
        .await
    }

    /// Format 1 kept no note of a drain. So this step and the next two first drain the server again,
    /// if the record shows no drain.
    async fn check_not_in_use(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(self.drain_after_failed_configure(context).await?);
        let Some(server) = &mut self.server else {
            return Ok(DONE);
        };
        check_not_in_use(context, server).await
    }

    async fn remove_node_with_its_kubectl(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(self.drain_after_failed_configure(context).await?);
        let Some(server) = &mut self.server else {
            return Ok(DONE);
        };
        remove_node_with_its_kubectl(context, server).await
    }

    async fn delete_until_gone(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(self.drain_after_failed_configure(context).await?);
        let Some(server) = &mut self.server else {
            return Ok(DONE);
        };
        delete_until_gone(context, server).await
    }

    async fn remove_node(&mut self, context: &mut Context) -> Outcome<Next> {
        let Some(server) = &self.server else {
            return Ok(DONE);
        };
        Ok(remove_node(context, server).await)
    }

    #[expect(clippy::unused_async, reason = "every step is async")]
    async fn let_the_shard_see_the_failure(&mut self, context: &mut Context) -> Outcome<Next> {
        let time_failed = context.clock.since(context.machine.since);
        let left = context.timing().cool_down.saturating_sub(time_failed);
        if left.is_zero() {
            return Ok(DONE);
        }
        let wait = Wait::because("its server is gone; its slot returns after a cool-down");
        Ok(wait.until(Until::After(left)).into())
    }
}

/// A meter never goes back before its start. So if the server was deleted before the failure, this
/// is the last chance to take that time back. The clean-up does not wait for a Nova that is away.
async fn book_time_since_failure(context: &mut Context, host: &Host) {
    let listed = find_in_list(context.cloud(), &context.machine, host).await;
    let deleted_at = match listed {
        Ok(Some(server)) if server.status == Status::Deleted => host.end_of(&server),
        _ => None,
    };
    match deleted_at {
        Some(deleted_at) => context.meter = Some(Meter::stopped(deleted_at)),
        None => context.book_as(Usage::Kept, context.machine.since),
    }
}
