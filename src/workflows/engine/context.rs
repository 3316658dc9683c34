//! What every step is given, whatever its workflow: the activities, the clock and the journal.

use std::{sync::Arc, time::Duration};

use serde::Serialize;

use super::{clock::Clock, tracked_server::TrackedServer};
use crate::{
    activities::{Cloud, Clusters, Eviction, Hosts, Job, Member, Outcome, Program, Target},
    domain::{
        Millis,
        code::Code,
        cost::{Usage, meter::Meter},
        fault::Fault,
        ids::{ClusterId, OperationId, Region},
        lifecycle::{DeleteApproval, WorkflowKind},
        machine::{Machine, RemovalReason},
        millis,
        operation::{Event, EventKind, Journal, NodeSettings},
        timing::{ScaledDuration, Timing},
    },
    store::{
        Store,
        operations::{Checkpoint, Lease, Written, claim::ClaimedOperation},
        retry::WHILE_REDIS_IS_AWAY,
    },
    workflows::worker_context::WorkerContext,
};

/// For the jobs of an operation that has no deadline.
const LONGEST_JOB: Duration = Duration::from_mins(15);
const OPTIONAL_REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a step that may be skipped is tried for.
const OPTIONAL_STEP_TIMEOUT: ScaledDuration = ScaledDuration::from_secs(30);
/// What may be skipped gets at most a quarter of the time before the deadline.
const OPTIONAL_SHARE_DIVISOR: u32 = 4;

pub struct Context {
    pub worker: Arc<WorkerContext>,
    pub lease: Lease,
    pub clock: Clock,
    pub workflow: WorkflowKind,
    /// As it was at the claim. Steps change its host through their [`TrackedServer`].
    pub machine: Machine,
    pub delete_approval: Option<DeleteApproval>,
    pub journal: Journal,
    /// The whole timeout of the call; zero if it has none.
    pub timeout: Duration,
    /// A save was refused, so another worker has the operation by now.
    pub has_lost_lease: bool,
    /// The server's new meter, which each save from now on carries.
    pub meter: Option<Meter>,
}

impl Context {
    pub fn new(
        worker: Arc<WorkerContext>,
        lease: Lease,
        clock: Clock,
        operation: ClaimedOperation,
    ) -> Self {
        let mut journal = operation.journal;
        // A clean-up can wait for days, and should profit from a setting that is put right.
        let keeps_its_settings = matches!(
            operation.workflow,
            WorkflowKind::Configure | WorkflowKind::Drain | WorkflowKind::Delete
        );
        if keeps_its_settings && journal.notes.settings.is_none() {
            journal.notes.settings = Some(worker.settings.clone());
        }
        Self {
            worker,
            lease,
            clock,
            workflow: operation.workflow,
            machine: operation.machine,
            delete_approval: operation.delete_approval,
            journal,
            timeout: Duration::from_millis(operation.input.timeout_ms),
            has_lost_lease: false,
            meter: None,
        }
    }

    pub fn store(&self) -> &Store {
        &self.worker.store
    }

    pub fn cloud(&self) -> &dyn Cloud {
        self.worker.cloud()
    }

    pub fn hosts(&self) -> &dyn Hosts {
        &*self.worker.activities.hosts
    }

    pub fn clusters(&self) -> &dyn Clusters {
        self.worker.clusters(self.settings())
    }

    pub fn settings(&self) -> &NodeSettings {
        self.journal
            .notes
            .settings
            .as_ref()
            .unwrap_or(&self.worker.settings)
    }

    pub fn timing(&self) -> &Timing {
        &self.worker.timing
    }

    pub fn scale(&self, duration: ScaledDuration) -> Duration {
        self.timing().scale(duration)
    }

    pub fn operation(&self) -> &OperationId {
        &self.lease.operation
    }

    pub fn region(&self) -> &Region {
        &self.machine.spec.region
    }

    /// A person has ordered the server deleted, whatever runs on it.
    pub fn is_forced(&self) -> bool {
        self.delete_approval == Some(DeleteApproval::Force)
    }

    pub fn target<'a>(&'a self, server: &'a TrackedServer) -> Target<'a> {
        Target {
            machine: &self.machine.id,
            spec: &self.machine.spec,
            host: &server.host,
        }
    }

