//! Lists, times and amounts, as people read them.

use std::time::Duration;

use crate::domain::Millis;

/// Up to `most` names, and how many were left out.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names
        .iter()
        .take(most)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    match names.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A span of time in its two largest units: `340ms`, `12s`, `3m05s`, `2h10m`, `4d3h`.
///
/// This form is in `last_error`, so it must not change. Neither `humantime` nor `jiff` can print
/// `20m00s`: they leave out a unit that is zero.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// In UTC: `2026-12-25 09:30:05`.
pub fn moment(at: Millis) -> String {
    let time = i64::try_from(at)
        .ok()
        .and_then(|at| jiff::Timestamp::from_millisecond(at).ok())
        .unwrap_or_default();
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn time_of_day(at: Millis) -> String {
    moment(at).split_off("2026-12-25 ".len())
}

/// Small amounts keep the digits that tell one flavor from another.
pub fn usd(amount: f64) -> String {
    if (0.0005..1.0).contains(&amount) {
        format!("${amount:.3}")
    } else {
        format!("${amount:.2}")
    }
}

pub fn thousands(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", thousands(count / 1000), count % 1000),
    }
}
