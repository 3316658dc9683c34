//! Brings one machine to any step of any workflow.

use std::{sync::Arc, time::Duration};

use prometheus_client::registry::Registry;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::injector::{FaultInjector, Injection};
use crate::{
    activities::{Outcome, fake::Fake},
    domain::{
        call::{Blob, Call, Request},
        cost::Rate,
        ids::{ClusterId, MachineId, OfferingId, OperationId, Region, nonce},
        lifecycle::WorkflowKind,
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
        operations::claim::Claim,
        processes::Process,
        redis::{Durability, Settings, embedded::Embedded},
        seal::Sealer,
        upkeep::{StoredUpkeep, UpkeepChange, orders::UpkeepOrders},
    },
    workflows::{
        create::Create,
        engine::{
            clock::Clock, commit::commit, context::Context, next::Next, worker::run_operation,
            workflow::Workflow,
        },
        metrics::Metrics,
        runner_of,
        worker_context::WorkerContext,
    },
};

pub const LEASE: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(1);

/// What a workflow finds when it begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// If possible, a server that has been in a cluster, so that most steps have work to do.
    Usual,
    /// A Create that was cancelled while Nova's answer was on its way.
    UnansweredLaunch,
}

/// A store of its own, with one slot.
pub struct Fixture {
    pub worker: Arc<WorkerContext>,
    pub injector: Arc<FaultInjector>,
    pub id: MachineId,
    pub region: Region,
}

impl Fixture {
    pub async fn new(redis: &Embedded, max_spend: Option<Rate>) -> Self {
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
        publish_one_slot(&store, &region, max_spend).await;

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
    pub async fn queue(&self, workflow: WorkflowKind, scenario: Scenario) {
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

    pub async fn order(&self, order: &Order) {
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
        let subject = match order {
            Order::Pause { workflow } => workflow.to_string(),
            _ => self.id.to_string(),
        };
        let outcomes = self
            .worker
            .store
            .give_order(given, &[subject], Mode::EachByItself)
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
    pub async fn finish(&self) {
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
    pub async fn reach_step<W: Workflow>(&self, step_index: usize) -> (W, Context) {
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
}

async fn publish_one_slot(store: &Store, region: &Region, max_spend: Option<Rate>) {
    let offering = Offering {
        id: OfferingId::new("slot"),
        count: 1,
        spec: OfferingSpec::plain("b2-7", region.clone(), Price::Fixed(1.0)),
    };
    let offerings = OfferingSet {
        offerings: vec![offering],
        max_spend,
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

pub async fn save(workflow: &impl Workflow, context: &mut Context) -> Outcome {
    context.save(workflow.state(), workflow.server()).await
}
