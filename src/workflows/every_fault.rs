//! Injects every kind of fault into every step of every workflow, on the fake cloud and a real
//! Redis.
//!
//! The test reads the step tables, so it also covers any step that is added later.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use prometheus_client::registry::Registry;
use strum::VariantArray;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    clean_up::CleanUp,
    configure::Configure,
    create::Create,
    delete::Delete,
    drain::Drain,
    engine::{
        clock::Clock, commit::commit, context::Context, next::Next, worker::run_operation,
        workflow::Workflow,
    },
    mark_failed::MarkFailed,
    metrics::Metrics,
    replace::Replace,
    runner_of, step_names,
    worker_context::WorkerContext,
};
use crate::{
    activities::{
        Filter, Outcome,
        fake::Fake,
        observed::{ApiCall, Observer},
    },
    domain::{
        call::{Blob, Call, Request},
        code::Code,
        fault::{Class, Fault, MachineError},
        ids::{ClusterId, MachineId, OfferingId, OperationId, Region, nonce},
        lifecycle::{State, WorkflowKind},
        machine::{Binding, RemovalReason},
        offering::{Offering, OfferingSet, OfferingSpec, Price},
        operation::{NodeSettings, StoredInput},
        orders::{Author, Order},
        timing::Timing,
        upkeep::{Action, ActionKind, Upkeep},
    },
    store::{
        Store,
        audit::orders::{GivenOrder, Mode, Verdict},
        operations::{Written, claim::Claim, finish::Ending, save::Requeue},
        processes::Process,
        redis::{Durability, Settings, embedded::Embedded},
        seal::Sealer,
        upkeep::{StoredUpkeep, UpkeepChange, orders::UpkeepOrders},
    },
};

const LEASE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(1);
/// These steps only wait. Any other step must call an activity in one of its workflow's scenarios,
/// or no fault would reach that step.
const STEPS_WITH_NO_ACTIVITY: [&str; 4] = [
    "configure turn",
    "condemn notice",
    "recycle cool-down",
    "replace new-node",
];

/// What a workflow finds when it begins.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// If possible, a server that has been in a cluster, so that most steps have work to do.
    Usual,
    /// A Create that was cancelled while Nova's answer was on its way.
    UnansweredLaunch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Injection {
    RunTwice,
    DieBeforeCommit,
    /// The worker pauses before the step, and wakes when another worker has finished the operation.
    CommitFromStaleLease,
    /// The number is the index of the activity call within the step.
    FailBeforeEffect(usize),
    FailAfterEffect(usize),
}

#[derive(Default)]
struct FaultInjector {
    state: Mutex<InjectorState>,
}

#[derive(Default)]
struct InjectorState {
    /// How many activity calls have ended since the injector was armed.
    calls: usize,
    pending: Option<Injection>,
}

impl FaultInjector {
    fn arm(&self, injection: Injection) {
        *self.state.lock().unwrap() = InjectorState {
            calls: 0,
            pending: Some(injection),
        };
    }
}

impl InjectorState {
    fn fail_if_pending(&mut self, injection: Injection, class: Class) -> Outcome {
        if self.pending != Some(injection) {
            return Ok(());
        }
        self.pending = None;
        Err(Fault::new(class, Code::CloudUnavailable, "injected"))
    }
}

impl Observer for FaultInjector {
    fn before(&self) -> Outcome {
        let mut state = self.state.lock().unwrap();
        let injection = Injection::FailBeforeEffect(state.calls);
        state.fail_if_pending(injection, Class::Transient)
    }

    fn after(&self, _: Option<ApiCall>, _: Duration, _: bool) -> Outcome {
        let mut state = self.state.lock().unwrap();
        let injection = Injection::FailAfterEffect(state.calls);
        state.calls += 1;
        state.fail_if_pending(injection, Class::OutcomeUnknown)
    }
}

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

/// A store of its own, with one slot.
struct Fixture {
    worker: Arc<WorkerContext>,
    injector: Arc<FaultInjector>,
    id: MachineId,
    region: Region,
}

