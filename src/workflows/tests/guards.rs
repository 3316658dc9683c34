//! What stops a step that has already been claimed.

use super::{
    fixture::{Fixture, Scenario},
    injector::Injection,
};
use crate::{
    activities::Filter,
    domain::{
        code::Code, cost::Rate, fault::Fault, lifecycle::WorkflowKind, orders::Order, safety::Pods,
    },
    store::redis::embedded::Embedded,
    workflows::{
        create::Create,
        delete::Delete,
        engine::{next::Next, workflow::Workflow},
        steps::pods,
    },
};

impl Fixture {
    /// Runs the step once, after the order, and gives what it waits for and how many servers are left.
    async fn run_step<W: Workflow>(
        &self,
        name: &str,
        order: Option<&Order>,
    ) -> (Option<Code>, usize) {
        let index = W::STEPS.iter().position(|step| step.name == name).unwrap();
        let (mut workflow, mut context) = self.reach_step::<W>(index).await;
        if let Some(order) = order {
            self.order(order).await;
        }
        let waits_for = match (W::STEPS[index].run)(&mut workflow, &mut context)
            .await
            .unwrap()
        {
            Next::Wait(wait) => wait.reason.code,
            Next::Done(()) => None,
        };
        let servers = self
            .worker
            .cloud()
            .list(&self.region, Filter::default())
            .await;
        (waits_for, servers.unwrap().len())
    }
}

#[tokio::test]
async fn a_hold_or_a_pause_stops_the_removal_of_a_node_or_a_server_whose_step_is_running() {
    let scratch = tempfile::tempdir().unwrap();
    let redis = Embedded::start(None, scratch.path()).unwrap();
    let workflow = WorkflowKind::Delete;
    for step in ["leave", "delete"] {
        for (order, code) in [
            (Order::Hold, Code::Held),
            (Order::Pause { workflow }, Code::Paused),
        ] {
            let fixture = Fixture::new(&redis, None).await;
            fixture.queue(workflow, Scenario::Usual).await;
            let ended = fixture.run_step::<Delete>(step, Some(&order)).await;
            assert_eq!(ended, (Some(code), 1), "{step}");
        }
    }
}

#[tokio::test]
async fn one_missed_answer_from_a_cluster_and_from_its_server_does_not_show_the_server_to_be_empty()
{
    let scratch = tempfile::tempdir().unwrap();
    let redis = Embedded::start(None, scratch.path()).unwrap();
    let fixture = Fixture::new(&redis, None).await;
    fixture.queue(WorkflowKind::Create, Scenario::Usual).await;
    let (create, context) = fixture.reach_step::<Create>(Create::STEPS.len() - 1).await;

    fixture.injector.arm(Injection::FailBeforeEffect(0));
    let cluster_fault = Fault::transient(Code::KubectlFailed, "no answer");
    let pods = pods::ask_server(&context, create.server().unwrap(), &cluster_fault).await;
    assert_eq!(pods, Pods::Unknown("no answer; and injected".into()));
}

#[tokio::test]
async fn under_a_cap_nothing_is_launched_until_the_leader_has_counted_the_servers() {
    let scratch = tempfile::tempdir().unwrap();
    let redis = Embedded::start(None, scratch.path()).unwrap();
    let fixture = Fixture::new(&redis, Some(Rate::from_usd(100.0))).await;
    fixture.queue(WorkflowKind::Create, Scenario::Usual).await;
    assert_eq!(
        fixture.run_step::<Create>("launch", None).await,
        (Some(Code::OverBudget), 0)
    );

    fixture.worker.store.mark_spend_counted().await.unwrap();
    assert_eq!(fixture.run_step::<Create>("launch", None).await, (None, 1));
}
