//! Takes every step of every workflow through every mishap, on the fake and a real Redis.
//!
//! It reads the plans, so a step that is added later is covered without anyone asking.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use strum::VariantArray;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    WorkerContext,
    engine::{
        context::{Clock, Run},
        runner::{Task, carry},
        workflow::{Halt, Step},
    },
    metrics::Metrics,
    plan_of,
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
        let (provider, region) = (
            format!("t{}", crate::domain::ids::nonce()),
            Region::new("GRA"),
        );
        let store = Store::new(
            Settings {
                address: redis.address(),
                durability: Durability::default(),
                diagnosis: None,
            },
            &provider,
            Sealer::new(b"key", &[]),
        );
        let (process, began) = (
            Process {
                backend: "fake".into(),
                ..Process::default()
            },
            Instant::now(),
        );
        while let Err(error) = store.heartbeat(&process, LEASE, false).await {
            assert!(began.elapsed() < LEASE, "{error}");
        }
        let offering = Offering {
            id: OfferingId::new("slot"),
            count: 1,
            spec: OfferingSpec::plain("b2-7", region.clone(), Price::Fixed(1.0)),
        };
        let (none, tick) = (Duration::ZERO, Duration::from_millis(1));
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
        };
        let worker_context = WorkerContext {
            activities: Fake::new(Arc::new(store.clone()), none)
                .into_activities()
                .observed_by(saboteur.clone()),
            status_receiver: watch::channel(store.heartbeat(&process, LEASE, false).await).1,
            metrics: Metrics::new(&mut prometheus_client::registry::Registry::default()),
            worker: "worker".into(),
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
            let mut run = self.begin().await;
            // After it has looked its recipe and its project up.
            *self.saboteur.0.lock().unwrap() = (0, Some(Mishap::FailAfterEffect(2)));
            (plan_of(WorkflowKind::Create).steps[1].run)(&mut run)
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
        self.worker_context
            .store
            .give_order(
                order,
                &self.id,
                Author {
                    who: "test",
                    why: "test",
                },
                false,
            )
            .await
            .unwrap();
    }

    /// Its lease runs out at once, but stays good until another worker claims the operation.
    async fn begin(&self) -> Run {
        let claim = self.claim(Duration::ZERO).await.unwrap();
        Run::new(
            self.worker_context.clone(),
            claim.lease,
            Clock::new(claim.claimed_at, claim.deadline),
            claim.operation.unwrap(),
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
        let (operation, began) = (self.running().await, Instant::now());
        while operation.is_some() && self.running().await == operation {
            assert!(began.elapsed() < LEASE, "it does not end");
            let asked_at = Instant::now();
            match self.claim(LEASE).await {
                Some(claim) => {
                    Box::pin(carry(
                        self.worker_context.clone(),
                        Task { claim, asked_at },
                        CancellationToken::new(),
                    ))
                    .await
                }
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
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
    async fn suffer(&self, workflow: WorkflowKind, at: usize, mishap: Mishap) -> usize {
        let (store, steps) = (&self.worker_context.store, plan_of(workflow).steps);
        let mut run = self.begin().await;
        for (before, step) in steps[..=at].iter().enumerate() {
            (run.journal.position.step, run.journal.position.since) =
                (Some(step.name.into()), run.clock.now());
            run.save().await.unwrap();
            if before < at {
                complete(step, &mut run).await;
            }
        }
        run.reading = None;
        *self.saboteur.0.lock().unwrap() = (0, Some(mishap));

        let mut calls = 0;
        if matches!(mishap, Mishap::RunTwice | Mishap::DieBeforeCommit) {
            let ended = (steps[at].run)(&mut run).await;
            assert!(matches!(ended, Ok(()) | Err(Halt::Wait(_))), "{ended:?}");
            calls = self.saboteur.0.lock().unwrap().0;
        }
        if mishap == Mishap::RunTwice {
            run.save().await.unwrap();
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
            let revision = store.changes_after(0).await.unwrap().head;
            drop((steps[at].run)(&mut run).await);
            assert!(matches!(run.save().await, Err(Halt::LeaseLost)));
            let lease = &run.lease;
            let ending = Ending::Failed(MachineError {
                code: Code::Internal,
                last_error: "stale",
            });
            let writes = [
                store.renew(lease, LEASE).await,
                store
                    .requeue(lease, Some(&run.progress()), Requeue::default())
                    .await,
                store.finish(lease, Some(&run.progress()), ending).await,
            ];
            assert_eq!(writes.map(Result::unwrap), [Written::StaleLease; 3]);
            assert_eq!(store.changes_after(0).await.unwrap().head, revision);
        }
        calls
    }
}

async fn complete(step: &Step, run: &mut Run) {
    while let Err(halt) = (step.run)(run).await {
        assert!(
            matches!(halt, Halt::Wait(_)) && run.time_at_step() < LEASE,
            "{halt:?}"
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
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
        for (at, step) in plan_of(workflow).steps.iter().enumerate() {
            let mut faults_met = 0;
            for past in pasts.clone() {
                let mut mishaps = vec![
                    Mishap::DieBeforeCommit,
                    Mishap::CommitFromStaleLease,
                    Mishap::RunTwice,
                ];
                while let Some(mishap) = mishaps.pop() {
                    println!("{workflow}, {past:?}, at {}: {mishap:?}", step.name);
                    let bench = Bench::new(&redis).await;
                    bench.queue(workflow, past).await;
                    let calls = bench.suffer(workflow, at, mishap).await;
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
            unharmed.extend((faults_met == 0).then(|| format!("{workflow} {}", step.name)));
        }
    }
    assert_eq!(unharmed, STEPS_WITH_NO_ACTIVITY);
}
