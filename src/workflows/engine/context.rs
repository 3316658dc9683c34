//! What a step sees of its operation, and may change.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;

use super::workflow::{Halt, Stepped};
use crate::{
    activities::{Cloud, Clusters, Eviction, Hosts, Job, Member, Outcome, Program, Target},
    domain::{
        Millis,
        code::Code,
        elapsed,
        fault::Fault,
        ids::{ClusterId, OperationId, Region},
        lifecycle::{DeleteApproval, WorkflowKind},
        machine::{Binding, Host, Machine},
        millis,
        operation::{
            Delay, Event, EventKind, Extensions, Journal, NodeSettings, Notes, StoredInput,
        },
        server::Server,
    },
    store::operations::{Checkpoint, Lease, Written, claim::ClaimedOperation},
    workflows::{WorkerContext, steps::safety_checks::Reading},
};

/// For jobs of operations that have no deadline.
const LONGEST_JOB: Duration = Duration::from_mins(15);
const OPTIONAL_REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
const UNCOUNTED_STRIDE: Duration = Duration::from_millis(100);
const SAVE_RETRY: Duration = Duration::from_millis(100);

tokio::task_local! {
    /// The running operation's, so that our own rate budget can give it back the time that it spends queueing.
    pub static CLOCK: Clock;
}

pub struct Run {
    pub worker_context: Arc<WorkerContext>,
    pub lease: Lease,
    pub clock: Clock,
    pub workflow: WorkflowKind,
    /// As it was at the claim. Changes go to `host`.
    pub machine: Machine,
    pub host: Option<Host>,
    pub input: StoredInput,
    pub journal: Journal,
    pub blob_bytes: usize,
    pub delete_approval: Option<DeleteApproval>,
    /// From the watcher, so it may be some seconds old.
    pub server_update: Option<Server>,
    /// From the step before, which need not then be read again.
    pub reading: Option<Reading>,
}

/// Redis's clock, carried forward from the claim.
#[derive(Clone)]
pub struct Clock {
    claimed: (Millis, Instant),
    deadline: Option<Millis>,
    /// Since the claim.
    extensions: Arc<Mutex<Extensions>>,
}

impl Clock {
    pub fn new(claimed_at: Millis, deadline: Option<Millis>) -> Self {
        Self {
            claimed: (claimed_at, Instant::now()),
            deadline,
            extensions: Arc::default(),
        }
    }

    pub fn now(&self) -> Millis {
        self.claimed.0 + millis(self.claimed.1.elapsed())
    }

    pub fn deadline(&self) -> Option<Millis> {
        Some(self.deadline? + self.extensions().values().sum::<Millis>())
    }

    fn extensions(&self) -> std::sync::MutexGuard<'_, Extensions> {
        self.extensions
            .lock()
            .expect("no holder of this lock panics")
    }

    pub fn remaining(&self) -> Option<Duration> {
        Some(elapsed(self.now(), self.deadline()?))
    }

    pub fn move_deadline(&self, why: Delay, by: Duration) {
        if self.deadline.is_some() && millis(by) > 0 {
            *self.extensions().entry(why.to_string()).or_default() += millis(by);
        }
    }

    /// Moves the deadline as the wait goes on, so that the deadline cannot end it.
    pub async fn without_counting<T>(&self, why: Delay, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        loop {
            match tokio::time::timeout(UNCOUNTED_STRIDE, &mut wait).await {
                Ok(ended) => return ended,
                Err(_) => self.move_deadline(why, UNCOUNTED_STRIDE),
            }
        }
    }

    /// Never ends if there is no deadline.
    pub async fn run_out(&self) {
        loop {
            match self.remaining() {
                Some(Duration::ZERO) => return,
                Some(remaining) => tokio::time::sleep(remaining).await,
                None => std::future::pending().await,
            }
        }
    }
}

impl Run {
    pub fn new(
        worker_context: Arc<WorkerContext>,
        lease: Lease,
        clock: Clock,
        work: ClaimedOperation,
    ) -> Self {
        let ClaimedOperation {
            workflow,
            machine,
            input,
            mut journal,
            blob_bytes,
            server_update,
            delete_approval,
        } = work;
        // A clean-up can wait for days, and should profit from a setting that is put right.
        if matches!(
            workflow,
            WorkflowKind::Configure | WorkflowKind::Drain | WorkflowKind::Delete
        ) {
            journal
                .notes
                .settings
                .get_or_insert_with(|| worker_context.settings.clone());
        }
        let host = machine.phase.host().cloned();
        Self {
            worker_context,
            lease,
            clock,
            workflow,
            machine,
            host,
            input,
            journal,
            blob_bytes,
            delete_approval,
            server_update,
            reading: None,
        }
    }

    pub fn settings(&self) -> &NodeSettings {
        self.journal
            .notes
            .settings
            .as_ref()
            .unwrap_or(&self.worker_context.settings)
    }

    pub fn cloud(&self) -> &dyn Cloud {
        &*self.worker_context.activities.cloud
    }

    pub fn hosts(&self) -> &dyn Hosts {
        &*self.worker_context.activities.hosts
    }

    pub fn clusters(&self) -> &dyn Clusters {
        self.worker_context.clusters(self.settings())
    }

    pub fn operation(&self) -> &OperationId {
        &self.lease.operation
    }

    pub fn region(&self) -> &Region {
        &self.machine.spec.region
    }

    pub fn notes(&mut self) -> &mut Notes {
        &mut self.journal.notes
    }

    pub fn host(&self) -> Outcome<&Host> {
        self.host.as_ref().ok_or_else(|| missing("server"))
    }