impl Fixture {
    async fn new(redis: &Embedded) -> Self {
        let provider = format!("t{}", nonce());
        let region = Region::new("GRA");
        let settings = Settings {
            address: redis.address(),
            durability: Durability::default(),
            diagnosis: None,
        };
        let store = Store::new(settings, &provider, Sealer::new(b"key", &[]));
        let process = Process {
            backend: "fake".into(),
            ..Process::default()
        };
        let began = Instant::now();
        while let Err(error) = store.heartbeat(&process, LEASE, false).await {
            assert!(began.elapsed() < LEASE, "{error}");
        }
        publish_one_slot(&store, &region).await;

        let injector = Arc::<FaultInjector>::default();
        let activities = Fake::new(Arc::new(store.clone()), Duration::ZERO)
            .into_activities()
            .observed_by(injector.clone());
        let (_, status_receiver) = watch::channel(store.heartbeat(&process, LEASE, false).await);
        let offering = OfferingId::of(&provider, "b2-7", &region);
        let worker = WorkerContext {
            activities,
            status_receiver,
            metrics: Metrics::new(&mut Registry::default()),
            name: "worker".into(),
            is_durable: true,
            eur_usd: None,
            settings: NodeSettings {
                mints_tokens: true,
                ..NodeSettings::default()
            },
            store,
            timing: fast_timing(),
            provider,
        };
        Self {
            worker: worker.into(),
            injector,
            id: MachineId::new(format!("{offering}-000-g1")),
            region,
        }
    }

    async fn accept(&self, request: Request) {
        let call = Call {
            machine: self.id.clone(),
            token: None,
            request,
        };
        let input = StoredInput {
            timeout_ms: 60_000,
            ..StoredInput::default()
        };
        let operation = OperationId::mint();
        let accepted = self
            .worker
            .store
            .accept(&call, None, &operation, input)
            .await;
        accepted.unwrap();
    }

    /// Leaves that workflow queued, and not begun.
    async fn queue(&self, workflow: WorkflowKind, scenario: Scenario) {
        if scenario == Scenario::UnansweredLaunch {
            self.accept(Request::Create).await;
            let (mut create, mut context) = self.begin::<Create>().await;
            // Three calls look up the project, the spec's ids and its build. The fourth is the launch.
            self.injector.arm(Injection::FailAfterEffect(3));
            (Create::STEPS[1].run)(&mut create, &mut context)
                .await
                .unwrap_err();
            return self.order(&Order::Cancel).await;
        }
        let configure = |cluster: &str| {
            let binding = Binding {
                cluster: ClusterId::new(cluster),
                metadata: [].into(),
            };
            Request::Configure {
                binding,
                blob: Blob(Vec::new()),
            }
        };
        let drain = || Request::Drain { grace_seconds: 1 };
        let requests = match workflow {
            WorkflowKind::Create | WorkflowKind::MarkFailed => vec![Request::Create],
            WorkflowKind::Configure => vec![
                Request::Create,
                configure("old"),
                drain(),
                configure("prod"),
            ],
            WorkflowKind::Drain => vec![Request::Create, configure("prod"), drain()],
            WorkflowKind::Delete => {
                vec![Request::Create, configure("prod"), drain(), Request::Delete]
            }
            WorkflowKind::CleanUp => vec![Request::Create, configure("fault-error")],
            WorkflowKind::Replace => vec![Request::Create, configure("prod")],
        };
        for request in requests {
            self.finish().await;
            self.accept(request).await;
        }
        if matches!(
            workflow,
            WorkflowKind::MarkFailed | WorkflowKind::CleanUp | WorkflowKind::Replace
        ) {
            self.finish().await;
        }
        if workflow == WorkflowKind::Replace {
            self.begin_repair().await;
        }
        if workflow == WorkflowKind::MarkFailed {
            self.order(&Order::Retire { force: false }).await;
        }
    }

    async fn begin_repair(&self) {
        let store = &self.worker.store;
        let machine = store.machine(&self.id).await.unwrap().unwrap();
        let kind = ActionKind::Replace(RemovalReason::Repair);
        let change = UpkeepChange {
            cluster: &ClusterId::new("prod"),
            as_read: &StoredUpkeep::default(),
            orders: &UpkeepOrders::default(),
            upkeep: &Upkeep::default(),
            actions: &[Action {
                machine: &machine,
                kind,
                why: "test".into(),
            }],
            stop: None,
        };
        assert!(store.change_upkeep(&change).await.unwrap());
    }

