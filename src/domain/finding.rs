//! What the reconciler has noticed in a region and cannot, or may not yet, put right.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Millis, code::Code, ids::ServerId};

/// Fewer missing servers than this are never a mass loss.
const MIN_MASS_LOSS: usize = 3;

/// The reconciler's memory of one region, kept in the store so that it outlives a leader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// When each server was lately repaired.
    pub repairs: BTreeMap<ServerId, Vec<Millis>>,
    /// What the stray servers cost in USD an hour, by flavor.
    pub stray_spend: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub subject: Subject,
    /// The cause holds no time and no request id, so that it stays the same from pass to pass.
    pub cause: String,
    pub since: Millis,
    pub usd_per_hour: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", content = "id", rename_all = "lowercase")]
pub enum Subject {
    Machine(String),
    Server(String),
    Cluster(String),
    Offering(String),
    Shard(String),
    /// Only in reports that an earlier version filed.
    Region(String),
    Loop(String),
    Store(String),
    /// These three are never stored.
    Workflow(String),
    Process(String),
    Credential(String),
}

impl Subject {
    pub fn id(&self) -> &str {
        let (Self::Machine(id)
        | Self::Server(id)
        | Self::Cluster(id)
        | Self::Offering(id)
        | Self::Shard(id)
        | Self::Region(id)
        | Self::Loop(id)
        | Self::Store(id)
        | Self::Workflow(id)
        | Self::Process(id)
        | Self::Credential(id)) = self;
        id
    }
}

impl Report {
    /// While a region is frozen, we believe no 404 and repair nothing.
    pub fn is_frozen(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.code == Code::MassLoss)
    }

    pub fn since(&self, code: Code, subject: &Subject) -> Option<Millis> {
        self.findings
            .iter()
            .find(|finding| finding.code == code && finding.subject == *subject)
            .map(|finding| finding.since)
    }
}

/// Whether so many servers look lost that the cloud is more likely wrong than they are gone.
pub fn is_mass_loss(missing: usize, fleet: usize) -> bool {
    let is_half_of_fleet = missing * 2 >= fleet;
    missing >= MIN_MASS_LOSS && is_half_of_fleet
}
