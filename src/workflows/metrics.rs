//! What workers and the leader count. No label holds a machine's id.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::VariantArray;

use crate::{
    activities::{observed::outcome_label, openstack::Service},
    domain::{code::Code, lifecycle::WorkflowKind},
};

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

#[derive(Clone)]
pub struct Metrics {
    /// The front end counts its own here too.
    pub panics: Counter,
    pub takeovers: Counter,
    operations: Family<Labels<2>, Counter>,
    steps: Histograms<2>,
    retries: Family<Labels<3>, Counter>,
    budget_waits: Histograms<1>,
    throttles: Family<Labels<1>, Counter>,
    reconciles: Family<Labels<1>, Counter>,
    price_refreshes: Family<Labels<1>, Counter>,
    prices_fetched_at: Gauge,
    /// For the backend and the heartbeat. It is not exported.
    running: Gauge,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            to: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            to.register(name, help, metric.clone());
            metric
        }
        let seconds: fn() -> Histogram = || Histogram::new(exponential_buckets(0.01, 3.0, 12));
        let to = registry;
        let metrics = Self {
            running: Gauge::default(),
            panics: add(
                to,
                "panics",
                "Panics that were contained",
                Counter::default(),
            ),
            takeovers: add(
                to,
                "takeovers",
                "Operations resumed after a lease ran out",
                Counter::default(),
            ),
            operations: add(to, "operations", "Operations that ended", Family::default()),
            steps: add(
                to,
                "step_duration_seconds",
                "Steps, with their waits",
                Family::new_with_constructor(seconds),
            ),
            retries: add(
                to,
                "step_retries",
                "Faults after which a step is tried again",
                Family::default(),
            ),
            budget_waits: add(
                to,
                "rate_budget_wait_seconds",
                "Waits for a turn",
                Family::new_with_constructor(seconds),
            ),
            throttles: add(to, "rate_limited", "429s from the cloud", Family::default()),
            reconciles: add(
                to,
                "reconcile",
                "Passes of the reconciler",
                Family::default(),
            ),
            price_refreshes: add(
                to,
                "price_refresh",
                "Fetches of the price catalogue",
                Family::default(),
            ),
            prices_fetched_at: add(
                to,
                "price_last_success_timestamp_seconds",
                "The latest good fetch",
                Gauge::default(),
            ),
        };
        // A series that appears with its first error has no rate to alert on.
        for outcome in [true, false].map(|succeeded| [("outcome", outcome_label(succeeded))]) {
            drop((
                metrics.reconciles.get_or_create(&outcome),
                metrics.price_refreshes.get_or_create(&outcome),
            ));
            for workflow in WorkflowKind::VARIANTS {
                drop(
                    metrics
                        .operations
                        .get_or_create(&[("workflow", workflow.into()), outcome[0]]),
                );
            }
        }
        for service in Service::VARIANTS {
            drop(
                metrics
                    .throttles
                    .get_or_create(&[("service", service.into())]),
            );
        }
        metrics
    }

    /// How many operations this worker is running now.
    pub fn running(&self) -> usize {
        self.running.get().try_into().unwrap_or(0)
    }

    pub fn count_as_running(&self) -> RunningGuard {
        self.running.inc();
        RunningGuard(self.running.clone())
    }

    pub fn ended(&self, workflow: WorkflowKind, succeeded: bool) {
        self.operations
            .get_or_create(&[
                ("workflow", workflow.into()),
                ("outcome", outcome_label(succeeded)),
            ])
            .inc();
    }

    pub fn step_took(&self, workflow: WorkflowKind, step: &'static str, took: Duration) {
        self.steps
            .get_or_create(&[("workflow", workflow.into()), ("step", step)])
            .observe(took.as_secs_f64());
    }

    pub fn retried(&self, workflow: WorkflowKind, step: &'static str, code: Code) {
        self.retries
            .get_or_create(&[
                ("workflow", workflow.into()),
                ("step", step),
                ("code", code.into()),
            ])
            .inc();
    }

    pub fn queued(&self, service: &'static str, wait: Duration) {
        self.budget_waits
            .get_or_create(&[("service", service)])
            .observe(wait.as_secs_f64());
    }

    pub fn throttled(&self, service: &'static str) {
        self.throttles.get_or_create(&[("service", service)]).inc();
    }

    pub fn reconciled(&self, succeeded: bool) {
        self.reconciles
            .get_or_create(&[("outcome", outcome_label(succeeded))])
            .inc();
    }

    pub fn refreshed_prices(&self, succeeded: bool) {
        self.price_refreshes
            .get_or_create(&[("outcome", outcome_label(succeeded))])
            .inc();
        if succeeded {
            self.prices_fetched_at
                .set(jiff::Timestamp::now().as_second());
        }
    }
}

/// An operation counts as running until this is dropped.
pub struct RunningGuard(Gauge);

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
