//! IDLE to SPECULATIVE.

use super::{
    engine::{
        context::{Context, NoState},
        next::Next,
        tracked_server::TrackedServer,
        workflow::{RunEnd, Step, Workflow, steps},
    },
    steps::{
        deletion::{delete_until_gone, remove_node, remove_node_with_its_kubectl},
        safety_checks::check_not_in_use,
    },
};
use crate::{
    activities::Outcome, domain::lifecycle::CallKind, store::operations::claim::ClaimedOperation,
};

pub struct Delete {
    server: TrackedServer,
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
        })
    }

    fn state(&self) -> &NoState {
        &NoState {}
    }

    fn server(&self) -> Option<&TrackedServer> {
        Some(&self.server)
    }

    fn end(&self) -> RunEnd {
        RunEnd::Completed(CallKind::Delete)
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
        Ok(remove_node(context, &self.server).await)
    }
}
