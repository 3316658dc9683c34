//! Runs every controller. The supervisor gives each pass a time limit, restarts a controller after
//! a panic, and records the controller's health for the operator.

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
pub const LONG_PASS_TIMEOUT: Duration = Duration::from_mins(10);
pub const SHORT_PASS_TIMEOUT: Duration = Duration::from_mins(1);
const MIN_OVERDUE_AFTER: Duration = Duration::from_secs(30);
/// A controller is overdue when it has had no successful pass for this many intervals.
const INTERVALS_UNTIL_OVERDUE: u32 = 3;
/// Each record makes Redis sync its file, so a quick controller records only this many successes
/// in the time that it takes to become overdue.
const MAX_RECORDS_UNTIL_OVERDUE: u32 = 6;

#[async_trait]
pub trait Controller: Send {
    async fn run_once(&mut self) -> Outcome;

    /// Ends when the next pass is due, which is after `interval` at the latest.
    async fn wait_for_next_pass(&mut self, interval: Duration) {
        tokio::time::sleep(interval).await;
    }
}

/// A function is a controller that keeps no state.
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

    /// How long after a successful pass the controller is overdue. The next pass may take twice as
    /// long as the last pass did.
    fn overdue_after(&self, last_pass: Duration) -> Duration {
        MIN_OVERDUE_AFTER.max(self.interval * INTERVALS_UNTIL_OVERDUE) + last_pass * 2
    }
}

#[derive(Clone)]
pub struct Supervisor {
    /// `None` for a controller that belongs to one process. Its failure shows in that process's
    /// `/readyz` or Lists.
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
    pub async fn run<C: Controller>(&self, schedule: Schedule, start: impl Fn() -> C) {
        let mut controller = start();
        let mut error_log = ErrorLog::new(&schedule.doing);
        let mut overdue_after = schedule.overdue_after(Duration::ZERO);
        self.record(&schedule, overdue_after, &ControllerEvent::Started)
            .await;
        let mut success_recorded_at: Option<Instant> = None;
        loop {
            let began = Instant::now();
            let pass = AssertUnwindSafe(controller.run_once()).catch_unwind();
            let pass = tokio::time::timeout(schedule.time_limit, pass);
            let outcome = match pass.await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_panic)) => {
                    self.panics.inc();
                    controller = start();
                    Err(Fault::transient(Code::Internal, "a pass panicked"))
                }
                Err(_timeout) => Err(Fault::transient(
                    Code::Slow,
                    format!(
                        "a pass took over {}",
                        text::format_duration(schedule.time_limit)
                    ),
                )),
            };
            error_log.log_if_changed(&outcome);
            let record_interval = overdue_after / MAX_RECORDS_UNTIL_OVERDUE;
            let has_recent_record =
                success_recorded_at.is_some_and(|time| time.elapsed() < record_interval);
            match outcome {
                Ok(()) if has_recent_record => {}
                Ok(()) => {
                    overdue_after = schedule.overdue_after(began.elapsed());
                    let event = ControllerEvent::Succeeded;
                    let is_recorded = self.record(&schedule, overdue_after, &event).await;
                    success_recorded_at = is_recorded.then(Instant::now);
                }
                Err(fault) => {
                    success_recorded_at = None;
                    let event = ControllerEvent::Failed(fault.cause().into());
                    self.record(&schedule, overdue_after, &event).await;
                }
            }
            controller.wait_for_next_pass(schedule.interval).await;
        }
    }

    /// Returns false if the write to Redis failed. The heartbeat reports such a failure.
    async fn record(
        &self,
        schedule: &Schedule,
        overdue_after: Duration,
        event: &ControllerEvent,
    ) -> bool {
        let Some(store) = &self.store else {
            return true;
        };
        store
            .record_controller(&schedule.name, &schedule.doing, overdue_after, event)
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
    struct Faulty {
        passes: u32,
        sender: mpsc::UnboundedSender<u32>,
    }

    #[async_trait]
    impl Controller for Faulty {
        async fn run_once(&mut self) -> Outcome {
            self.passes += 1;
            self.sender.send(self.passes).unwrap();
            assert_ne!(self.passes, 3, "a bug");
            if self.passes == 2 {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_pass_that_hangs_is_cut_off_and_a_controller_that_panics_is_restarted() {
        let supervisor = Supervisor {
            store: None,
            panics: Counter::default(),
        };
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let tick = Duration::from_millis(1);
        let schedule = Schedule::new("faulty", "testing", tick, tick);
        let running = supervisor.run(schedule, || Faulty {
            passes: 0,
            sender: sender.clone(),
        });
        let passes = futures::stream::poll_fn(|context| receiver.poll_recv(context))
            .take(5)
            .collect::<Vec<_>>();
        tokio::select! {
            () = running => unreachable!(),
            passes = tokio::time::timeout(SHORT_PASS_TIMEOUT, passes) => {
                assert_eq!(passes.unwrap(), [1, 2, 3, 1, 2]);
            }
        }
        assert_eq!(supervisor.panics.get(), 1);
    }
}
