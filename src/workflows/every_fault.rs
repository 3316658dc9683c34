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
    Timing, World,
    metrics::Metrics,
    plan::Halt,
    plan_of,
    run::{Clock, Run},
    runner::{Task, carry},
};
use crate::{
    activities::{
        Filter, Outcome,
        fake::Fake,
        observed::{Observer, Op},
    },
    domain::{
        call::{Blob, Call, Request},
        fault::{Class, Code, Fault},
        ids::{ClusterId, MachineId, OfferingId, OperationId, Region},
        journal::Terms,
        lifecycle::{State, Workflow},
        machine::Binding,
        offering::{Offering, Price, Spec},
    },
    store::{
        Store,
        connection::Settings,
        embedded::Embedded,
        offerings::Proposal,
        orders::Order,
        presence::Process,
        queue::{Claim, Ending, Written},
        seal::Sealer,
    },
};

const LEASE: Duration = Duration::from_secs(30);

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
        if is_due { Err(Fault::new(class, Code::CloudUnavailable, "injected")) } else { Ok(()) }
    }
}

impl Observer for Saboteur {
    fn before(&self) -> Outcome {
        self.strike(Mishap::FailBeforeEffect, Class::Transient, false)
    }

    fn after(&self, _: Option<Op>, _: Duration, _: bool) -> Outcome {
        self.strike(Mishap::FailAfterEffect, Class::OutcomeUnknown, true)
    }
}

/// A store of its own, with one slot.
struct Bench {
    world: Arc<World>,
    saboteur: Arc<Saboteur>,
    id: MachineId,
    region: Region,
}

