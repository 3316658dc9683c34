//! Runs one claimed operation's steps, until it ends, waits or meets a fault.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    clock::{CLOCK, Clock},
    commit::StoppedRun,
    context::Context,
    next::{Next, Until, Wait},
    pauses,
    workflow::{RunEnd, Step, Workflow},
};
use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        millis,
        operation::{EventKind, Position, Reason},
        text,
        timing::ScaledDuration,
    },
    store::operations::{Lease, claim::ClaimedOperation},
    workflows::worker_context::WorkerContext,
};

/// From this many takeovers in a row, an operation waits a random time. That tells the operation
/// which kills workers apart from those which merely shared a worker with it.
const TAKEOVERS_BEFORE_PAUSE: u32 = 3;
const MAX_TAKEOVERS: u32 = 5;
const SET_ASIDE_FOR: ScaledDuration = ScaledDuration::from_mins(15);
/// A Drain's steps are overdue only after its grace period, of which this much counts.
const LONGEST_COUNTED_GRACE: Duration = Duration::from_hours(24);

/// A claimed operation that this process could read.
pub struct Run {
    pub worker: Arc<WorkerContext>,
    pub lease: Lease,
    pub clock: Clock,
    pub operation: ClaimedOperation,
    pub taken_from: Option<String>,
    /// Cancelled when the process is stopping.
    pub stop: CancellationToken,
}

/// Runs the operations of one workflow.
#[derive(Clone, Copy)]
pub struct Runner {
    pub step_names: fn() -> Vec<&'static str>,
    /// Fails if this version cannot make sense of the operation.
    pub run: fn(Run) -> BoxFuture<'static, Outcome<StoppedRun>>,
}

impl Runner {
    pub fn of<W: Workflow>() -> Self {
        Self {
            step_names: || W::STEPS.iter().map(|step| step.name).collect(),
            run: |run| Box::pin(CLOCK.scope(run.clock.clone(), run_workflow::<W>(run))),
        }
    }
}

/// How one try of a step came out.
enum Attempt {
    Done,
    Waiting(Wait),
    Faulted(Fault),
    DeadlinePassed,
    ProcessStopping,
}

struct Running<W> {
    workflow: W,
    context: Context,
    grace: Duration,
    stop: CancellationToken,
}

async fn run_workflow<W: Workflow>(run: Run) -> Outcome<StoppedRun> {
    let first = first_step::<W>(&run.operation.journal.position)?;
    let grace = Duration::from_secs(run.operation.input.grace_seconds.unsigned_abs());
    let mut running = Running {
        workflow: W::load(&run.operation)?,
        context: Context::new(run.worker, run.lease, run.clock, run.operation),
        grace: grace.min(LONGEST_COUNTED_GRACE),
        stop: run.stop,
    };
    running.resume_at(&W::STEPS[first]);
    let early_end = match run.taken_from {
        Some(worker) => running.count_takeover(&worker).await,
        None => None,
    };
    let end = match early_end {
        Some(end) => end,
        None => running.run_steps(first).await,
    };
    Ok(running.stop_with(end))
}

fn first_step<W: Workflow>(position: &Position) -> Outcome<usize> {
    let Some(name) = &position.step else {
        return Ok(0);
    };
    let unknown = || {
        Fault::rejected(
            Code::Unreadable,
            "it is at a step that this version does not know",
        )
    };
    W::STEPS
        .iter()
        .position(|step| step.name == name)
        .ok_or_else(unknown)
}

impl<W: Workflow> Running<W> {
    fn resume_at(&mut self, step: &Step<W>) {
        let position = &self.context.journal.position;
        if position.step.is_none() {
            self.enter(step);
        } else if position.overdue_at.is_none() {
            // The Create of a server that was found in BUILD begins at a step that nobody entered.
            self.context.journal.position.overdue_at = self.overdue_at(step, position.since);
        }
    }

    /// It saves the count before the step runs, since the step may be what kills its workers.
    /// `None` to go on with the step.
    async fn count_takeover(&mut self, from: &str) -> Option<RunEnd> {
        tracing::info!(from, "took over an operation whose lease ran out");
        self.context.worker.metrics.takeovers.inc();
        self.context
            .record_event(EventKind::TookOver, Duration::ZERO, &format!("from {from}"));

        let takeovers = self.context.journal.position.takeovers + 1;
        let end = if takeovers >= MAX_TAKEOVERS {
            let reason = format!(
                "{takeovers} workers in a row stopped while they ran this step, so it is set aside"
            );
            let wait = Wait::because(reason)
                .blocked(Code::KillsWorkers)
                .until(Until::After(self.context.scale(SET_ASIDE_FOR)));
            Some(self.begin_wait(wait, Duration::ZERO))
        } else if takeovers >= TAKEOVERS_BEFORE_PAUSE {
            let leases = rand::random_range(0.0..2.0);
            Some(RunEnd::requeue_after(
                self.context.timing().lease.mul_f64(leases),
            ))
        } else {
            None
        };
        self.context.journal.position.takeovers = takeovers;
        if end.is_none() && self.save().await.is_err() {
            return Some(RunEnd::requeue_after(Duration::ZERO));
        }
        end
    }

    async fn run_steps(&mut self, first: usize) -> RunEnd {
        for (index, step) in W::STEPS.iter().enumerate().skip(first) {
            let began = Instant::now();
            let attempt = self.attempt(step, index > first).await;
            if self.context.has_lost_lease {
                // The commit is refused too, and says so.
                return RunEnd::requeue_after(Duration::ZERO);
            }
            match attempt {
                Attempt::Done => self.finish_step(step),
                Attempt::Waiting(wait) => return self.begin_wait(wait, began.elapsed()),
                Attempt::Faulted(fault) => return self.retry_or_fail(step, fault, began.elapsed()),
                Attempt::DeadlinePassed => return self.time_out(step),
                Attempt::ProcessStopping => return RunEnd::requeue_after(Duration::ZERO),
            }
        }
        self.workflow.end()
    }

