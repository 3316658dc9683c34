//! Logs on stderr, as `key=value` text or JSON, and traces over OTLP.

use std::{env, fmt, io::Write};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use serde_json::Value;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{
    Layer,
    filter::filter_fn,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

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
    tracing_subscriber::registry()
        .with(ours)
        .with(Lines(format))
        .with(exporting)
        .try_init()?;
    std::panic::set_hook(Box::new(|panic| {
        let (place, said) = (
            panic.location().map(ToString::to_string),
            text::scrub(panic.payload_as_str().unwrap_or_default()),
        );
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
        let (client, request) = (self.0.clone(), request.try_into()?);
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

struct Lines(LogFormat);

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = value.into(),
            None if name.starts_with("otel.") => {}
            None => self.0.push((name, value.into())),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(
            if field.name() == "message" {
                "msg"
            } else {
                field.name()
            },
            text::printable(value),
        );
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.record_u64(field, value.try_into().unwrap_or(u64::MAX));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(
        &self,
        attributes: &span::Attributes<'_>,
        id: &span::Id,
        context: Context<'_, S>,
    ) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = Fields::default();
        fields.set("time", format!("{:.3}", jiff::Timestamp::now()));
        fields.set("level", event.metadata().level().as_str());
        event.record(&mut fields);
        for span in context
            .event_scope(event)
            .into_iter()
            .flat_map(tracing_subscriber::registry::Scope::from_root)
        {
            for (name, value) in span
                .extensions()
                .get::<Fields>()
                .into_iter()
                .flat_map(|fields| &fields.0)
            {
                fields.set(name, value.clone());
            }
        }
        let is_simple = |text: &str| !text.is_empty() && !text.contains([' ', '"', '=', '\\']);
        let pairs = fields.0.iter().map(|(name, value)| match (self.0, value) {
            (LogFormat::Json, _) => format!("\"{name}\":{value}"),
            (LogFormat::Text, Value::String(text)) if is_simple(text) => format!("{name}={text}"),
            (LogFormat::Text, _) => format!("{name}={value}"),
        });
        let pairs: Vec<_> = pairs.collect();
        let line = if self.0 == LogFormat::Json {
            format!("{{{}}}\n", pairs.join(","))
        } else {
            pairs.join(" ") + "\n"
        };
        // A log that cannot be written must not stop the provider.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
