//! What stops a step that has already been claimed.

use super::fixture::{Fixture, Scenario};
use crate::{
    activities::Filter,
    domain::{code::Code, cost::Rate, lifecycle::WorkflowKind, orders::Order},
    store::redis::embedded::Embedded,
    workflows::{
        create::Create,
        delete::Delete,
        engine::{next::Next, workflow::Workflow},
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
async fn a_hold_or_a_pause_stops_a_deletion_whose_step_is_running() {
    let scratch = tempfile::tempdir().unwrap();
    let redis = Embedded::start(None, scratch.path()).unwrap();
    let workflow = WorkflowKind::Delete;
    for (order, code) in [
        (Order::Hold, Code::Held),
        (Order::Pause { workflow }, Code::Paused),
    ] {
        let fixture = Fixture::new(&redis, None).await;
        fixture.queue(workflow, Scenario::Usual).await;
        assert_eq!(
            fixture.run_step::<Delete>("delete", Some(&order)).await,
            (Some(code), 1)
        );
    }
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
