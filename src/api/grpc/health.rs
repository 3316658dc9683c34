//! Keeps the gRPC health service in step with the process's readiness.

use tonic_health::{ServingStatus, server::HealthReporter};

use super::wire::capacity_provider_server::SERVICE_NAME;
use crate::api::ApiContext;

/// Returns whether the process was reported as ready.
pub async fn report_health(api: &ApiContext, reporter: &HealthReporter) -> bool {
    let is_ready = api.why_not_ready().is_none();
    let status = if is_ready {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    };
    for service in ["", SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
    is_ready
}

/// Never returns. The last report is made when the process begins to stop.
pub async fn keep_reporting_health(api: &ApiContext, reporter: &HealthReporter) {
    let mut receiver = api.status_receiver.clone();
    loop {
        let was_ready = report_health(api, reporter).await;
        while api.why_not_ready().is_none() == was_ready {
            let changed = api.stopping.run_until_cancelled(receiver.changed()).await;
            let is_stopping = !matches!(changed, Some(Ok(())));
            if is_stopping {
                report_health(api, reporter).await;
                return std::future::pending().await;
            }
        }
    }
}
