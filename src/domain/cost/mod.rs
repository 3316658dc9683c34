//! What servers cost.
//!
//! Each server has a meter, which names its price and the account that pays. The spend cap limits
//! the sum of the meters' prices, and the ledger adds up their time.

pub mod ledger;
pub mod meter;
pub mod period;

use serde::{Deserialize, Serialize};

use super::ids::{ClusterId, OfferingId};

const MILLIONTHS: f64 = 1e6;

/// Millionths of a dollar an hour. It is a whole number, so that sums never drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rate(pub i64);

/// What a server's time is spent on. All but `Cluster` are overhead.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Usage {
    Cluster,
    Building,
    Idle,
    /// After a failure.
    Kept,
    Stray,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub usage: Usage,
    /// The cluster that the server serves, or in which it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    pub offering: OfferingId,
}

/// The sum of all meters, and its limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spend {
    pub total: Rate,
    pub cap: Option<Rate>,
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    reason = "prices are under a billion"
)]
impl Rate {
    pub fn from_usd(usd_per_hour: f64) -> Self {
        Self((usd_per_hour * MILLIONTHS).round() as i64)
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / MILLIONTHS
    }
}

impl Spend {
    /// How many more servers of this price the cap allows. `None` for no limit.
    pub fn servers_that_fit(&self, usd_per_hour: f64) -> Option<u32> {
        let room = (self.cap?.0 - self.total.0).max(0);
        let fit = room.checked_div(Rate::from_usd(usd_per_hour).0)?;
        Some(u32::try_from(fit).unwrap_or(u32::MAX))
    }
}
