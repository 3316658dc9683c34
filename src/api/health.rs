//! The routes of the metrics port, and its two health checks.

use axum::{Router, extract::State, http::StatusCode, routing::get};

use super::metrics::{Probes, metrics};

pub fn router(probes: Probes) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(probes)
}

async fn readiness(State(probes): State<Probes>) -> (StatusCode, String) {
    match probes.admin.api.why_not_ready() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("not ready: {why}\n"),
        ),
    }
}
