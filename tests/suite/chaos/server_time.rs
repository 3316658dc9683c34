//! The ledger's count of server-seconds, beside the simulator's.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::{simulator::Cloud, support::booked_seconds};

/// Server-seconds by cluster. Overhead is under the empty name.
#[derive(Default)]
pub struct ServerTime {
    pub booked: BTreeMap<String, f64>,
    pub simulated: BTreeMap<String, f64>,
    /// How many seconds the two may differ by, on top of 1%.
    pub slack: f64,
}

impl ServerTime {
    pub fn of(costs: &Value, cloud: &Cloud, failure_times: &HashMap<&str, i64>) -> Self {
        Self {
            booked: booked_seconds(costs),
            simulated: cloud.server_seconds(costs["until"].as_i64().unwrap(), failure_times),
            slack: 0.0,
        }
    }

    /// The booked and the simulated seconds of each cluster, and of the whole fleet.
    pub fn compared(&self) -> BTreeMap<&str, (f64, f64)> {
        let sides = |name| (self.booked.get(name), self.simulated.get(name));
        let mut rows = BTreeMap::new();
        for name in self
            .booked
            .keys()
            .chain(self.simulated.keys())
            .filter(|name| !name.is_empty())
        {
            let (booked, simulated) = sides(name);
            rows.insert(
                name.as_str(),
                (
                    booked.copied().unwrap_or(0.0),
                    simulated.copied().unwrap_or(0.0),
                ),
            );
        }
        rows.insert(
            "all servers",
            (self.booked.values().sum(), self.simulated.values().sum()),
        );
        rows
    }
}
