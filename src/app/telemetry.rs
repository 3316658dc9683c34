//! Logs on stderr, as `key=value` text or JSON, and traces over OTLP.

use std::{env, time::Duration};

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tokio::runtime::Handle;
use tracing::Level;
use tracing_subscriber::{filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{config::flags::LogFormat, domain::text};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends the last spans when it is dropped.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

pub fn start(format: LogFormat, level: Level) -> Result<Telemetry> {
    let traces = tracer_provider().context("the OTEL_* variables cannot be used")?;
    let exporting = traces
        .as_ref()
        .map(|traces| tracing_opentelemetry::layer().with_tracer(traces.tracer("bigfleet-ovh")));
    // Libraries log requests and replies, which hold secrets, so only our own events pass.
    let ours = filter_fn(move |metadata| {
        metadata.target().starts_with("bigfleet_ovh")
            && (metadata.is_span() || *metadata.level() <= level)
    });
    let lines = tracing_subscriber::fmt::layer()
        .fmt_fields(format)
        .event_format(format)
        .with_writer(std::io::stderr)
        // A log that cannot be written must not stop the provider.
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(ours)
        .with(lines)
        .with(exporting)
        .try_init()?;
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        let said = text::scrub(panic.payload_as_str().unwrap_or_default());
        tracing::error!(place, said, "panic");
    }));
    Ok(Telemetry { traces })
}

fn otel_variable(name: &str) -> Option<String> {
    env::var(format!("OTEL_{name}"))
        .ok()
        .filter(|value| !value.is_empty())
}

fn tracer_provider() -> Result<Option<SdkTracerProvider>> {
    let is_off = otel_variable("SDK_DISABLED").is_some_and(|value| value == "true")
        || otel_variable("TRACES_EXPORTER").is_some_and(|value| value == "none");
    let has_endpoint = otel_variable("EXPORTER_OTLP_TRACES_ENDPOINT").is_some()
        || otel_variable("EXPORTER_OTLP_ENDPOINT").is_some();
    if is_off || !has_endpoint {
        return Ok(None);
    }
    let protocol = otel_variable("EXPORTER_OTLP_TRACES_PROTOCOL")
        .or_else(|| otel_variable("EXPORTER_OTLP_PROTOCOL"));
    ensure!(
        protocol.is_none_or(|protocol| protocol == "http/protobuf"),
        "set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, with port 4318"
    );
    let client = ExportClient {
        client: reqwest::Client::builder().timeout(EXPORT_TIMEOUT).build()?,
        runtime: Handle::current(),
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(client)
        .build()?;
    let service_name = otel_variable("SERVICE_NAME").unwrap_or_else(|| "bigfleet-ovh".into());
    let resource = Resource::builder().with_service_name(service_name).build();
    let provider = SdkTracerProvider::builder()
        .with_resource(resource)
        .with_batch_exporter(exporter)
        .build();
    Ok(Some(provider))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(traces) = &self.traces {
            let _ = traces.shutdown();
        }
    }
}

/// The exporter runs on a thread of its own, so this client sends its requests on our runtime.
#[derive(Debug)]
struct ExportClient {
    client: reqwest::Client,
    runtime: Handle,
}

#[async_trait]
impl HttpClient for ExportClient {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let request = request.try_into()?;
        let task = self
            .runtime
            .spawn(async move { client.execute(request).await });
        let status = task.await??.status();
        Ok(http::Response::builder()
            .status(status)
            .body(Bytes::new())?)
    }
}