    async fn order(&self, order: &Order) {
        let author = Author {
            who: "test",
            why: "test",
        };
        let given = GivenOrder {
            order,
            author,
            has_filter: false,
            receipt: None,
            previewed: None,
        };
        let outcomes = self
            .worker
            .store
            .give_order(given, &[self.id.to_string()], Mode::EachByItself)
            .await;
        assert!(matches!(
            outcomes.unwrap()[0].verdict,
            Verdict::Applies { .. }
        ));
    }

    /// Claims the operation. The lease expires at once, but is valid until the next claim.
    async fn begin<W: Workflow>(&self) -> (W, Context) {
        let claim = self.claim(Duration::ZERO).await.unwrap();
        let operation = claim.operation.unwrap();
        let workflow = W::load(&operation).unwrap();
        let clock = Clock::new(claim.claimed_at, claim.deadline);
        (
            workflow,
            Context::new(self.worker.clone(), claim.lease, clock, operation),
        )
    }

    async fn claim(&self, lease: Duration) -> Option<Claim> {
        self.worker
            .store
            .claim("worker", lease, 1)
            .await
            .unwrap()
            .claims
            .pop()
    }

    async fn running(&self) -> Option<OperationId> {
        self.worker
            .store
            .snapshot(&self.id, None)
            .await
            .unwrap()
            .running
    }

    /// The real runner runs the current operation to its end.
    async fn finish(&self) {
        let worker = &self.worker;
        let operation = self.running().await;
        let began = Instant::now();
        while operation.is_some() && self.running().await == operation {
            assert!(began.elapsed() < LEASE, "it does not end");
            let Some(claim) = self.claim(LEASE).await else {
                tokio::time::sleep(TICK).await;
                continue;
            };
            let run = run_operation(worker.clone(), runner_of, claim, CancellationToken::new());
            commit(worker, run.await).await.unwrap();
        }
    }

    /// Runs the earlier steps, and claims the operation again as another worker would.
    async fn reach_step<W: Workflow>(&self, step_index: usize) -> (W, Context) {
        let (mut workflow, mut context) = self.begin::<W>().await;
        for (index, step) in W::STEPS[..=step_index].iter().enumerate() {
            context.journal.position.step = Some(step.name.into());
            context.journal.position.since = context.clock.now();
            save(&workflow, &mut context).await.unwrap();
            while index < step_index
                && let Next::Wait(wait) = (step.run)(&mut workflow, &mut context).await.unwrap()
            {
                assert!(context.time_at_step() < LEASE, "{wait:?}");
                tokio::time::sleep(TICK).await;
            }
        }
        self.begin().await
    }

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
            calls = self.injector.state.lock().unwrap().calls;
        }
        if injection == Injection::RunTwice {
            save(&workflow, &mut context).await.unwrap();
        }

        self.finish().await;
        if matches!(
            injection,
            Injection::FailBeforeEffect(_) | Injection::FailAfterEffect(_)
        ) {
            assert_eq!(
                self.injector.state.lock().unwrap().pending,
                None,
                "the fault was never met"
            );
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

async fn publish_one_slot(store: &Store, region: &Region) {
    let offering = Offering {
        id: OfferingId::new("slot"),
        count: 1,
        spec: OfferingSpec::plain("b2-7", region.clone(), Price::Fixed(1.0)),
    };
    let offerings = OfferingSet {
        offerings: vec![offering],
        max_spend: None,
        written_at: 0,
        brief_wait: Duration::ZERO,
        long_wait: Duration::ZERO,
    };
    store.publish_offerings(&offerings).await.unwrap();
    store.sync_slots().await.unwrap();
}

fn fast_timing() -> Timing {
    Timing {
        lease: LEASE,
        poll: TICK * 100,
        retry_min: TICK,
        retry_max: TICK,
        launch_settle: Duration::ZERO,
        lost_after: LEASE,
        shard_notice: Duration::ZERO,
        cool_down: Duration::ZERO,
        keep_failed: TICK * 20,
        forgotten_after: LEASE,
        offering_back_off: Duration::ZERO,
        cluster_back_off: Duration::ZERO,
        reconcile_interval: Duration::ZERO,
        create_timeout: LEASE,
        drain_timeout: LEASE,
        delete_timeout: LEASE,
        time_scale: 0.1,
    }
}

async fn save(workflow: &impl Workflow, context: &mut Context) -> Outcome {
    context.save(workflow.state(), workflow.server()).await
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
        let fixture = Fixture::new(redis).await;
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
