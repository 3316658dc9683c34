//! Carries one claimed operation as far as it will go, under its lease and its deadline.

use std::{
    future::poll_fn, panic::AssertUnwindSafe, pin::pin, sync::Arc, task::Poll, time::Duration,
};

use futures::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    context::{CLOCK, Clock, Run},
    retry,
    workflow::{End, Halt, Plan, Step, Until, Wait},
};
use crate::{
    domain::{
        Millis,
        code::Code,
        fault::{Fault, MachineError},
        lifecycle::State,
        millis,
        operation::{EventKind, Position, Reason},
        text,
    },
    store::operations::{Lease, Written, claim::Claim, finish::Ending, save::Requeue},
    workflows::{WorkerContext, configure, plan_of},
};

/// From this many in a row, an operation waits a little, so that those which merely shared a worker with the one that
/// kills it are told apart.
const TAKEOVERS_THAT_WORRY: u32 = 3;
const MOST_TAKEOVERS: u32 = 5;
const SET_ASIDE_POLLS: u32 = 900;
const STORE_RETRY: Duration = Duration::from_millis(100);

pub struct Task {
    pub claim: Claim,
    /// The lease is counted from here, which is no later than where Redis counts it from.
    pub asked_at: Instant,
}

/// How a worker leaves an operation.
enum Parting {
    Pause {
        time: Duration,
        watches: bool,
    },
    Rest(State),
    /// A Configure that never began. The shard accepts this step, and sends a fresh blob.
    BackToIdle,
    Retire,
    Fail(Fault),
    LeaseLost,
}