impl Bench {
    async fn new(redis: &Embedded) -> Self {
        let (provider, region) = (format!("t{}", crate::domain::ids::nonce()), Region::new("GRA"));
        let store =
            Store::new(Settings { address: redis.address(), min_replicas: 0 }, &provider, Sealer::new(b"key", &[]));
        let (process, began) = (Process { backend: "fake".into(), ..Process::default() }, Instant::now());
        while let Err(error) = store.heartbeat(&process, LEASE, false).await {
            assert!(began.elapsed() < LEASE, "{error}");
        }
        let offering = Offering {
            id: OfferingId::new("slot"),
            count: 1,
            spec: Spec::plain("b2-7", region.clone(), Price::Fixed(1.0)),
        };
        let (none, tick) = (Duration::ZERO, Duration::from_millis(1));
        store
            .offer(&Proposal { offerings: vec![offering], written_at: 0, brief_wait: none, long_wait: none })
            .await
            .unwrap();
        store.align_slots().await.unwrap();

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
            keep_failed: none,
            forgotten_after: LEASE,
            offering_back_off: none,
            cluster_back_off: none,
            reconcile_interval: none,
            create_timeout: LEASE,
        };
        let world = World {
            activities: Fake::new(Arc::new(store.clone()), none).into_activities().observed_by(saboteur.clone()),
            pulses: watch::channel(store.heartbeat(&process, LEASE, false).await).1,
            metrics: Metrics::new(&mut prometheus_client::registry::Registry::default()),
            worker: "worker".into(),
            is_durable: true,
            mints_tokens: true,
            store,
            timing,
            provider,
        };
        Self { world: world.into(), saboteur, id: MachineId::new("slot-000-g1"), region }
    }

    async fn accept(&self, request: Request) {
        let call = Call { machine: self.id.clone(), token: None, request };
        self.world
            .store
            .accept(&call, &OperationId::mint(), Terms { timeout_ms: 60_000, ..Terms::default() })
            .await
            .unwrap();
    }

    /// Leaves that workflow queued, and not begun.
    async fn queue(&self, workflow: Workflow) {
        let configure = |cluster: &str| {
            let binding = Binding { cluster: ClusterId::new(cluster), metadata: [].into() };
            Request::Configure { binding, blob: Blob(Vec::new()) }
        };
        let drain = || Request::Drain { grace_seconds: 1 };
        // Where it can, a workflow meets a server with a past, which gives each step something to do.
        let requests = match workflow {
            Workflow::Create | Workflow::Condemn => vec![Request::Create],
            Workflow::Configure => vec![Request::Create, configure("old"), drain(), configure("prod")],
            Workflow::Drain => vec![Request::Create, configure("prod"), drain()],
            Workflow::Delete => vec![Request::Create, configure("prod"), drain(), Request::Delete],
            Workflow::Recycle => vec![Request::Create, configure("fault-error")],
        };
        for request in requests {
            self.finish().await;
            self.accept(request).await;
        }
        if matches!(workflow, Workflow::Condemn | Workflow::Recycle) {
            self.finish().await;
        }
        if workflow == Workflow::Condemn {
            self.world
                .store
                .order(&Order::Retire { force: false }, self.id.as_str(), ("test", "test"), false)
                .await
                .unwrap()
                .unwrap();
        }
    }

    async fn claim(&self, lease: Duration) -> Option<Claim> {
        self.world.store.claim("worker", lease, 1).await.unwrap().claims.pop()
    }

    async fn running(&self) -> Option<OperationId> {
        self.world.store.witness(&self.id, None).await.unwrap().running
    }

    /// The real runner carries the current operation to its end.
    async fn finish(&self) {
        let (operation, began) = (self.running().await, Instant::now());
        while operation.is_some() && self.running().await == operation {
            assert!(began.elapsed() < LEASE, "it does not end");
            let asked_at = Instant::now();
            match self.claim(LEASE).await {
                Some(claim) => {
                    Box::pin(carry(self.world.clone(), Task { claim, asked_at }, CancellationToken::new())).await
                }
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    }

    /// The machine's state, and whether each server is stamped and is the one on record.
    async fn outcome(&self) -> (Option<State>, Vec<(bool, bool)>) {
        let machine = self.world.store.machine(&self.id).await.unwrap();
        let recorded = machine.as_ref().and_then(|machine| Some(&machine.phase.host()?.server));
        let servers = self.world.activities.cloud.list(&self.region, Filter::default()).await.unwrap();
        let servers = servers.iter().map(|server| (server.stamp.is_some(), Some(&server.id) == recorded)).collect();
        (machine.map(|machine| machine.phase.state()), servers)
    }

    /// Gives the number of activities that the step calls, where the mishap lets it count them.
    async fn suffer(&self, workflow: Workflow, at: usize, mishap: Mishap) -> usize {
        let (store, steps) = (&self.world.store, plan_of(workflow).steps);
        // It runs out at once, but stays good until another worker claims the operation.
        let claim = self.claim(Duration::ZERO).await.unwrap();
        let mut run = Run::new(
            self.world.clone(),
            claim.lease,
            Clock::new(claim.claimed_at, claim.deadline),
            claim.work.unwrap(),
        );
        for (before, step) in steps[..=at].iter().enumerate() {
            (run.journal.position.step, run.journal.position.since) = (Some(step.name.into()), run.clock.now());
            run.save().await.unwrap();
            if before < at {
                (step.run)(&mut run).await.unwrap();
            }
        }
        run.just_read = None;
        *self.saboteur.0.lock().unwrap() = (0, Some(mishap));

        let mut calls = 0;
        if matches!(mishap, Mishap::RunTwice | Mishap::DieBeforeCommit) {
            (steps[at].run)(&mut run).await.unwrap();
            calls = self.saboteur.0.lock().unwrap().0;
        }
        if mishap == Mishap::RunTwice {
            run.save().await.unwrap();
        }
        self.finish().await;
        if matches!(mishap, Mishap::FailBeforeEffect(_) | Mishap::FailAfterEffect(_)) {
            assert_eq!(self.saboteur.0.lock().unwrap().1, None, "the fault was never met");
        }
        if mishap == Mishap::CommitFromStaleLease {
            let revision = store.changes_after(0).await.unwrap().head;
            drop((steps[at].run)(&mut run).await);
            assert!(matches!(run.save().await, Err(Halt::LeaseLost)));
            let (lease, progress) = (&run.lease, Some(run.progress()));
            let ending = Ending::Failed { code: Code::Internal, last_error: "stale" };
            let writes = [
                store.renew(lease, LEASE).await,
                store.release(lease, progress, LEASE, None).await,
                store.finish(lease, progress, ending).await,
            ];
            assert_eq!(writes.map(Result::unwrap), [Written::StaleLease; 3]);
            assert_eq!(store.changes_after(0).await.unwrap().head, revision);
        }
        calls
    }
}

#[tokio::test]
async fn every_step_of_every_workflow_ends_well_whatever_befalls_it() {
    let scratch = tempfile::tempdir().unwrap();
    let (redis, mut activities_failed) = (Embedded::start(None, scratch.path()).unwrap(), 0);
    for &workflow in Workflow::VARIANTS {
        let expected = match workflow {
            Workflow::Create | Workflow::Drain => (Some(State::Idle), vec![(false, true)]),
            Workflow::Configure => (Some(State::Configured), vec![(true, true)]),
            Workflow::Delete => (Some(State::Speculative), Vec::new()),
            Workflow::Condemn => (Some(State::Failed), vec![(false, true)]),
            Workflow::Recycle => (None, Vec::new()),
        };
        for (at, step) in plan_of(workflow).steps.iter().enumerate() {
            let mut mishaps = vec![Mishap::DieBeforeCommit, Mishap::CommitFromStaleLease, Mishap::RunTwice];
            while let Some(mishap) = mishaps.pop() {
                println!("{workflow}, at {}: {mishap:?}", step.name);
                let bench = Bench::new(&redis).await;
                bench.queue(workflow).await;
                let calls = bench.suffer(workflow, at, mishap).await;
                assert_eq!(bench.outcome().await, expected);
                if mishap == Mishap::RunTwice {
                    mishaps.extend(
                        (0..calls).flat_map(|call| [Mishap::FailBeforeEffect(call), Mishap::FailAfterEffect(call)]),
                    );
                    activities_failed += calls;
                }
            }
        }
    }
    assert!(activities_failed >= 25, "only {activities_failed} activities were met");
}
