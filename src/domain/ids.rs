//! Names that must not be mistaken for one another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn new(text: impl Into<String>) -> Self {
                Self(text.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name! {
    /// One generation of a slot. The machine's server and its node take the same name.
    MachineId
}
name! {
    /// One run of a workflow.
    OperationId
}
name! {
    /// A Nova server's UUID.
    ServerId
}
name! {
    /// A Kubernetes cluster, as the shard names it: any text.
    ClusterId
}
name! {
    /// One of BigFleet's shards: its `shard_id`, or the name that `--shard` gives it.
    ShardId
}
name! {
    /// An OpenStack region, which the shard sees as a zone.
    Region
}
name! {
    /// Tells one durable store from another that has the same `--provider`.
    StoreId
}
name! {
    /// Provider, flavor and region as a DNS label, and then any suffix after a dot.
    OfferingId
}

impl Region {
    pub fn is_local_zone(&self) -> bool {
        self.0.contains("-LZ-")
    }

    /// The zones of a region that has three, and otherwise none.
    pub fn availability_zones(&self) -> Vec<String> {
        if !["EU-WEST-PAR", "EU-SOUTH-MIL"].contains(&self.as_str()) {
            return Vec::new();
        }
        let region = self.0.to_lowercase();
        ["a", "b", "c"]
            .map(|letter| format!("{region}-{letter}"))
            .into()
    }
}

impl OperationId {
    /// Random, so that an id is never used twice even if the store is lost.
    pub fn mint() -> Self {
        Self(format!("op-{}", nonce()))
    }
}

/// 96 random bits, in hexadecimal.
pub fn nonce() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}
