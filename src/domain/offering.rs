//! What we sell: offerings, their slots, and the ids of the machines in them.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Millis,
    allocatable::{Measurement, Sizing},
    cost::Rate,
    flavor::Size,
    ids::{OfferingId, Region},
    pairs::Pairs,
};

/// Twice what one shard is sized for.
pub const MAX_SLOTS: u32 = 1_000_000;
const SHORT_HASH_BYTES: usize = 8;

/// `count` slots of one kind.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Offering {
    pub id: OfferingId,
    pub count: u32,
    pub spec: OfferingSpec,
}

/// What an operator declares about an offering.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OfferingSpec {
    pub flavor: String,
    pub region: Region,
    pub price: Price,
    /// What one replica takes; empty if it fills the machine.
    pub resources: Pairs,
    /// Taken off the flavor's size, for the system.
    pub reserved: Pairs,
    pub labels: Pairs,
    #[serde(rename = "setup")]
    pub launch_options: LaunchOptions,
    /// These figures are listed as they are, whatever the flavor and its Nodes say.
    #[serde(default, skip_serializing_if = "Pairs::is_empty")]
    pub allocatable: Pairs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The keys of taints that must have gone before a machine is CONFIGURED.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<String>,
    #[serde(default, skip_serializing_if = "Sizing::is_nominal")]
    pub sizing: Sizing,
    /// Tells offerings of one flavor and region apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What the offering's id has after its flavor and region. `offering_ids` chooses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id_suffix: Option<String>,
    /// A Savings Plan pays for `count` of its servers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reserved: bool,
    /// The `--flavor-price` of a reserved offering, for servers beyond its plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_demand_price: Option<f64>,
    /// How many of its machines we keep IDLE.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm: Option<NonZeroU32>,
    /// A server that is older than this is outdated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_age_ms: Option<Millis>,
}

/// In USD per hour. Only a reserved offering's may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Price {
    /// The offering's `price`, or the one from `--flavor-price`, which nothing replaces.
    Fixed(f64),
    /// Applies until the live catalogue gives a price.
    Fallback(f64),
}

/// How an offering's servers are launched, where it differs from the flags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub networks: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_network: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_volume: Option<BootVolume>,
    /// A path, since user data may hold secrets and this is stored in the clear.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_user: Option<String>,
    /// `store/operations/accept.lua` reads this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create_timeout_ms: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootVolume {
    pub size_gb: u32,
    pub kind: Option<String>,
}

/// What the cloud and its Nodes have told us about an offering.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudFacts {
    pub size: Option<Size>,
    pub usd_per_hour: Option<f64>,
    /// How many more of its servers the quota allows, if that is fewer than its slots.
    pub quota_left: Option<u32>,
    /// The id of the image that its next server would get.
    pub image: Option<String>,
    pub measurement: Option<Measurement>,
    /// The offering's servers have no public address.
    pub is_private: bool,
    /// Why anyone on the internet could reach the servers' kubelets.
    pub danger: Option<String>,
}

impl LaunchOptions {
    pub(super) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Whether its servers get the project's own security group.
    pub fn uses_default_group(&self) -> bool {
        self.security_groups.is_empty()
    }

    /// The groups that its servers get.
    pub fn sorted_security_groups(&self) -> Vec<String> {
        if self.uses_default_group() {
            return vec!["default".into()];
        }
        let mut groups = self.security_groups.clone();
        groups.sort();
        groups
    }

    /// Names all that decides the size of a Node of one flavor, as far as we can know it.
    pub fn measurement_source(&self, image_id: &str) -> String {
        short_hash(&(image_id, &self.image, &self.boot_volume, &self.user_data))
    }
}

impl OfferingSpec {
    /// An offering that declares only its flavor, region and price.
    pub fn plain(flavor: &str, region: Region, price: Price) -> Self {
        Self {
            flavor: flavor.into(),
            region,
            price,
            resources: Pairs::new(),
            reserved: Pairs::new(),
            labels: Pairs::new(),
            launch_options: LaunchOptions::default(),
            allocatable: Pairs::new(),
            zone: None,
            startup_taints: Vec::new(),
            sizing: Sizing::Nominal,
            name: None,
            id_suffix: None,
            is_reserved: false,
            on_demand_price: None,
            warm: None,
            max_age_ms: None,
        }
    }
}

pub fn short_hash(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("offerings are plain data");
    hex::encode(&Sha256::digest(json)[..SHORT_HASH_BYTES])
}

/// One process's offerings, and what decides whether they may replace newer ones.
#[derive(Clone)]
pub struct OfferingSet {
    pub offerings: Vec<Offering>,
    /// `--max-spend`. It is published with the offerings, so that a pool has one cap.
    pub max_spend: Option<Rate>,
    /// When the offerings file was last written, or 0 if there is no file.
    pub written_at: Millis,
    /// How long no process must have held the newer offerings, if our file was written after them.
    pub brief_wait: Duration,
    /// The same wait, if our file was not written after the newer offerings.
    pub long_wait: Duration,
}

impl OfferingSet {
    /// Names the set, whatever the order of its offerings.
    pub fn digest(&self) -> String {
        let by_id: BTreeMap<_, _> = self
            .offerings
            .iter()
            .map(|offering| (&offering.id, offering))
            .collect();
        match self.max_spend {
            Some(cap) => short_hash(&(by_id, cap)),
            None => short_hash(&by_id),
        }
    }

    /// A set's version is the time at which it was first published, if it ever was.
    ///
    /// An older set replaces a newer one only when no process has held the newer set for a while.
    /// A file that has been written since shows intent, so its wait is brief.
    pub fn may_replace(
        &self,
        our_version: Option<Millis>,
        current_version: Option<Millis>,
        unheld_for: Duration,
    ) -> bool {
        match our_version.zip(current_version) {
            Some((ours, current)) if ours < current => {
                let wait = if self.written_at > current {
                    self.brief_wait
                } else {
                    self.long_wait
                };
                unheld_for >= wait
            }
            _ => true,
        }
    }
}