    async fn attempt(&mut self, step: &Step<W>, must_enter: bool) -> Attempt {
        let clock = self.context.clock.clone();
        let stop = self.stop.clone();
        let panics = self.context.worker.metrics.panics.clone();
        let enter_and_run = async {
            if must_enter {
                self.enter(step);
                self.save().await?;
            }
            (step.run)(&mut self.workflow, &mut self.context).await
        };
        let traced = enter_and_run.instrument(tracing::info_span!("step", step = step.name));
        let contained = AssertUnwindSafe(traced).catch_unwind().map(|caught| {
            caught.unwrap_or_else(|_| {
                panics.inc();
                Err(Fault::transient(Code::Internal, "the step panicked"))
            })
        });
        tokio::select! {
            biased;
            () = clock.deadline_passed() => Attempt::DeadlinePassed,
            outcome = contained => match outcome {
                Ok(Next::Done(())) => Attempt::Done,
                Ok(Next::Wait(wait)) => Attempt::Waiting(wait),
                Err(fault) => Attempt::Faulted(fault),
            },
            () = stop.cancelled() => Attempt::ProcessStopping,
        }
    }

    async fn save(&mut self) -> Outcome {
        self.context
            .save(self.workflow.state(), self.workflow.server())
            .await
    }

    fn enter(&mut self, step: &Step<W>) {
        let now = self.context.clock.now();
        self.context.journal.position = Position {
            step: Some(step.name.into()),
            since: now,
            overdue_at: self.overdue_at(step, now),
            ..Position::default()
        };
    }

    fn overdue_at(&self, step: &Step<W>, entered_at: Millis) -> Option<Millis> {
        Some(entered_at + millis(self.context.scale(step.overdue_after?) + self.grace))
    }

    fn finish_step(&mut self, step: &Step<W>) {
        let context = &mut self.context;
        let took = context.time_at_step();
        context
            .worker
            .metrics
            .observe_step(context.workflow, step.name, took);
        context.record_event(EventKind::Done, took, "");
        tracing::debug!(step = step.name, "step done");
    }

    fn begin_wait(&mut self, wait: Wait, took: Duration) -> RunEnd {
        let context = &mut self.context;
        if context.journal.position.waiting.as_ref() != Some(&wait.reason) {
            context.record_event(EventKind::Waiting, took, &wait.reason.text);
            if wait.is_blocked && !context.journal.position.is_blocked {
                let code = wait.reason.code.map(<&str>::from);
                tracing::warn!(code, reason = wait.reason.text, "needs attention");
            }
        }
        let end = RunEnd::Requeue {
            pause: pauses::after_wait(context, &wait),
            wakes_on_server_change: matches!(wait.until, Until::ServerChanged(_)),
        };
        let position = &mut context.journal.position;
        position.attempts = 0;
        position.takeovers = 0;
        position.is_blocked = wait.is_blocked;
        position.waiting = Some(wait.reason);
        end
    }

    fn retry_or_fail(&mut self, step: &Step<W>, fault: Fault, took: Duration) -> RunEnd {
        if fault.is_final() && !W::RETRIES_EVERY_FAULT {
            return RunEnd::Failed(fault);
        }
        let context = &mut self.context;
        let position = &mut context.journal.position;
        let is_new_fault = position.attempts == 0 || !position.is_waiting_for(fault.code);
        position.attempts += 1;
        position.takeovers = 0;
        position.is_blocked = fault.is_final();
        position.waiting = Some(Reason {
            code: Some(fault.code),
            text: fault.cause().into(),
        });

        let attempts = position.attempts;
        if is_new_fault || attempts.is_power_of_two() {
            tracing::warn!(
                step = step.name,
                attempts,
                code = %fault.code,
                error = fault.cause(),
                "step will be tried again"
            );
        }
        context.record_event(EventKind::Retrying, took, fault.cause());
        context
            .worker
            .metrics
            .count_retry(context.workflow, step.name, fault.code);
        RunEnd::requeue_after(pauses::after_fault(context.timing(), &fault, attempts))
    }

    fn time_out(&mut self, step: &Step<W>) -> RunEnd {
        if let Some(end) = W::end_at_deadline(&mut self.context) {
            return end;
        }
        let timeout = text::format_duration(self.context.timeout);
        let what = format!(
            "{} timed out after {timeout}, at step {}",
            self.context.workflow, step.name
        );
        RunEnd::Failed(match &self.context.journal.position.waiting {
            Some(Reason { code, text }) => {
                Fault::rejected(code.unwrap_or(Code::TimedOut), format!("{what}: {text}"))
            }
            None => Fault::rejected(Code::TimedOut, what),
        })
    }

    fn stop_with(self, mut end: RunEnd) -> StoppedRun {
        let Self {
            workflow,
            mut context,
            ..
        } = self;
        match &mut end {
            RunEnd::Failed(fault) => {
                context.record_event(EventKind::Failed, context.time_at_step(), fault.cause())
            }
            // The operation must run again at its deadline, to fail.
            RunEnd::Requeue { pause, .. } => {
                *pause = context.clock.at_most_share_of_remaining(*pause, 1)
            }
            RunEnd::Completed(_) | RunEnd::NeverBegan(_) | RunEnd::Retired => {}
        }
        StoppedRun {
            checkpoint: context.checkpoint(workflow.state(), workflow.server()),
            workflow: context.workflow,
            region: context.region().clone(),
            lease: context.lease,
            end,
        }
    }
}
