//! What workers and the leader count. No label holds a machine's id.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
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
    /// The API counts its panics here too.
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
        let metrics = Self {
            running: Gauge::default(),
            panics: register(
                registry,
                "panics",
                "Panics that were contained",
                Counter::default(),
            ),
            takeovers: register(
                registry,
                "takeovers",
                "Operations resumed after a lease ran out",
                Counter::default(),
            ),
            operations: register(
                registry,
                "operations",
                "Operations that ended",
                Family::default(),
            ),
            steps: register(
                registry,
                "step_duration_seconds",
                "Steps, with their waits",
                duration_histograms(),
            ),
            retries: register(
                registry,
                "step_retries",
                "Faults after which a step is tried again",
                Family::default(),
            ),
            budget_waits: register(
                registry,
                "rate_budget_wait_seconds",
                "Waits for a turn",
                duration_histograms(),
            ),
            throttles: register(
                registry,
                "rate_limited",
                "429s from the cloud",
                Family::default(),
            ),
            reconciles: register(
                registry,
                "reconcile",
                "Passes of the reconciler",
                Family::default(),
            ),
            price_refreshes: register(
                registry,
                "price_refresh",
                "Fetches of the price catalogue",
                Family::default(),
            ),
            prices_fetched_at: register(
                registry,
                "price_last_success_timestamp_seconds",
                "The latest good fetch",
                Gauge::default(),
            ),
        };
        metrics.create_empty_series();
        metrics
    }

    /// A series that appears with its first error has no rate to alert on.
    fn create_empty_series(&self) {
        for succeeded in [true, false] {
            let outcome = ("outcome", outcome_label(succeeded));
            drop(self.reconciles.get_or_create(&[outcome]));
            drop(self.price_refreshes.get_or_create(&[outcome]));
            for workflow in WorkflowKind::VARIANTS {
                let labels: Labels<2> = [("workflow", workflow.into()), outcome];
                drop(self.operations.get_or_create(&labels));
            }
        }
        for service in Service::VARIANTS
            .iter()
            .filter(|service| **service != Service::OpenId)
        {
            drop(self.throttles.get_or_create(&[("service", service.into())]));
        }
    }

    /// How many operations this worker is running now.
    pub fn running(&self) -> usize {
        self.running.get().try_into().unwrap_or(0)
    }

    pub fn count_as_running(&self) -> RunningGuard {
        self.running.inc();
        RunningGuard(self.running.clone())
    }

    pub fn count_operation(&self, workflow: WorkflowKind, succeeded: bool) {
        self.operations
            .get_or_create(&[
                ("workflow", workflow.into()),
                ("outcome", outcome_label(succeeded)),
            ])
            .inc();
    }

    pub fn observe_step(&self, workflow: WorkflowKind, step: &'static str, took: Duration) {
        self.steps
            .get_or_create(&[("workflow", workflow.into()), ("step", step)])
            .observe(took.as_secs_f64());
    }

    pub fn count_retry(&self, workflow: WorkflowKind, step: &'static str, code: Code) {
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

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// The buckets run from 10 ms to about 30 minutes.
fn duration_histograms<const N: usize>() -> Histograms<N> {
    let constructor: fn() -> Histogram = || Histogram::new(exponential_buckets(0.01, 3.0, 12));
    Family::new_with_constructor(constructor)
}

/// An operation counts as running until this is dropped.
pub struct RunningGuard(Gauge);

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
