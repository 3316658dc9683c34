//! Lists, times and amounts, as people read them.

use std::time::Duration;

use jiff::Timestamp;

use crate::domain::Millis;

/// Lists up to `max` names, and says how many were left out.
pub fn list_up_to(names: &[impl AsRef<str>], max: usize) -> String {
    let shown: Vec<&str> = names.iter().take(max).map(AsRef::as_ref).collect();
    let shown = shown.join(", ");
    match names.len().saturating_sub(max) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A span of time in its two largest units: `340ms`, `12s`, `3m05s`, `2h10m`, `4d3h`.
///
/// This form is in `last_error`, so it must not change. Neither `humantime` nor `jiff` can print
/// `20m00s`: they leave out a unit that is zero.
pub fn format_duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Formats a time in UTC, as `2026-12-25 09:30:05`.
pub fn format_time(time: Millis) -> String {
    let timestamp = i64::try_from(time)
        .ok()
        .and_then(|millis| Timestamp::from_millisecond(millis).ok())
        .unwrap_or_default();
    timestamp.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Formats a time in UTC, as `09:30:05`.
pub fn time_of_day(time: Millis) -> String {
    format_time(time).split_off("YYYY-MM-DD ".len())
}

/// Small amounts keep the digits that tell one flavor from another.
pub fn usd(amount: f64) -> String {
    if (0.0005..1.0).contains(&amount) {
        format!("${amount:.3}")
    } else {
        format!("${amount:.2}")
    }
}

/// For example, `1 machine` or `1,200 machines`.
pub fn count_of(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", thousands(count))
}

pub fn thousands(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", thousands(count / 1000), count % 1000),
    }
}