    pub fn member<'a>(&'a self, server: &'a TrackedServer, cluster: &'a ClusterId) -> Member<'a> {
        Member {
            target: self.target(server),
            cluster,
        }
    }

    pub fn job<'a>(&'a self, program: Program<'a>) -> Job<'a> {
        Job {
            operation: self.operation(),
            hook: &self.settings().hook,
            program,
            limit: self.job_limit(),
        }
    }

    /// Each pod gets its own grace period.
    pub fn eviction<'a>(&'a self, server: &TrackedServer, node: &'a str) -> Eviction<'a> {
        Eviction {
            operation: self.operation(),
            node,
            grace_seconds: None,
            tolerating_pods: &[],
            hook: &self.settings().hook,
            round: server.state.past_drains,
            is_node_broken: server.host.is_removed_for(RemovalReason::Repair),
            limit: self.job_limit(),
        }
    }

    /// The whole timeout, since a deadline moves while no worker runs and a job's limit cannot.
    fn job_limit(&self) -> Duration {
        if self.timeout.is_zero() {
            LONGEST_JOB
        } else {
            self.timeout
        }
    }

    pub fn time_at_step(&self) -> Duration {
        self.clock.since(self.journal.position.since)
    }

    /// Whether this step has waited or met a fault before.
    pub fn is_repeating_step(&self) -> bool {
        self.journal.position.waiting.is_some()
    }

    /// Whether a step that may be skipped has been tried for long enough.
    pub fn should_skip_step(&self) -> bool {
        self.has_waited_enough(self.time_at_step(), self.scale(OPTIONAL_STEP_TIMEOUT))
    }

    /// Whether a wait has reached its limit, or has used its share of the time before the deadline.
    pub fn has_waited_enough(&self, waited: Duration, limit: Duration) -> bool {
        let has_used_share = |remaining| remaining + waited <= waited * OPTIONAL_SHARE_DIVISOR;
        waited >= limit || self.clock.remaining().is_some_and(has_used_share)
    }

    /// The timeout for a request that may be skipped, and so must not cost the deadline.
    pub fn optional_timeout(&self, limit: Duration) -> Duration {
        self.clock
            .at_most_share_of_remaining(limit, OPTIONAL_SHARE_DIVISOR)
    }

    /// Sends such a request to a cluster.
    pub async fn optional_request<T>(
        &self,
        request: impl Future<Output = Outcome<T>>,
    ) -> Outcome<T> {
        let timeout = self.optional_timeout(OPTIONAL_REQUEST_TIMEOUT);
        let unanswered = |_| {
            Fault::transient(
                Code::ClusterUnavailable,
                "the cluster did not answer in time",
            )
        };
        tokio::time::timeout(timeout, request)
            .await
            .map_err(unanswered)?
    }

    pub fn record_event(&mut self, what: EventKind, took: Duration, detail: &str) {
        self.journal.record(Event {
            at: self.clock.now(),
            worker: self.worker.name.clone(),
            step: self.journal.position.step.clone().unwrap_or_default(),
            what,
            took_ms: millis(took),
            detail: detail.into(),
        });
    }

    /// Books the server's time to this usage from `since` on.
    pub fn book_as(&mut self, usage: Usage, since: Millis) {
        self.meter = Some(Meter::running(
            &self.machine,
            &self.worker.provider,
            usage,
            since,
        ));
    }

    /// Tells the operator of something that the operation went on without.
    pub fn warn(&mut self, detail: &str) {
        tracing::warn!("{detail}");
        self.record_event(EventKind::Noted, Duration::ZERO, detail);
    }

    /// Keeps a log or the like, for `bigfleet-ovh describe`.
    pub fn keep_evidence(&mut self, title: &str, evidence: String) {
        if !evidence.is_empty() {
            self.journal.notes.evidence.insert(title.into(), evidence);
        }
    }

    /// Makes the state last, before a step does something that cannot be undone.
    pub async fn save(
        &mut self,
        state: &(impl Serialize + Sync),
        server: Option<&TrackedServer>,
    ) -> Outcome {
        let checkpoint = self.checkpoint(state, server);
        // The lease layer ends these tries when the lease runs out.
        let save = || self.store().save(&self.lease, &checkpoint);
        if WHILE_REDIS_IS_AWAY.retry(save, |_| true).await? == Written::StaleLease {
            self.has_lost_lease = true;
            return Err(Fault::transient(
                Code::StoreUnavailable,
                "the lease was lost",
            ));
        }
        Ok(())
    }

    /// As `save`, for a step that has changed nothing but its server.
    pub async fn save_server(&mut self, server: &TrackedServer) -> Outcome {
        self.save(&NoState {}, Some(server)).await
    }

    pub fn checkpoint(
        &mut self,
        state: &impl Serialize,
        server: Option<&TrackedServer>,
    ) -> Checkpoint {
        self.journal.notes.write_state(state);
        if let Some(server) = server {
            self.journal.notes.write_state(&server.state);
        }
        let is_billed = server.is_some_and(|server| !server.state.is_gone);
        self.journal.position.is_server_gone = server.is_some() && !is_billed;
        self.journal.position.usd_per_hour = if is_billed {
            self.machine.spec.usd_per_hour
        } else {
            0.0
        };

        if let Some(TrackedServer { state, .. }) = server
            && state.is_gone
        {
            let gone_at = state.gone_at.or(state.unseen_since);
            self.meter = Some(Meter::stopped(gone_at.unwrap_or(self.clock.now())));
        }

        let mut journal = self.journal.clone();
        let (deadline, extensions) = self.clock.deadline_and_extensions();
        for (why, time) in extensions {
            *journal.notes.extensions.entry(why).or_default() += time;
        }
        Checkpoint {
            journal,
            deadline,
            host: server.map(|server| server.host.clone()),
            meter: self.meter.clone(),
        }
    }
}

/// The state of a workflow that saves nothing of its own.
#[derive(Serialize)]
pub struct NoState {}
