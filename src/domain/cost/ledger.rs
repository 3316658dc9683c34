//! Turns the meters' changes into entries for each hour and day.
//!
//! The ledger keeps only the sum of each account's meters, so its work does not grow with the fleet.
//! A change often reaches it late, as when a server is found to have gone. It then moves the time
//! since the change from the old account to the new one.

use std::{
    collections::BTreeMap,
    ops::{AddAssign, Range},
};

use serde::{Deserialize, Serialize};

use super::{
    Account, MILLIONTHS, Rate,
    meter::{Meter, MeterState},
    period::{HOUR, Period},
};
use crate::domain::Millis;

/// How far the ledger has come, and what was running then.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub began_at: Millis,
    pub booked_until: Millis,
    pub running: Vec<(Account, Servers)>,
}

/// Some servers, and the sum of their prices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Servers {
    pub count: i64,
    pub rate: Rate,
}

pub struct MeterChange {
    pub old: Meter,
    pub new: Meter,
}

/// A correction is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub server_ms: i64,
    /// A [`Rate`] times milliseconds.
    pub cost: i64,
}

pub type Entries = BTreeMap<(Period, Account), Amount>;

impl Ledger {
    pub fn begin(now: Millis) -> Self {
        Self {
            began_at: now,
            booked_until: now,
            running: Vec::new(),
        }
    }

    /// Returns what to add to each entry, to bring the ledger up to `now`.
    pub fn book(&mut self, changes: &[MeterChange], now: Millis) -> Entries {
        let mut entries = Entries::new();
        for (account, servers) in &self.running {
            add(&mut entries, account, *servers, self.booked_until..now);
        }
        let mut running: BTreeMap<_, _> = self.running.drain(..).collect();
        for MeterChange { old, new } in changes {
            for (meter, count) in [(old, -1), (new, 1)] {
                let MeterState::Running(rate, account) = &meter.state else {
                    continue;
                };
                let rate = Rate(rate.0 * count);
                add(
                    &mut entries,
                    account,
                    Servers { count, rate },
                    new.since..now,
                );
                let sum = running.entry(account.clone()).or_default();
                sum.count += count;
                sum.rate.0 += rate.0;
            }
            self.began_at = self.began_at.min(new.since);
        }
        running.retain(|_, servers| servers.count != 0);
        self.running = running.into_iter().collect();
        self.booked_until = now;
        entries
    }
}

/// `span` ends now.
fn add(entries: &mut Entries, account: &Account, servers: Servers, span: Range<Millis>) {
    for period in Period::all_touching(&span, span.end) {
        let ms = (span.end.min(period.end()) - span.start.max(period.start)).cast_signed();
        *entries.entry((period, account.clone())).or_default() += Amount {
            server_ms: servers.count * ms,
            cost: servers.rate.0.saturating_mul(ms),
        };
    }
}

#[expect(clippy::cast_precision_loss, reason = "it is far under a cent")]
impl Amount {
    pub fn usd(self) -> f64 {
        self.cost as f64 / MILLIONTHS / HOUR as f64
    }

    pub fn server_hours(self) -> f64 {
        self.server_ms as f64 / HOUR as f64
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.server_ms += other.server_ms;
        self.cost = self.cost.saturating_add(other.cost);
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::domain::{
        cost::{Usage, period::DAY},
        ids::OfferingId,
    };

    #[test]
    fn every_millisecond_is_booked_once_however_late_its_change_arrives() {
        let mut random = StdRng::seed_from_u64(1);
        let start = 20_000 * DAY;
        let mut now = start;
        let mut meters = vec![Meter::stopped(start); 5];
        let mut ledger = Ledger::begin(start);
        let mut waiting = Vec::new();
        let mut booked = Vec::new();
        let mut expected = BTreeMap::<Account, Amount>::new();
        for round in 0..505 {
            now += random.random_range(1..HOUR / 2);
            let usage = [Usage::Idle, Usage::Building, Usage::Kept][random.random_range(0..3)];
            let account = Account {
                usage,
                cluster: None,
                offering: OfferingId::new("b2-7"),
            };
            let meter = &mut meters[round % 5];
            let mut new = Meter::stopped(random.random_range(meter.since..now));
            if round < 500 && random.random_bool(0.8) {
                new.state = MeterState::Running(Rate(random.random_range(0..1000)), account);
            }
            let old = std::mem::replace(meter, new.clone());
            if let MeterState::Running(rate, account) = old.state.clone() {
                let server_ms = (new.since - old.since).cast_signed();
                let cost = server_ms * rate.0;
                *expected.entry(account).or_default() += Amount { server_ms, cost };
            }
            waiting.push(MeterChange { old, new });
            if random.random_bool(0.3) {
                let batch: Vec<_> = waiting.drain(..waiting.len().div_ceil(2)).collect();
                booked.extend(ledger.book(&batch, now));
            }
        }
        booked.extend(ledger.book(&waiting, now));
        assert!(ledger.running.is_empty());

        // The second span begins within a day, so it needs the hours too.
        let middle = start + 3 * DAY + 5 * HOUR;
        let mut periods = Period::covering(&(start..middle), now);
        periods.extend(Period::covering(&(middle..now), now));
        let mut sums = BTreeMap::<Account, Amount>::new();
        for ((period, account), amount) in booked {
            if periods.contains(&period) {
                *sums.entry(account).or_default() += amount;
            }
        }
        assert_eq!(sums, expected);
    }
}
