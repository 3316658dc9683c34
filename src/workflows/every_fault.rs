//! Takes every step of every workflow through every mishap, on the fake and a real Redis.
//!
//! It reads the step tables, so a step that is added later is covered without anyone asking.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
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
        ids::{ClusterId, MachineId, OfferingId, OperationId, Region},
        lifecycle::{State, WorkflowKind},
        machine::Binding,
        offering::{Offering, OfferingSet, OfferingSpec, Price},
        operation::{NodeSettings, StoredInput},
        orders::{Author, Order},
        timing::Timing,
    },
    store::{
        Store,
        audit::orders::OrderOutcome,
        operations::{Written, claim::Claim, finish::Ending, save::Requeue},
        processes::Process,
        redis::{Durability, Settings, embedded::Embedded},
        seal::Sealer,
    },
};

const LEASE: Duration = Duration::from_secs(30);
/// They only wait. Any other step must call an activity in one of its workflow's cases, or no fault would reach it.
const STEPS_WITH_NO_ACTIVITY: [&str; 3] = ["configure turn", "condemn notice", "recycle cool-down"];

/// What a workflow finds when it begins.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Past {
    /// Where it can, a server that has been in a cluster, which gives most steps something to do.
    Usual,
    /// A Create that was cancelled while Nova's answer was on its way.
    UnansweredLaunch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    RunTwice,
    DieBeforeCommit,
    /// The worker pauses before the step, and wakes when another has finished the operation.
    CommitFromStaleLease,
    /// At the step's activity of this number.
    FailBeforeEffect(usize),
    FailAfterEffect(usize),
}

#[derive(Default)]
struct Saboteur(Mutex<(usize, Option<Mishap>)>);

impl Saboteur {
    fn strike(&self, at: fn(usize) -> Mishap, class: Class, counts: bool) -> Outcome {
        let (calls, armed) = &mut *self.0.lock().unwrap();
        let is_due = armed.take_if(|armed| *armed == at(*calls)).is_some();
        *calls += usize::from(counts);
        if is_due {
            Err(Fault::new(class, Code::CloudUnavailable, "injected"))
        } else {
            Ok(())
        }
    }
}

impl Observer for Saboteur {
    fn before(&self) -> Outcome {
        self.strike(Mishap::FailBeforeEffect, Class::Transient, false)
    }

    fn after(&self, _: Option<ApiCall>, _: Duration, _: bool) -> Outcome {
        self.strike(Mishap::FailAfterEffect, Class::OutcomeUnknown, true)
    }
}

/// A store of its own, with one slot.
struct Bench {
    worker_context: Arc<WorkerContext>,
    saboteur: Arc<Saboteur>,
    id: MachineId,
    region: Region,
}

impl Bench {
    async fn new(redis: &Embedded) -> Self {
        let provider = format!("t{}", crate::domain::ids::nonce());
        let region = Region::new("GRA");
        let store = Store::new(
            Settings {
                address: redis.address(),
                durability: Durability::default(),
                diagnosis: None,
            },
            &provider,
            Sealer::new(b"key", &[]),
        );
        let process = Process {
            backend: "fake".into(),
            ..Process::default()
        };
        let began = Instant::now();
        while let Err(error) = store.heartbeat(&process, LEASE, false).await {
            assert!(began.elapsed() < LEASE, "{error}");
        }
        let offering = Offering {
            id: OfferingId::new("slot"),
            count: 1,
            spec: OfferingSpec::plain("b2-7", region.clone(), Price::Fixed(1.0)),
        };
        let none = Duration::ZERO;
        let tick = Duration::from_millis(1);
        store
            .publish_offerings(&OfferingSet {
                offerings: vec![offering],
                written_at: 0,
                brief_wait: none,
                long_wait: none,
            })
            .await
            .unwrap();
        store.sync_slots().await.unwrap();

        let saboteur = Arc::<Saboteur>::default();
        let timing = Timing {
            lease: LEASE,
            poll: tick * 100,
            retry_min: tick,
            retry_max: tick,
            launch_settle: none,
            lost_after: LEASE,
            shard_notice: none,
            cool_down: none,
            keep_failed: tick * 20,
            forgotten_after: LEASE,
            offering_back_off: none,
            cluster_back_off: none,
            reconcile_interval: none,
            create_timeout: LEASE,
            time_scale: 0.1,
        };
        let worker_context = WorkerContext {
            activities: Fake::new(Arc::new(store.clone()), none)
                .into_activities()
                .observed_by(saboteur.clone()),
            status_receiver: watch::channel(store.heartbeat(&process, LEASE, false).await).1,
            metrics: Metrics::new(&mut prometheus_client::registry::Registry::default()),
            name: "worker".into(),
            is_durable: true,
            eur_usd: None,
            settings: NodeSettings {
                mints_tokens: true,
                ..NodeSettings::default()
            },
            store,
            timing,
            provider,
        };
        Self {
            worker_context: worker_context.into(),
            saboteur,
            id: MachineId::new("slot-000-g1"),
            region,
        }
    }

