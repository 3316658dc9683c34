//! Injects every kind of fault into every step of every workflow.
//!
//! The test reads the step tables, so it also covers any step that is added later.

use futures::FutureExt;
use strum::VariantArray;

use super::{
    fixture::{Fixture, LEASE, Scenario, save},
    injector::Injection,
};
use crate::{
    activities::Filter,
    domain::{
        code::Code,
        fault::MachineError,
        lifecycle::{State, WorkflowKind},
    },
    store::{
        operations::{Written, finish::Ending, save::Requeue},
        redis::embedded::Embedded,
    },
    workflows::{
        clean_up::CleanUp, configure::Configure, create::Create, delete::Delete, drain::Drain,
        engine::workflow::Workflow, mark_failed::MarkFailed, replace::Replace, step_names,
    },
};

/// These steps only wait. Any other step must call an activity in one of its workflow's scenarios,
/// or no fault would reach that step.
const STEPS_WITH_NO_ACTIVITY: [&str; 4] = [
    "configure turn",
    "condemn notice",
    "recycle cool-down",
    "replace new-node",
];

#[derive(Debug, PartialEq)]
struct EndState {
    machine: Option<State>,
    servers: Vec<ServerEndState>,
}

#[derive(Debug, PartialEq)]
struct ServerEndState {
    is_stamped: bool,
    is_recorded: bool,
}

impl Fixture {
    async fn end_state(&self) -> EndState {
        let machine = self.worker.store.machine(&self.id).await.unwrap();
        let recorded = machine
            .as_ref()
            .and_then(|machine| Some(&machine.phase.host()?.server));
        let cloud = self.worker.cloud();
        let listed = cloud.list(&self.region, Filter::default()).await.unwrap();
        let servers = listed
            .iter()
            .map(|server| ServerEndState {
                is_stamped: server.stamp.is_some(),
                is_recorded: Some(&server.id) == recorded,
            })
            .collect();
        EndState {
            machine: machine.map(|machine| machine.phase.state()),
            servers,
        }
    }

    /// Returns the number of activities that the step calls, or 0 if this injection cannot count.
    async fn inject<W: Workflow>(&self, step_index: usize, injection: Injection) -> usize {
        let step = &W::STEPS[step_index];
        let (mut workflow, mut context) = self.reach_step::<W>(step_index).await;
        self.injector.arm(injection);
        let mut calls = 0;
        if matches!(injection, Injection::RunTwice | Injection::DieBeforeCommit) {
            let _done_or_waiting = (step.run)(&mut workflow, &mut context).await.unwrap();
            calls = self.injector.calls();
        }
        if injection == Injection::RunTwice {
            save(&workflow, &mut context).await.unwrap();
        }

        self.finish().await;
        if matches!(
            injection,
            Injection::FailBeforeEffect(_) | Injection::FailAfterEffect(_)
        ) {
            assert_eq!(self.injector.pending(), None, "the fault was never met");
        }
        if injection == Injection::CommitFromStaleLease {
            let store = &self.worker.store;
            let revision = store.changes_after(0).await.unwrap().head;
            drop((step.run)(&mut workflow, &mut context).await);
            assert!(save(&workflow, &mut context).await.is_err() && context.has_lost_lease);
            let checkpoint = context.checkpoint(workflow.state(), workflow.server());
            let lease = &context.lease;
            let ending = Ending::Failed(MachineError {
                code: Code::Internal,
                last_error: "stale",
            });
            let writes = [
                store.renew(lease, LEASE).await,
                store
                    .requeue(lease, Some(&checkpoint), Requeue::default())
                    .await,
                store.finish(lease, Some(&checkpoint), ending).await,
            ];
            assert_eq!(writes.map(Result::unwrap), [Written::StaleLease; 3]);
            assert_eq!(store.changes_after(0).await.unwrap().head, revision);
        }
        calls
    }
}

fn expected_end_state(workflow: WorkflowKind) -> EndState {
    let machine = match workflow {
        WorkflowKind::Create | WorkflowKind::Drain => Some(State::Idle),
        WorkflowKind::Configure => Some(State::Configured),
        WorkflowKind::Delete => Some(State::Speculative),
        WorkflowKind::MarkFailed => Some(State::Failed),
        WorkflowKind::CleanUp | WorkflowKind::Replace => None,
    };
    let mut servers = Vec::new();
    if !matches!(
        workflow,
        WorkflowKind::Delete | WorkflowKind::CleanUp | WorkflowKind::Replace
    ) {
        servers.push(ServerEndState {
            is_stamped: workflow == WorkflowKind::Configure,
            is_recorded: true,
        });
    }
    EndState { machine, servers }
}

/// Tries every injection at one step, each on a new store. Returns the number of activities that
/// the step calls.
async fn check_step(
    redis: &Embedded,
    workflow: WorkflowKind,
    scenario: Scenario,
    index: usize,
) -> usize {
    let step = step_names(workflow)[index];
    let mut activity_calls = 0;
    let mut injections = vec![
        Injection::DieBeforeCommit,
        Injection::CommitFromStaleLease,
        Injection::RunTwice,
    ];
    while let Some(injection) = injections.pop() {
        println!("{workflow}, {scenario:?}, at {step}: {injection:?}");
        let fixture = Fixture::new(redis, None).await;
        fixture.queue(workflow, scenario).await;
        let run = match workflow {
            WorkflowKind::Create => fixture.inject::<Create>(index, injection).boxed(),
            WorkflowKind::Configure => fixture.inject::<Configure>(index, injection).boxed(),
            WorkflowKind::Drain => fixture.inject::<Drain>(index, injection).boxed(),
            WorkflowKind::Delete => fixture.inject::<Delete>(index, injection).boxed(),
            WorkflowKind::MarkFailed => fixture.inject::<MarkFailed>(index, injection).boxed(),
            WorkflowKind::CleanUp => fixture.inject::<CleanUp>(index, injection).boxed(),
            WorkflowKind::Replace => fixture.inject::<Replace>(index, injection).boxed(),
        };
        let calls = run.await;
        assert_eq!(fixture.end_state().await, expected_end_state(workflow));
        if injection == Injection::RunTwice {
            for call in 0..calls {
                injections.push(Injection::FailBeforeEffect(call));
                injections.push(Injection::FailAfterEffect(call));
            }
            activity_calls += calls;
        }
    }
    activity_calls
}

#[tokio::test]
async fn every_step_of_every_workflow_ends_well_after_any_fault() {
    let scratch = tempfile::tempdir().unwrap();
    let redis = Embedded::start(None, scratch.path()).unwrap();
    let mut steps_with_no_activity = Vec::new();
    for &workflow in WorkflowKind::VARIANTS {
        let mut scenarios = vec![Scenario::Usual];
        if workflow == WorkflowKind::CleanUp {
            scenarios.push(Scenario::UnansweredLaunch);
        }
        for (index, step) in step_names(workflow).into_iter().enumerate() {
            let mut activity_calls = 0;
            for &scenario in &scenarios {
                activity_calls += Box::pin(check_step(&redis, workflow, scenario, index)).await;
            }
            if activity_calls == 0 {
                steps_with_no_activity.push(format!("{workflow} {step}"));
            }
        }
    }
    assert_eq!(steps_with_no_activity, STEPS_WITH_NO_ACTIVITY);
}
