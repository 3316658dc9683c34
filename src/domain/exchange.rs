//! What other currencies are worth in dollars, which is what a shard compares.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Millis;

/// Applies until the ECB's rate has been fetched once.
pub const BUILT_IN_EUR_USD: f64 = 1.08;

/// The ECB's rates for one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub day: Millis,
    /// What a euro buys, by currency code.
    pub per_euro: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Exchange {
    /// The rate that `--eur-usd` gives.
    pub fixed: Option<f64>,
    pub daily: Option<Rates>,
}

impl Exchange {
    pub fn eur_usd(&self) -> f64 {
        self.fixed
            .or_else(|| self.per_euro("USD"))
            .unwrap_or(BUILT_IN_EUR_USD)
    }

    /// What one unit of the currency costs in dollars, if that is known.
    pub fn usd_for(&self, currency: &str) -> Option<f64> {
        match currency {
            "USD" => Some(1.0),
            "EUR" => Some(self.eur_usd()),
            other => Some(self.per_euro("USD")? / self.per_euro(other)?),
        }
    }

    fn per_euro(&self, currency: &str) -> Option<f64> {
        self.daily.as_ref()?.per_euro.get(currency).copied()
    }
}