    async fn accept(&self, request: Request) {
        let call = Call {
            machine: self.id.clone(),
            token: None,
            request,
        };
        self.worker_context
            .store
            .accept(
                &call,
                &OperationId::mint(),
                StoredInput {
                    timeout_ms: 60_000,
                    ..StoredInput::default()
                },
            )
            .await
            .unwrap();
    }

    /// Leaves that workflow queued, and not begun.
    async fn queue(&self, workflow: WorkflowKind, past: Past) {
        if past == Past::UnansweredLaunch {
            self.accept(Request::Create).await;
            let (mut create, mut context) = self.begin::<Create>().await;
            // After it has looked its recipe and its project up.
            *self.saboteur.0.lock().unwrap() = (0, Some(Mishap::FailAfterEffect(2)));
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
        };
        for request in requests {
            self.finish().await;
            self.accept(request).await;
        }
        if matches!(workflow, WorkflowKind::MarkFailed | WorkflowKind::CleanUp) {
            self.finish().await;
        }
        if workflow == WorkflowKind::MarkFailed {
            self.order(&Order::Retire { force: false }).await;
        }
    }

    async fn order(&self, order: &Order) {
        let author = Author {
            who: "test",
            why: "test",
        };
        let outcome = self
            .worker_context
            .store
            .give_order(order, &self.id, author, false)
            .await;
        assert!(matches!(outcome, Ok(OrderOutcome::Applies { .. })));
    }

    /// Its lease runs out at once, but stays good until another worker claims the operation.
    async fn begin<W: Workflow>(&self) -> (W, Context) {
        let claim = self.claim(Duration::ZERO).await.unwrap();
        let operation = claim.operation.unwrap();
        let workflow = W::load(&operation).unwrap();
        let clock = Clock::new(claim.claimed_at, claim.deadline);
        (
            workflow,
            Context::new(self.worker_context.clone(), claim.lease, clock, operation),
        )
    }

    async fn claim(&self, lease: Duration) -> Option<Claim> {
        self.worker_context
            .store
            .claim("worker", lease, 1)
            .await
            .unwrap()
            .claims
            .pop()
    }

    async fn running(&self) -> Option<OperationId> {
        self.worker_context
            .store
            .snapshot(&self.id, None)
            .await
            .unwrap()
            .running
    }

    /// The real runner carries the current operation to its end.
    async fn finish(&self) {
        let worker = &self.worker_context;
        let operation = self.running().await;
        let began = Instant::now();
        while operation.is_some() && self.running().await == operation {
            assert!(began.elapsed() < LEASE, "it does not end");
            let Some(claim) = self.claim(LEASE).await else {
                tokio::time::sleep(Duration::from_millis(1)).await;
                continue;
            };
            let run = run_operation(worker.clone(), runner_of, claim, CancellationToken::new());
            commit(worker, run.await).await.unwrap();
        }
    }