    pub fn host_mut(&mut self) -> Outcome<&mut Host> {
        self.host.as_mut().ok_or_else(|| missing("server"))
    }

    pub fn binding(&self) -> Outcome<&Binding> {
        self.machine
            .phase
            .binding()
            .ok_or_else(|| missing("cluster"))
    }

    pub fn target(&self) -> Outcome<Target<'_>> {
        Ok(Target {
            machine: &self.machine.id,
            spec: &self.machine.spec,
            host: self.host()?,
        })
    }

    /// The machine in the cluster that it is bound to.
    pub fn member(&self) -> Outcome<Member<'_>> {
        Ok(Member {
            target: self.target()?,
            cluster: &self.binding()?.cluster,
        })
    }

    /// The cluster that its server last joined, if any.
    pub fn last_cluster(&self) -> Option<&ClusterId> {
        Some(&self.host.as_ref()?.stamp.as_ref()?.cluster)
    }

    pub fn job<'a>(&'a self, program: Program<'a>) -> Job<'a> {
        Job {
            operation: self.operation(),
            hook: &self.settings().hook,
            program,
            limit: self.job_limit(),
        }
    }

    /// Only a shard's Drain shortens a pod's grace.
    pub fn eviction<'a>(&'a self, node: &'a str) -> Eviction<'a> {
        Eviction {
            operation: self.operation(),
            node,
            grace_seconds: (self.workflow == WorkflowKind::Drain)
                .then_some(self.input.grace_seconds),
            tolerating_pods: self
                .journal
                .notes
                .tolerating_pods
                .as_deref()
                .unwrap_or_default(),
            hook: &self.settings().hook,
            round: self.journal.notes.past_drains,
            limit: self.job_limit(),
        }
    }

    /// The whole timeout, since a deadline moves while no worker runs and a job's limit cannot.
    fn job_limit(&self) -> Duration {
        Some(Duration::from_millis(self.input.timeout_ms))
            .filter(|limit| !limit.is_zero())
            .unwrap_or(LONGEST_JOB)
    }

    pub fn polls(&self, count: u32) -> Duration {
        self.worker_context.timing.poll * count
    }

    pub fn since(&self, then: Millis) -> Duration {
        elapsed(then, self.clock.now())
    }

    pub fn time_at_step(&self) -> Duration {
        self.since(self.journal.position.since)
    }

    /// Whether a step that may be skipped has been tried for long enough, or would cost the deadline.
    pub fn has_lost_patience(&self) -> bool {
        self.has_waited(self.polls(30))
    }

    /// Whether the step has lasted that long, or would cost the deadline.
    pub fn has_waited(&self, limit: Duration) -> bool {
        self.is_long_enough(self.time_at_step(), limit)
    }

    /// Whether a wait has reached its limit, or more of it would cost the deadline.
    pub fn is_long_enough(&self, waited: Duration, limit: Duration) -> bool {
        waited >= limit
            || self
                .clock
                .remaining()
                .is_some_and(|remaining| remaining <= waited * 3)
    }

    /// For a request that may be skipped, and so must not cost the deadline.
    pub async fn if_quick<T>(&self, request: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let patience = self
            .clock
            .remaining()
            .map_or(OPTIONAL_REQUEST_TIMEOUT, |remaining| {
                OPTIONAL_REQUEST_TIMEOUT.min(remaining / 4)
            });
        let unanswered = |_| {
            Err(Fault::transient(
                Code::ClusterUnavailable,
                "the cluster did not answer in time",
            ))
        };
        tokio::time::timeout(patience, request)
            .await
            .unwrap_or_else(unanswered)
    }

    pub fn record(&mut self, what: EventKind, took: Duration, detail: &str) {
        let (worker, step) = (
            self.worker_context.worker.clone(),
            self.journal.position.step.clone().unwrap_or_default(),
        );
        let event = Event {
            at: self.clock.now(),
            worker,
            step,
            what,
            took_ms: millis(took),
            detail: detail.into(),
        };
        self.journal.record(event);
    }

    /// Tells the operator of something that the operation went on without.
    pub fn note(&mut self, detail: &str) {
        tracing::warn!("{detail}");
        self.record(EventKind::Noted, Duration::ZERO, detail);
    }

    /// The deadline goes with the reasons for which it has moved.
    pub fn progress(&self) -> Checkpoint<'_> {
        let mut journal = self.journal.clone();
        let is_billed = self.host.is_some() && !journal.notes.is_gone;
        journal.position.usd_per_hour = if is_billed {
            self.machine.spec.usd_per_hour
        } else {
            0.0
        };
        for (why, time) in &*self.clock.extensions() {
            *journal.notes.extensions.entry(why.clone()).or_default() += time;
        }
        Checkpoint {
            journal,
            deadline: self.clock.deadline(),
            host: self.host.as_ref(),
        }
    }

    /// Makes what the step has noted last, before it does something that cannot be undone.
    /// It keeps trying, since the runner ends it when the lease runs out.
    pub async fn save(&self) -> Stepped {
        loop {
            match self
                .worker_context
                .store
                .save(&self.lease, &self.progress())
                .await
            {
                Ok(Written::Yes) => return Ok(()),
                Ok(Written::StaleLease) => return Err(Halt::LeaseLost),
                Err(_) => tokio::time::sleep(SAVE_RETRY).await,
            }
        }
    }
}

fn missing(part: &str) -> Fault {
    Fault::rejected(
        Code::Unreadable,
        format!("the machine's record has no {part}"),
    )
}
