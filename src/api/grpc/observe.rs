//! Logs, counts and traces each call, and contains its panic.

use std::{collections::HashMap, panic::AssertUnwindSafe};

use futures::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tonic::{Code, Status, metadata::MetadataMap};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::domain::ids::MachineId;

const MAX_LOGGED_ID_BYTES: usize = 100;

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Observer {
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    panics: Counter,
    pub in_flight: TaskTracker,
}

/// Reports when it is dropped, so that a call whose caller gave up is counted too.
struct CallReport<'a> {
    observer: &'a Observer,
    method: &'static str,
    span: Span,
    started_at: Instant,
    error: Option<Status>,
}

impl Observer {
    pub fn new(registry: &mut Registry, panics: Counter) -> Self {
        let durations: Family<_, _, fn() -> Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 16)));
        let requests = Family::default();
        registry.register("grpc_requests", "gRPC calls", requests.clone());
        registry.register(
            "grpc_request_duration_seconds",
            "How long gRPC calls took",
            durations.clone(),
        );
        Self {
            requests,
            durations,
            panics,
            in_flight: TaskTracker::new(),
        }
    }

    pub async fn around<T>(
        &self,
        method: &'static str,
        machine: Option<&MachineId>,
        metadata: &MetadataMap,
        handle: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let machine = machine.map(|id| {
            let id = id.as_str();
            &id[..id.floor_char_boundary(MAX_LOGGED_ID_BYTES)]
        });
        let span = tracing::info_span!(
            "rpc",
            otel.name = method,
            machine,
            operation = tracing::field::Empty
        );
        if let Some(parent) = metadata
            .get("traceparent")
            .and_then(|value| value.to_str().ok())
        {
            let carrier = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
            let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
        }
        let _in_flight = self.in_flight.token();
        let error = Some(Status::cancelled("the caller gave up"));
        let mut report = CallReport {
            observer: self,
            method,
            span: span.clone(),
            started_at: Instant::now(),
            error,
        };
        let outcome = AssertUnwindSafe(handle.instrument(span))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| {
                self.panics.inc();
                Err(Status::internal(
                    "the call met a bug in bigfleet-ovh; its log has the place",
                ))
            });
        report.error = outcome.as_ref().err().cloned();
        outcome
    }
}

impl Drop for CallReport<'_> {
    fn drop(&mut self) {
        let method = self.method;
        let took = self.started_at.elapsed();
        let code = go_name(self.error.as_ref().map_or(Code::Ok, Status::code));
        self.observer
            .requests
            .get_or_create(&[("method", method), ("code", code)])
            .inc();
        self.observer
            .durations
            .get_or_create(&[("method", method)])
            .observe(took.as_secs_f64());
        let error = self.error.as_ref().map(Status::message);
        self.span
            .in_scope(|| tracing::info!(method, code, dur_ms = took.as_millis(), error, "rpc"));
    }
}

/// The code's name as Go spells it, because dashboards select on that spelling.
pub fn go_name(code: Code) -> &'static str {
    const NAMES: [&str; 17] = [
        "OK",
        "Canceled",
        "Unknown",
        "InvalidArgument",
        "DeadlineExceeded",
        "NotFound",
        "AlreadyExists",
        "PermissionDenied",
        "ResourceExhausted",
        "FailedPrecondition",
        "Aborted",
        "OutOfRange",
        "Unimplemented",
        "Internal",
        "Unavailable",
        "DataLoss",
        "Unauthenticated",
    ];
    NAMES[code as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_counted_and_becomes_one_failed_call() {
        let observer = Observer::new(&mut Registry::default(), Counter::default());
        let panicking = async { None::<Result<(), Status>>.ok_or(()).expect("a bug") };
        let status = observer
            .around("Get", None, &MetadataMap::new(), panicking)
            .await
            .unwrap_err();
        assert_eq!((status.code(), observer.panics.get()), (Code::Internal, 1));
        assert_eq!(
            observer
                .requests
                .get_or_create(&[("method", "Get"), ("code", "Internal")])
                .get(),
            1
        );
        assert!(
            observer
                .around("Get", None, &MetadataMap::new(), async { Ok(()) })
                .await
                .is_ok()
        );
    }
}
