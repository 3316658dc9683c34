//! The ways in which the simulator can be told to misbehave over HTTP.

use std::time::Duration;

use jiff::Timestamp;
use rand::{RngExt, seq::IndexedRandom};
use regex::Regex;
use serde_json::json;
use tokio::time::Instant;

use super::{Answer, Cloud};

#[derive(Clone, Copy, Debug)]
pub enum Mischief {
    Refuse(u16),
    ActThenRefuse(u16),
    ActThenDrop,
    ActThenHang,
    /// As `ActThenHang`, but it answers in the end.
    ActThenStall(Duration),
    StallThenRefuse(Duration),
    Delay(Duration),
}

pub(super) struct Rule {
    pattern: Regex,
    times: usize,
    mischief: Mischief,
}

impl Cloud {
    /// For the next requests whose `METHOD /path?query` matches.
    pub fn misbehave(&mut self, pattern: &str, times: usize, mischief: Mischief) {
        self.rules.push(Rule {
            pattern: Regex::new(pattern).unwrap(),
            times,
            mischief,
        });
    }

    pub fn forget_rules(&mut self) {
        self.rules.clear();
    }

    pub fn behave(&mut self) {
        self.forget_rules();
        self.mischief_share = 0.0;
        self.lists_nothing = false;
        self.denies_servers = false;
        self.drops_deletes = false;
        self.clusters_away.clear();
    }

    /// Whether an SSH session is cut once its command has run. They are far fewer than requests.
    pub(super) fn drops_session(&mut self) -> bool {
        self.random.random_bool(self.mischief_share * 3.0)
    }

    pub(super) fn mischief_for(&mut self, line: &str) -> Option<Mischief> {
        use Mischief::{ActThenDrop, ActThenRefuse, Refuse};
        self.requests.push((Timestamp::now(), line.into()));
        if let Some(limit) = self.rate_limit.filter(|_| line.contains("/compute/")) {
            self.recent
                .retain(|at| at.elapsed() < Duration::from_secs(1));
            if self.recent.len() >= limit {
                self.throttled += 1;
                return Some(Refuse(429));
            }
            self.recent.push_back(Instant::now());
        }
        if let Some(rule) = self
            .rules
            .iter_mut()
            .find(|rule| rule.times > 0 && rule.pattern.is_match(line))
        {
            rule.times -= 1;
            return Some(rule.mischief);
        }
        let is_due = self.random.random_bool(self.mischief_share);
        self.mischief_done += usize::from(is_due);
        is_due.then(|| {
            *[
                Refuse(503),
                Refuse(500),
                Refuse(429),
                ActThenRefuse(503),
                ActThenRefuse(504),
                ActThenDrop,
            ]
            .choose(&mut self.random)
            .unwrap()
        })
    }
}

pub(super) fn refusal(status: u16) -> Answer {
    match status {
        429 => (
            429,
            json!({ "error": { "status": "429 Too Many Requests", "message": "Too Many Requests" } }),
        ),
        _ => (
            status,
            json!({ "computeFault": { "code": status, "message": "The server is unavailable." } }),
        ),
    }
}
