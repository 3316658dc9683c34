//! The form of a log line: that of Go's `slog`, as `key=value` text or as JSON.
//!
//! Users' log queries select on `time`, `level=WARN` and `msg`. The formatters that
//! `tracing-subscriber` and `tracing-logfmt` bring write other keys, and pass some terminal codes.

use std::fmt;

use serde_json::Value;
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{
    field::RecordFields,
    fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields, format::Writer},
    registry::{LookupSpan, Scope},
};

use crate::{config::flags::LogFormat, domain::text};

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, Self> for LogFormat {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, Self>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let time = jiff::Timestamp::now();
        let level = event.metadata().level();
        match self {
            Self::Text => write!(line, "time={time:.3} level={level}")?,
            Self::Json => write!(line, r#"{{"time":"{time:.3}","level":"{level}""#)?,
        }
        self.format_fields(line.by_ref(), event)?;
        for span in context.event_scope().into_iter().flat_map(Scope::from_root) {
            if let Some(fields) = span.extensions().get::<FormattedFields<Self>>() {
                line.write_str(fields)?;
            }
        }
        line.write_str(if *self == Self::Json { "}\n" } else { "\n" })
    }
}

impl<'writer> FormatFields<'writer> for LogFormat {
    fn format_fields<R: RecordFields>(&self, line: Writer<'writer>, fields: R) -> fmt::Result {
        fields.record(&mut FieldWriter {
            format: *self,
            line,
        });
        Ok(())
    }

    fn add_fields(
        &self,
        current: &'writer mut FormattedFields<Self>,
        fields: &span::Record<'_>,
    ) -> fmt::Result {
        self.format_fields(current.as_writer(), fields)
    }
}

struct FieldWriter<'a> {
    format: LogFormat,
    line: Writer<'a>,
}

impl FieldWriter<'_> {
    fn write(&mut self, field: &Field, value: &Value) {
        let name = match field.name() {
            "message" => "msg",
            name if name.starts_with("otel.") => return,
            name => name,
        };
        let needs_no_quotes =
            |text: &str| !text.is_empty() && !text.contains([' ', '"', '=', '\\']);
        // The line is a string in memory, so this cannot fail.
        let _ = match (self.format, value) {
            (LogFormat::Json, _) => write!(self.line, ",\"{name}\":{value}"),
            (LogFormat::Text, Value::String(text)) if needs_no_quotes(text) => {
                write!(self.line, " {name}={text}")
            }
            (LogFormat::Text, _) => write!(self.line, " {name}={value}"),
        };
    }
}

impl Visit for FieldWriter<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.write(field, &text::printable(value).into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.write(field, &value.into());
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.record_u64(field, value.try_into().unwrap_or(u64::MAX));
    }
}
