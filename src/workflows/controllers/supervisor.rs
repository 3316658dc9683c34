//! Runs every background loop: each pass under a time limit, afresh after a panic, and on record for the operator.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::{
    activities::Outcome,
    domain::{code::Code, controller_health::ControllerEvent, fault::Fault, text},
    store::Store,
    workflows::{error_log::ErrorLog, worker_context::WorkerContext},
};

/// For a pass that reads a whole fleet, at the cloud's rate limit.
pub const LONG_PASS: Duration = Duration::from_mins(10);
pub const SHORT_PASS: Duration = Duration::from_mins(1);
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// Each record is a sync of Redis's, so a quick loop does not write every good pass.
const RECORDS_WITHIN_PATIENCE: u32 = 6;

#[async_trait]
pub trait Controller: Send {
    async fn run_once(&mut self) -> Outcome;

    /// Ends when the next pass is due, which is after `interval` at the latest.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        tokio::time::sleep(interval).await;
    }
}

/// A function is a loop that remembers nothing.
#[async_trait]
impl<F: FnMut() -> PassFuture + Send, PassFuture: Future<Output = Outcome> + Send> Controller
    for F
{
    async fn run_once(&mut self) -> Outcome {
        self().await
    }
}

pub struct Schedule {
    /// For the metrics, as in `reconciler/GRA11`.
    pub name: String,
    /// For people, as in "reconciling GRA11".
    pub doing: String,
    pub interval: Duration,
    pub time_limit: Duration,
}

impl Schedule {
    pub fn new(name: &str, doing: &str, interval: Duration, time_limit: Duration) -> Self {
        Self {
            name: name.into(),
            doing: doing.into(),
            interval,
            time_limit,
        }
    }

    /// How long after a good pass that `took` so long the next one is overdue.
    fn patience(&self, took: Duration) -> Duration {
        LEAST_PATIENCE.max(self.interval * 3) + took * 2
    }
}

#[derive(Clone)]
pub struct Supervisor {
    /// Absent for a loop that is one process's own, and whose failure shows in that process's `/readyz` or Lists.
    pub store: Option<Store>,
    pub panics: Counter,
}

impl Supervisor {
    pub fn of(worker: &WorkerContext) -> Self {
        Self {
            store: Some(worker.store.clone()),
            panics: worker.metrics.panics.clone(),
        }
    }

    /// As `run`, for a controller that is only a function.
    pub fn repeat<'a, PassFuture: Future<Output = Outcome> + Send + 'a>(
        &'a self,
        schedule: Schedule,
        pass: impl Fn() -> PassFuture + Copy + Send + Sync + 'a,
    ) -> BoxFuture<'a, ()> {
        self.run(schedule, move || pass).boxed()
    }

    /// Never ends.
    pub async fn run<L: Controller>(&self, schedule: Schedule, start: impl Fn() -> L) {
        let mut state = start();
        let mut error_log = ErrorLog::of(&schedule.doing);
        let mut patience = schedule.patience(Duration::ZERO);
        self.record(&schedule, patience, &ControllerEvent::Started)
            .await;
        let mut good_pass_recorded: Option<Instant> = None;
        loop {
            let began = Instant::now();
            let pass = tokio::time::timeout(
                schedule.time_limit,
                AssertUnwindSafe(state.run_once()).catch_unwind(),
            );
            let outcome = match pass.await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) => {
                    self.panics.inc();
                    state = start();
                    Err(Fault::transient(Code::Internal, "a pass panicked"))
                }
                Err(_) => Err(Fault::transient(
                    Code::Slow,
                    format!("a pass took over {}", text::span(schedule.time_limit)),
                )),
            };
            error_log.note(&outcome);
            match outcome {
                Ok(())
                    if good_pass_recorded
                        .is_some_and(|at| at.elapsed() < patience / RECORDS_WITHIN_PATIENCE) => {}
                Ok(()) => {
                    patience = schedule.patience(began.elapsed());
                    good_pass_recorded = self
                        .record(&schedule, patience, &ControllerEvent::Succeeded)
                        .await
                        .then(Instant::now);
                }
                Err(fault) => {
                    good_pass_recorded = None;
                    self.record(
                        &schedule,
                        patience,
                        &ControllerEvent::Failed(fault.cause().into()),
                    )
                    .await;
                }
            }
            state.wait_for_next_pass(schedule.interval).await;
        }
    }

    /// False if Redis did not take it, which the heartbeat reports.
    async fn record(
        &self,
        schedule: &Schedule,
        patience: Duration,
        event: &ControllerEvent,
    ) -> bool {
        let Some(store) = &self.store else {
            return true;
        };
        store
            .record_controller(&schedule.name, &schedule.doing, patience, event)
            .await
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use tokio::sync::mpsc;

    use super::*;

    /// Its second pass hangs, and its third panics.
    struct Unruly(u32, mpsc::UnboundedSender<u32>);

    #[async_trait]
    impl Controller for Unruly {
        async fn run_once(&mut self) -> Outcome {
            self.0 += 1;
            self.1.send(self.0).unwrap();
            assert_ne!(self.0, 3, "a bug");
            if self.0 == 2 {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_pass_that_hangs_is_cut_off_and_a_loop_that_panics_starts_afresh() {
        let supervisor = Supervisor {
            store: None,
            panics: Counter::default(),
        };
        let ((sender, mut receiver), tick) = (mpsc::unbounded_channel(), Duration::from_millis(1));
        let running = supervisor.run(Schedule::new("unruly", "testing", tick, tick), || {
            Unruly(0, sender.clone())
        });
        let passes = futures::stream::poll_fn(|context| receiver.poll_recv(context))
            .take(5)
            .collect::<Vec<_>>();
        tokio::select! {
            () = running => unreachable!(),
            passes = tokio::time::timeout(SHORT_PASS, passes) => assert_eq!(passes.unwrap(), [1, 2, 3, 1, 2]),
        }
        assert_eq!(supervisor.panics.get(), 1);
    }
}
