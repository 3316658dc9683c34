//! IDLE to SPECULATIVE. A Delete that no shard asked for ends with a new id for the slot.

use super::{
    engine::{
        context::{Context, NoState},
        next::{Next, done_or_wait},
        tracked_server::TrackedServer,
        workflow::{RunEnd, Step, Workflow, steps},
    },
    steps::{
        deletion::{delete_until_gone, remove_node, remove_node_with_its_kubectl},
        safety_checks::check_not_in_use,
        shard_notice,
    },
};
use crate::{
    activities::Outcome, domain::lifecycle::CallKind, store::operations::claim::ClaimedOperation,
};

pub struct Delete {
    server: TrackedServer,
    is_unasked: bool,
}

impl Workflow for Delete {
    type State = NoState;

    const STEPS: &'static [Step<Self>] = steps! {
        "check" => check_not_in_use, overdue after 1 min;
        "leave" => remove_node_with_its_kubectl, overdue after 2 min;
        "delete" => delete_until_gone, overdue after 2 min;
        "forget" => remove_node, overdue after 2 min;
    };

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        Ok(Self {
            server: TrackedServer::load(operation)?,
            is_unasked: operation.input.is_unasked,
        })
    }

    fn state(&self) -> &NoState {
        &NoState {}
    }

    fn server(&self) -> Option<&TrackedServer> {
        Some(&self.server)
    }

    /// The shard may have written the id off, if its Configure came just after our own Delete.
    fn end(&self) -> RunEnd {
        if self.is_unasked {
            RunEnd::Retired
        } else {
            RunEnd::Completed(CallKind::Delete)
        }
    }
}

impl Delete {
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
        if self.is_unasked {
            done_or_wait!(shard_notice::wait_before_retiring(context));
        }
        Ok(remove_node(context, &self.server).await)
    }
}
