//! The span of each run, as a child of the shard's call.

use std::collections::HashMap;

use apalis::prelude::Task;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::workflows::engine::backend::ClaimedTask;

pub fn operation_span(task: &Task<ClaimedTask>) -> Span {
    let claim = &task.args.claim;
    let operation = claim.operation.as_ref().ok();
    let span = tracing::info_span!(
        "operation",
        machine = %claim.lease.machine,
        operation = %claim.lease.operation,
        workflow = operation.map(|operation| <&str>::from(operation.workflow)),
    );
    if let Some(trace) = operation.and_then(|operation| operation.input.trace.clone()) {
        let headers = HashMap::from([("traceparent".to_owned(), trace)]);
        // It fails only where no traces are exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
    span
}
