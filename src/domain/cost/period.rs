//! The hours and days, in UTC, by which the ledger is kept.

use std::{fmt, ops::Range};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::domain::{Millis, millis};

pub const HOUR: Millis = 3_600_000;
pub const DAY: Millis = 24 * HOUR;
const DAYS_KEPT: Millis = 400;
/// Older times are known only by the day.
const DAYS_KEPT_BY_HOUR: Millis = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    pub start: Millis,
    length: Millis,
}

impl Period {
    fn around(time: Millis, length: Millis) -> Self {
        let start = time - time % length;
        Self { start, length }
    }

    pub fn end(self) -> Millis {
        self.start + self.length
    }

    /// When the ledger drops the period.
    pub fn expires_at(self) -> Millis {
        let days = if self.length == HOUR {
            DAYS_KEPT_BY_HOUR
        } else {
            DAYS_KEPT
        };
        start_of_day(self.start) + days * DAY
    }

    /// Every hour and every day that the span touches, and that has not expired.
    pub fn all_touching(span: &Range<Millis>, now: Millis) -> impl Iterator<Item = Self> {
        let hours = Self::series(span, HOUR, now.saturating_sub(DAYS_KEPT_BY_HOUR * DAY));
        let days = Self::series(span, DAY, now.saturating_sub(DAYS_KEPT * DAY));
        hours
            .chain(days)
            .filter(move |period| period.expires_at() > now)
    }

    /// Periods that cover the span once, with as little time as possible outside it.
    pub fn covering(span: &Range<Millis>, now: Millis) -> Vec<Self> {
        let span = span.start..span.end.min(now);
        let mut periods = Vec::new();
        for day in Self::all_touching(&span, now).filter(|period| period.length == DAY) {
            let part = span.start.max(day.start)..span.end.min(day.end());
            let is_whole = part == (day.start..day.end().min(now));
            let has_hours = Self::around(day.start, HOUR).expires_at() > now;
            if is_whole || !has_hours {
                periods.push(day);
            } else {
                periods.extend(Self::series(&part, HOUR, 0));
            }
        }
        periods
    }

    fn series(
        span: &Range<Millis>,
        length: Millis,
        not_before: Millis,
    ) -> impl Iterator<Item = Self> + use<> {
        let first = Self::around(span.start.max(not_before), length);
        let end = if span.is_empty() { 0 } else { span.end };
        std::iter::successors(Some(first), move |period| {
            Some(Self::around(period.end(), length))
        })
        .take_while(move |period| period.start < end)
    }
}

/// As `2027-01-02` for a day, and `2027-01-02T09` for an hour. The store names its keys so.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = if self.length == HOUR {
            "%Y-%m-%dT%H"
        } else {
            "%Y-%m-%d"
        };
        write!(f, "{}", timestamp(self.start).strftime(form))
    }
}

pub fn day_of(time: Millis) -> Period {
    Period::around(time, DAY)
}

fn start_of_day(time: Millis) -> Millis {
    day_of(time).start
}

pub fn start_of_month(time: Millis) -> Millis {
    let day_of_month = TimeZone::UTC.to_datetime(timestamp(time)).day();
    start_of_day(time) - Millis::from(day_of_month.unsigned_abs() - 1) * DAY
}

/// Reads a date, a time, or how long ago. A time with no offset is in UTC.
pub fn parse_time(text: &str, now: Millis) -> Result<Millis, String> {
    let text = text.trim();
    let with_offset = text.parse::<Timestamp>().ok();
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    if let Some(time) = with_offset.or_else(in_utc) {
        return Ok(time.as_millisecond().max(0).unsigned_abs());
    }
    let ago = humantime::parse_duration(text).map_err(|_| {
        format!(
            "{text:?} is not a time; write a date such as 2027-01-31, a time such as \
                 2027-01-31T09:00Z, or how long ago, such as 7d or 12h"
        )
    })?;
    Ok(now.saturating_sub(millis(ago)))
}

fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time.cast_signed()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Millis {
        parse_time(text, parse_time("2027-03-10T12:30Z", 0).unwrap()).unwrap()
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for same in [
            "2027-03-09T12:30",
            " 2027-03-09 12:30:00 ",
            "2027-03-09T14:30+02:00",
            "1d",
            "24h",
        ] {
            assert_eq!(at(same), at("2027-03-09") + 12 * HOUR + HOUR / 2, "{same}");
        }
        assert_eq!(start_of_month(at("0s")), at("2027-03-01"));
        for unclear in ["01/02/2027", "7", "2027-02-30", ""] {
            assert!(parse_time(unclear, 0).is_err(), "{unclear}");
        }
    }

    #[test]
    fn a_span_is_covered_by_hours_in_the_last_week_and_by_days_before() {
        let cover = |since, until| -> Vec<_> {
            let periods = Period::covering(&(at(since)..at(until)), at("0s"));
            periods.iter().map(Period::to_string).collect()
        };
        assert_eq!(
            cover("2027-03-08T23:10", "2030-01-01"),
            ["2027-03-08T23", "2027-03-09", "2027-03-10"]
        );
        assert_eq!(
            cover("2027-03-03T23:10", "2027-03-04T01:00"),
            ["2027-03-03", "2027-03-04T00"]
        );
        assert_eq!(cover("1970-01-01", "0s").len(), 400);
        assert!(cover("2027-03-10T12:40", "2030-01-01").is_empty());
    }
}