    /// Runs the steps before that one, and claims the operation anew as another worker would.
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
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        self.begin().await
    }

    /// The machine's state, and whether each server is stamped and is the one on record.
    async fn outcome(&self) -> (Option<State>, Vec<(bool, bool)>) {
        let machine = self.worker_context.store.machine(&self.id).await.unwrap();
        let recorded = machine
            .as_ref()
            .and_then(|machine| Some(&machine.phase.host()?.server));
        let servers = self
            .worker_context
            .activities
            .cloud
            .list(&self.region, Filter::default())
            .await
            .unwrap();
        let servers = servers
            .iter()
            .map(|server| (server.stamp.is_some(), Some(&server.id) == recorded))
            .collect();
        (machine.map(|machine| machine.phase.state()), servers)
    }

    /// Gives the number of activities that the step calls, where the mishap lets it count them.
    async fn suffer<W: Workflow>(&self, step_index: usize, mishap: Mishap) -> usize {
        let step = &W::STEPS[step_index];
        let (mut workflow, mut context) = self.reach_step::<W>(step_index).await;
        *self.saboteur.0.lock().unwrap() = (0, Some(mishap));
        let mut calls = 0;
        if matches!(mishap, Mishap::RunTwice | Mishap::DieBeforeCommit) {
            let _done_or_waiting = (step.run)(&mut workflow, &mut context).await.unwrap();
            calls = self.saboteur.0.lock().unwrap().0;
        }
        if mishap == Mishap::RunTwice {
            save(&workflow, &mut context).await.unwrap();
        }

        self.finish().await;
        if matches!(
            mishap,
            Mishap::FailBeforeEffect(_) | Mishap::FailAfterEffect(_)
        ) {
            assert_eq!(
                self.saboteur.0.lock().unwrap().1,
                None,
                "the fault was never met"
            );
        }
        if mishap == Mishap::CommitFromStaleLease {
            let store = &self.worker_context.store;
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

async fn save(workflow: &impl Workflow, context: &mut Context) -> Outcome {
    context.save(workflow.state(), workflow.server()).await
}

#[tokio::test]
async fn every_step_of_every_workflow_ends_well_whatever_befalls_it() {
    let scratch = tempfile::tempdir().unwrap();
    let redis = Embedded::start(None, scratch.path()).unwrap();
    let mut unharmed = Vec::new();
    for &workflow in WorkflowKind::VARIANTS {
        let expected = match workflow {
            WorkflowKind::Create | WorkflowKind::Drain => (Some(State::Idle), vec![(false, true)]),
            WorkflowKind::Configure => (Some(State::Configured), vec![(true, true)]),
            WorkflowKind::Delete => (Some(State::Speculative), Vec::new()),
            WorkflowKind::MarkFailed => (Some(State::Failed), vec![(false, true)]),
            WorkflowKind::CleanUp => (None, Vec::new()),
        };
        let pasts = [Past::Usual]
            .into_iter()
            .chain((workflow == WorkflowKind::CleanUp).then_some(Past::UnansweredLaunch));
        for (at, step) in step_names(workflow).into_iter().enumerate() {
            let mut faults_met = 0;
            for past in pasts.clone() {
                let mut mishaps = vec![
                    Mishap::DieBeforeCommit,
                    Mishap::CommitFromStaleLease,
                    Mishap::RunTwice,
                ];
                while let Some(mishap) = mishaps.pop() {
                    println!("{workflow}, {past:?}, at {step}: {mishap:?}");
                    let bench = Bench::new(&redis).await;
                    bench.queue(workflow, past).await;
                    let calls = match workflow {
                        WorkflowKind::Create => bench.suffer::<Create>(at, mishap).boxed().await,
                        WorkflowKind::Configure => {
                            bench.suffer::<Configure>(at, mishap).boxed().await
                        }
                        WorkflowKind::Drain => bench.suffer::<Drain>(at, mishap).boxed().await,
                        WorkflowKind::Delete => bench.suffer::<Delete>(at, mishap).boxed().await,
                        WorkflowKind::MarkFailed => {
                            bench.suffer::<MarkFailed>(at, mishap).boxed().await
                        }
                        WorkflowKind::CleanUp => bench.suffer::<CleanUp>(at, mishap).boxed().await,
                    };
                    assert_eq!(bench.outcome().await, expected);
                    if mishap == Mishap::RunTwice {
                        let faults = |call| {
                            [
                                Mishap::FailBeforeEffect(call),
                                Mishap::FailAfterEffect(call),
                            ]
                        };
                        mishaps.extend((0..calls).flat_map(faults));
                        faults_met += calls;
                    }
                }
            }
            unharmed.extend((faults_met == 0).then(|| format!("{workflow} {step}")));
        }
    }
    assert_eq!(unharmed, STEPS_WITH_NO_ACTIVITY);
}
