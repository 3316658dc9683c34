//! Logs on stderr, as `key=value` text or JSON, and traces over OTLP.

use std::env;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{config::flags::LogFormat, domain::text};

/// Sends the last spans when it is dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

pub fn start(format: LogFormat, level: Level) -> Result<Telemetry> {
    let traces = traces().context("the OTEL_* variables cannot be used")?;
    let exporting = traces
        .as_ref()
        .map(|traces| tracing_opentelemetry::layer().with_tracer(traces.tracer("bigfleet-ovh")));
    // Libraries log requests and replies, which hold secrets, so only our own events pass.
    let ours = filter_fn(move |it| {
        it.target().starts_with("bigfleet_ovh") && (it.is_span() || *it.level() <= level)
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
    Ok(Telemetry(traces))
}

fn traces() -> Result<Option<SdkTracerProvider>> {
    let variable = |name: &str| {
        env::var(format!("OTEL_{name}"))
            .ok()
            .filter(|value| !value.is_empty())
    };
    let is_off = variable("SDK_DISABLED").is_some_and(|it| it == "true")
        || variable("TRACES_EXPORTER").is_some_and(|it| it == "none");
    if is_off
        || variable("EXPORTER_OTLP_TRACES_ENDPOINT")
            .or(variable("EXPORTER_OTLP_ENDPOINT"))
            .is_none()
    {
        return Ok(None);
    }
    let protocol = variable("EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("EXPORTER_OTLP_PROTOCOL"));
    anyhow::ensure!(
        protocol.is_none_or(|it| it == "http/protobuf"),
        "set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, with port 4318"
    );
    let client = reqwest::Client::builder()
        .timeout(std::time::Duration::from_secs(10))
        .build()?;
    let courier = Courier(client, tokio::runtime::Handle::current());
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_http_client(courier)
        .build()?;
    let resource = Resource::builder()
        .with_service_name(variable("SERVICE_NAME").unwrap_or_else(|| "bigfleet-ovh".into()));
    Ok(Some(
        SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build(),
    ))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(SdkTracerProvider::shutdown);
    }
}

/// The exporter has a thread of its own, from which this hands requests to our runtime and our HTTP client.
#[derive(Debug)]
struct Courier(reqwest::Client, tokio::runtime::Handle);

#[async_trait::async_trait]
impl HttpClient for Courier {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.0.clone();
        let request = request.try_into()?;
        let status = self
            .1
            .spawn(async move { client.execute(request).await })
            .await??
            .status();
        Ok(http::Response::builder()
            .status(status)
            .body(Bytes::new())?)
    }
}