pub async fn carry(
    worker_context: Arc<WorkerContext>,
    Task { claim, asked_at }: Task,
    stop: CancellationToken,
) {
    let Claim {
        lease,
        claimed_at,
        deadline,
        taken_from,
        operation: work,
    } = claim;
    let machine = lease.machine.clone();
    let clock = Clock::new(claimed_at, deadline);
    let span = tracing::info_span!("operation", %machine, operation = %lease.operation, workflow = tracing::field::Empty);
    let work = work.map_err(|error| error.to_string()).and_then(|work| {
        let step = work.journal.position.step.as_deref();
        let at = plan_of(work.workflow)
            .steps
            .iter()
            .position(|known| step.is_none_or(|step| step == known.name));
        Ok((
            at.ok_or("it is at a step that this version does not know")?,
            work,
        ))
    });
    let (at, work) = match work {
        Ok(readable) => readable,
        Err(why) => {
            return hand_back(&worker_context, &lease, &clock, &why)
                .instrument(span)
                .await;
        }
    };
    span.record("workflow", work.workflow.to_string());
    if let Some(trace) = &work.input.trace {
        let carrier = std::collections::HashMap::from([("traceparent".to_owned(), trace.clone())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }

    let mut run = Run::new(worker_context.clone(), lease.clone(), clock, work);
    let whole = async {
        let plan = plan_of(run.workflow);
        if run.journal.position.step.is_none() {
            enter(&mut run, &plan.steps[at]);
        } else if run.journal.position.overdue_at.is_none() {
            // The Create of a server that was found in BUILD begins at a step that no worker entered.
            run.journal.position.overdue_at =
                overdue_at(&run, &plan.steps[at], run.journal.position.since);
        }
        let clock = run.clock.clone();
        let working = Box::pin(CLOCK.scope(clock, async {
            if let Some(worker) = taken_from
                && let Some(parting) = take_over(&mut run, &worker).await
            {
                return parting;
            }
            drive(&mut run, plan, at, &stop).await
        }));
        let parting = under_lease(&worker_context, &lease, asked_at, working)
            .await
            .unwrap_or(Parting::LeaseLost);
        part(&mut run, parting).await;
    };
    whole.instrument(span).await;
}

/// Counts the takeover before the step runs, since the step may be what ends its workers. `None` to go on with it.
async fn take_over(run: &mut Run, worker: &str) -> Option<Parting> {
    tracing::info!(from = worker, "took over an operation whose lease ran out");
    run.worker_context.metrics.takeovers.inc();
    run.record(
        EventKind::TookOver,
        Duration::ZERO,
        &format!("from {worker}"),
    );
    let takeovers = run.journal.position.takeovers + 1;
    let parting = if takeovers >= MOST_TAKEOVERS {
        let reason = format!(
            "{takeovers} workers in a row stopped while they ran this step, so it is set aside"
        );
        let wait = Wait::on(reason)
            .blocked(Code::KillsWorkers)
            .until(Until::After(run.polls(SET_ASIDE_POLLS)));
        Some(begin_wait(run, wait, Duration::ZERO))
    } else if takeovers >= TAKEOVERS_THAT_WORRY {
        Some(Parting::Pause {
            time: run
                .worker_context
                .timing
                .lease
                .mul_f64(rand::random_range(0.0..2.0)),
            watches: false,
        })
    } else {
        None
    };
    run.journal.position.takeovers = takeovers;
    if parting.is_none() && run.save().await.is_err() {
        return Some(Parting::LeaseLost);
    }
    parting
}

/// Leaves an operation for a process that can read it. The pause counts
/// against its deadline, so that it fails with a reason if there is none.
async fn hand_back(worker_context: &WorkerContext, lease: &Lease, clock: &Clock, why: &str) {
    let written = if clock.remaining() == Some(Duration::ZERO) {
        let fault = Fault::rejected(
            Code::Unreadable,
            format!("timed out, since no worker could run it: {why}"),
        );
        tracing::warn!(error = %fault, "operation failed");
        worker_context
            .store
            .finish(
                lease,
                None,
                Ending::Failed(MachineError {
                    code: fault.code,
                    last_error: &fault.to_string(),
                }),
            )
            .await
    } else {
        tracing::warn!(
            why,
            "handing back an operation that this process cannot run"
        );
        let pause = (worker_context.timing.poll * if clock.deadline().is_some() { 2 } else { 60 })
            .mul_f64(rand::random_range(0.5..1.5));
        worker_context
            .store
            .requeue(
                lease,
                None,
                Requeue {
                    pause,
                    watched_region: None,
                    unreadable: Some(why),
                },
            )
            .await
    };
    // The lease runs out by itself.
    drop(written);
}

/// `None` if the lease is lost, or can no longer be known to hold.
async fn under_lease<T>(
    worker_context: &WorkerContext,
    lease: &Lease,
    asked_at: Instant,
    work: impl Future<Output = T>,
) -> Option<T> {
    let lease_time = worker_context.timing.lease;
    let expiry = watch::Sender::new(asked_at + lease_time);
    let renewing = async {
        loop {
            let renew_at = *expiry.borrow() - lease_time * 2 / 3;
            tokio::time::sleep_until(renew_at).await;
            let (asked_at, expires_at) = (Instant::now(), *expiry.borrow());
            match tokio::time::timeout_at(expires_at, worker_context.store.renew(lease, lease_time))
                .await
            {
                Ok(Ok(Written::Yes)) => drop(expiry.send_replace(asked_at + lease_time)),
                Ok(Err(_)) => tokio::time::sleep(STORE_RETRY).await,
                Ok(Ok(Written::StaleLease)) | Err(_) => return,
            }
        }
    };
    let (mut renewing, mut work) = (pin!(renewing), pin!(work));
    // The clock is read before every poll, so that a process that was paused does nothing more when it wakes.
    poll_fn(|context| {
        if Instant::now() >= *expiry.borrow() || renewing.as_mut().poll(context).is_ready() {
            return Poll::Ready(None);
        }
        work.as_mut().poll(context).map(Some)
    })
    .await
}

async fn drive(run: &mut Run, plan: &Plan, first: usize, stop: &CancellationToken) -> Parting {
    let clock = run.clock.clone();
    for (at, step) in plan.steps.iter().enumerate().skip(first) {
        let began = Instant::now();
        let stepping = async {
            if at > first {
                enter(run, step);
                run.save().await?;
            }
            (step.run)(run).await
        };
        let stepping =
            AssertUnwindSafe(stepping.instrument(tracing::info_span!("step", step = step.name)))
                .catch_unwind();
        let stepped = tokio::select! {
            biased;
            () = clock.run_out() => None,
            stepped = stepping => Some(stepped),
            () = stop.cancelled() => return Parting::Pause { time: Duration::ZERO, watches: false },
        };
        match stepped {
            Some(Ok(Ok(()))) => finish_step(run, step),
            Some(Ok(Err(Halt::Wait(wait)))) => return begin_wait(run, wait, began.elapsed()),
            Some(Ok(Err(Halt::Fault(fault)))) => {
                return meet_fault(run, plan, step, fault, began.elapsed());
            }
            Some(Ok(Err(Halt::LeaseLost))) => return Parting::LeaseLost,
            Some(Err(_)) => {
                run.worker_context.metrics.panics.inc();
                let fault = Fault::transient(Code::Internal, "the step panicked");
                return meet_fault(run, plan, step, fault, began.elapsed());
            }
            None if configure::is_held_back(run) => {
                run.note("its turn did not come, so it is IDLE again with its server untouched");
                return Parting::BackToIdle;
            }
            None => return Parting::Fail(timed_out(run, step)),
        }
    }
    match (plan.end, &run.input.failure_reason) {
        (End::At(state), _) => Parting::Rest(state),
        (End::Retired, _) => Parting::Retire,
        (
            End::Charged,
            Some(Reason {
                code: Some(code),
                text,
            }),
        ) => Parting::Fail(Fault::rejected(*code, text)),
        (End::Charged, _) => Parting::Fail(Fault::rejected(
            Code::Unreadable,
            "it was condemned for no stored reason",
        )),
    }
}

fn enter(run: &mut Run, step: &Step) {
    let now = run.clock.now();
    run.journal.position = Position {
        step: Some(step.name.into()),
        since: now,
        overdue_at: overdue_at(run, step, now),
        ..Position::default()
    };
}

fn overdue_at(run: &Run, step: &Step, entered_at: Millis) -> Option<Millis> {
    let grace = Duration::from_secs(run.input.grace_seconds.unsigned_abs().min(86_400));
    step.overdue_after
        .map(|polls| entered_at + millis(run.polls(polls) + grace))
}

fn finish_step(run: &mut Run, step: &Step) {
    let took = run.time_at_step();
    run.worker_context
        .metrics
        .step_took(run.workflow, step.name, took);
    run.record(EventKind::Done, took, "");
    tracing::debug!(step = step.name, "step done");
}

fn begin_wait(
    run: &mut Run,
    Wait {
        reason,
        until,
        is_blocked,
    }: Wait,
    took: Duration,
) -> Parting {
    if run.journal.position.waiting.as_ref() != Some(&reason) {
        run.record(EventKind::Waiting, took, &reason.text);
        if is_blocked && !run.journal.position.is_blocked {
            tracing::warn!(
                code = reason.code.map(<&str>::from),
                reason = reason.text,
                "needs attention"
            );
        }
    }
    let (position, code) = (&mut run.journal.position, reason.code);
    (position.attempts, position.waiting, position.is_blocked) = (0, Some(reason), is_blocked);
    position.takeovers = 0;
    let (time, watches) = match until {
        Until::NextPoll => (
            retry::next_poll(&run.worker_context.timing, run.time_at_step()),
            false,
        ),
        Until::After(time) => (time, false),
        // Lists may never show the server, so it is read directly before the deadline comes.
        Until::News(time) => (
            run.clock
                .remaining()
                .map_or(time, |left| time.min(left / 2).max(run.polls(1))),
            true,
        ),
    };
    Parting::Pause {
        time: time.max(retry::least_pause(&run.worker_context.timing, code)),
        watches,
    }
}

fn meet_fault(run: &mut Run, plan: &Plan, step: &Step, fault: Fault, took: Duration) -> Parting {
    if fault.is_final() && plan.end != End::Retired {
        return Parting::Fail(fault);
    }
    let position = &mut run.journal.position;
    let is_news = position
        .waiting
        .as_ref()
        .is_none_or(|waiting| position.attempts == 0 || waiting.code != Some(fault.code));
    position.attempts += 1;
    position.takeovers = 0;
    position.waiting = Some(Reason {
        code: Some(fault.code),
        text: fault.cause().into(),
    });
    position.is_blocked = fault.is_final();
    let attempts = position.attempts;
    if is_news || attempts.is_power_of_two() {
        tracing::warn!(step = step.name, attempts, code = %fault.code, error = fault.cause(), "step will be tried \
         again");
    }
    run.record(EventKind::Retrying, took, fault.cause());
    run.worker_context
        .metrics
        .retried(run.workflow, step.name, fault.code);
    let timing = &run.worker_context.timing;
    let time = retry::after_fault(timing, fault.class, attempts)
        .max(retry::least_pause(timing, Some(fault.code)));
    Parting::Pause {
        time,
        watches: false,
    }
}

fn timed_out(run: &Run, step: &Step) -> Fault {
    let timeout = text::span(Duration::from_millis(run.input.timeout_ms));
    let what = format!(
        "{} timed out after {timeout}, at step {}",
        run.workflow, step.name
    );
    match &run.journal.position.waiting {
        Some(Reason { code, text }) => {
            Fault::rejected(code.unwrap_or(Code::TimedOut), format!("{what}: {text}"))
        }
        None => Fault::rejected(Code::TimedOut, what),
    }
}

/// Commits the parting. If Redis stays away, the lease runs out and the step runs again.
async fn part(run: &mut Run, parting: Parting) {
    let mut last_error = String::new();
    if let Parting::Fail(fault) = &parting {
        last_error = fault.to_string();
        run.record(EventKind::Failed, run.time_at_step(), fault.cause());
    }
    let (store, give_up_at) = (
        &run.worker_context.store,
        Instant::now() + run.worker_context.timing.lease,
    );
    let written = loop {
        let (lease, progress) = (&run.lease, run.progress());
        let written = match &parting {
            Parting::Pause { time, watches } => {
                let time = run
                    .clock
                    .remaining()
                    .map_or(*time, |remaining| remaining.min(*time));
                store
                    .requeue(
                        lease,
                        Some(&progress),
                        Requeue {
                            pause: time,
                            watched_region: watches.then(|| run.region()),
                            unreadable: None,
                        },
                    )
                    .await
            }
            Parting::Rest(state) => {
                store
                    .finish(lease, Some(&progress), Ending::At(*state))
                    .await
            }
            Parting::BackToIdle => {
                store
                    .finish(lease, Some(&progress), Ending::At(State::Idle))
                    .await
            }
            Parting::Retire => store.finish(lease, Some(&progress), Ending::Retired).await,
            Parting::Fail(fault) => {
                store
                    .finish(
                        lease,
                        Some(&progress),
                        Ending::Failed(MachineError {
                            code: fault.code,
                            last_error: &last_error,
                        }),
                    )
                    .await
            }
            Parting::LeaseLost => Ok(Written::StaleLease),
        };
        match written {
            Ok(written) => break written,
            Err(_) if Instant::now() >= give_up_at => break Written::StaleLease,
            Err(_) => tokio::time::sleep(STORE_RETRY).await,
        }
    };
    match (written, &parting) {
        (Written::StaleLease, _) | (_, Parting::LeaseLost) => {
            return tracing::info!("lost the lease, and stopped");
        }
        (_, Parting::Pause { .. } | Parting::BackToIdle) => return,
        (_, Parting::Rest(state)) => tracing::info!(%state, "operation finished"),
        (_, Parting::Retire) => tracing::info!("machine retired; its slot returns under a new id"),
        (_, Parting::Fail(fault)) => {
            tracing::warn!(code = %fault.code, error = last_error, "operation failed")
        }
    }
    run.worker_context
        .metrics
        .ended(run.workflow, !matches!(parting, Parting::Fail(_)));
}
