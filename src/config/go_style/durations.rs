//! Durations as Go writes them, such as `1h30m`.

use std::time::Duration;

/// Ten years.
const MAX_DURATION: Duration = Duration::from_hours(24 * 3650);

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim_start_matches('+').replace(['µ', 'μ'], "u");
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        _ => Err("write a duration with its unit, such as 90s, 2m or 1h30m".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let parsed = duration(text)?;
    if parsed.as_millis() == 0 {
        return Err("it must be 1ms or more".into());
    }
    Ok(parsed)
}
