//! `--roll-window`: hours of the week, in UTC.

use std::{str::FromStr, sync::LazyLock};

use regex::Regex;

use crate::domain::Millis;

const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const MINUTES_IN_A_DAY: u64 = 24 * 60;
const MILLIS_IN_A_MINUTE: u64 = 60_000;
/// The index in `DAYS` of the first day of 1970.
const FIRST_DAY: u64 = 3;
const HOW_TO_WRITE: &str =
    "write days, hours in UTC, or both, as in 'Mon-Fri 01:00-05:00' or 'Sun'";

static FORM: LazyLock<Regex> = LazyLock::new(|| {
    let days = r"(?<first>[a-z]{3,9})(?:\s*[-–]\s*(?<last>[a-z]{3,9}))?";
    let hours = r"(?<from>[0-9]{1,2}:[0-9]{2})\s*[-–]\s*(?<to>[0-9]{1,2}:[0-9]{2})";
    Regex::new(&format!(r"^(?:{days})?\s*(?:{hours}(?:\s*utc)?)?$")).expect("the pattern is valid")
});

/// A window that passes midnight belongs to the day on which it opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    first_day: u64,
    days: u64,
    opens_at_minute: u64,
    minutes: u64,
}

impl Window {
    pub fn is_open(self, now: Millis) -> bool {
        let week = 7 * MINUTES_IN_A_DAY;
        let minute_of_week = (now / MILLIS_IN_A_MINUTE + FIRST_DAY * MINUTES_IN_A_DAY) % week;
        let first_opening = self.first_day * MINUTES_IN_A_DAY + self.opens_at_minute;
        let since_first_opening = (minute_of_week + week - first_opening) % week;
        since_first_opening / MINUTES_IN_A_DAY < self.days
            && since_first_opening % MINUTES_IN_A_DAY < self.minutes
    }
}

impl FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let parts = FORM
            .captures(&text)
            .filter(|_| !text.is_empty())
            .ok_or(HOW_TO_WRITE)?;
        let part = |name| parts.name(name).map(|found| found.as_str());
        let first_day = parse_day(part("first").unwrap_or("mon"))?;
        let last_day = parse_day(part("last").or(part("first")).unwrap_or("sun"))?;
        let from = parse_minute(part("from").unwrap_or("00:00"))?;
        let to = parse_minute(part("to").unwrap_or("24:00"))?;
        let minutes = if to > from {
            to - from
        } else {
            to + MINUTES_IN_A_DAY - from
        };
        if from == to || from == MINUTES_IN_A_DAY {
            return Err("the window must open before 24:00, and close at another time");
        }
        Ok(Self {
            first_day,
            days: (last_day + 7 - first_day) % 7 + 1,
            opens_at_minute: from,
            minutes,
        })
    }
}

fn parse_day(name: &str) -> Result<u64, &'static str> {
    let mut days = (0..).zip(DAYS);
    let found = days.find(|(_, day)| day.starts_with(name));
    found.map(|(index, _)| index).ok_or(HOW_TO_WRITE)
}

fn parse_minute(time: &str) -> Result<u64, &'static str> {
    match time
        .split_once(':')
        .map(|(hour, minute)| (hour.parse(), minute.parse()))
    {
        Some((Ok(hour @ 0..24), Ok(minute @ 0..60)) | (Ok(hour @ 24), Ok(minute @ 0))) => {
            Ok(hour * 60 + minute)
        }
        _ => Err("a time goes from 00:00 to 24:00"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The 4th of January 2027 is a Monday.
    fn is_open(window: &str, day: u8, time: &str) -> bool {
        let now: jiff::Timestamp = format!("2027-01-{day:02}T{time}Z").parse().unwrap();
        window
            .parse::<Window>()
            .unwrap()
            .is_open(now.as_millisecond().unsigned_abs())
    }

    #[test]
    fn a_window_is_open_from_its_first_minute_to_its_last() {
        for (window, day, time, expected) in [
            ("Mon-Fri 01:00-05:00", 4, "00:59", false),
            ("Mon-Fri 01:00-05:00", 4, "01:00", true),
            ("monday – friday 1:00 – 5:00 UTC", 8, "04:59", true),
            ("Mon-Fri 01:00-05:00", 8, "05:00", false),
            ("Mon-Fri 01:00-05:00", 9, "02:00", false),
            ("Sun 22:00-02:00", 11, "01:00", true),
            ("Sun 22:00-02:00", 10, "01:00", false),
            ("Sat-Mon", 11, "23:59", true),
            ("Sat-Mon", 12, "00:00", false),
            ("22:00-02:00", 6, "01:00", true),
            ("22:00-24:00", 6, "00:00", false),
        ] {
            assert_eq!(
                is_open(window, day, time),
                expected,
                "{window} on {day} at {time}"
            );
        }
    }

    #[test]
    fn an_unclear_window_is_refused() {
        for text in [
            "",
            "1-5",
            "01:00",
            "01:00-01:00",
            "25:00-26:00",
            "lundi",
            "01:00-05:00 CET",
            "0 1 * * *",
        ] {
            assert!(text.parse::<Window>().is_err(), "{text}");
        }
    }
}
