//! What other currencies are worth in dollars, which is what a shard compares.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Millis;

/// Stands in until the ECB's rate has been had once.
pub const BUILT_IN_EUR_USD: f64 = 1.08;

/// The ECB's, for one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub day: Millis,
    /// What a euro buys, by currency code.
    pub per_euro: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Exchange {
    /// `--eur-usd`.
    pub fixed: Option<f64>,
    pub daily: Option<Rates>,
}

impl Exchange {
    pub fn eur_usd(&self) -> f64 {
        self.fixed
            .or_else(|| self.daily("USD"))
            .unwrap_or(BUILT_IN_EUR_USD)
    }

    /// What one unit of it costs in dollars, if that is known.
    pub fn usd_for(&self, currency: &str) -> Option<f64> {
        match currency {
            "USD" => Some(1.0),
            "EUR" => Some(self.eur_usd()),
            other => Some(self.daily("USD")? / self.daily(other)?),
        }
    }

    fn daily(&self, currency: &str) -> Option<f64> {
        self.daily.as_ref()?.per_euro.get(currency).copied()
    }
}
