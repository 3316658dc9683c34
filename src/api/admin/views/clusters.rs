//! The view of each cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Roll, Stuck};
use crate::domain::{Millis, lifecycle::State};

/// A cluster's name is any text, which a path could not hold.
#[derive(Debug, Deserialize)]
pub struct ClusterQuery {
    pub name: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Clusters {
    pub now: Millis,
    pub clusters: Vec<Cluster>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub id: String,
    pub machines: BTreeMap<State, usize>,
    /// Both costs include the servers that are kept after a failure in the cluster.
    pub spend_usd_per_hour: f64,
    pub usd_this_month: f64,
    /// Absent if no machine has joined lately.
    pub join_times: Option<JoinTimes>,
    /// Only the part of each finding that is in this cluster.
    pub stuck: Vec<Stuck>,
    pub roll: Option<Roll>,
    pub repairs: Vec<Repair>,
}

/// From a Configure's call to CONFIGURED, for the latest Configures that succeeded.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinTimes {
    pub count: usize,
    pub latest_ms: Millis,
    pub median_ms: Millis,
    pub slowest_ms: Millis,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Repair {
    pub machine: String,
    pub stage: String,
}
