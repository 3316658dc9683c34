//! A cloud server, as far as our decisions depend on it.

use std::net::IpAddr;

use percent_encoding::percent_encode_byte;
use serde::{Deserialize, Serialize};

use super::{
    Millis,
    ids::{ClusterId, MachineId, OperationId, ServerId, ShardId, StoreId},
};

pub const MAX_METADATA_CHARS: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub id: ServerId,
    pub name: String,
    pub status: Status,
    /// The cloud's own word for the status, for people to read.
    pub status_word: String,
    /// Why the server is in ERROR. A list may leave this out where a read has it.
    pub fault: Option<String>,
    /// Where SSH reaches the server.
    pub address: Option<IpAddr>,
    /// `created` and `updated` are on the cloud's clock.
    pub created: Millis,
    pub updated: Millis,
    /// Absent on servers that no provider launched, and on deleted ones.
    pub origin: Option<Origin>,
    pub stamp: Option<Stamp>,
    /// The stamp that a drain took off, until the next Configure.
    #[serde(default)]
    pub drained: Option<Stamp>,
    /// The Configure that the server still names when its stamp has been removed, and no drain has
    /// left its mark.
    #[serde(default)]
    pub removed_stamp: Option<OperationId>,
    /// Whether a Configure of ours has stamped the server, even if the stamp's cluster is no longer
    /// known.
    #[serde(default)]
    pub was_ever_stamped: bool,
    /// How many volumes are attached, besides the boot volume.
    #[serde(default)]
    pub data_volumes: usize,
    /// A host key that the server has made. The key stays here until the next stamp says that it
    /// has replaced the key in `origin`.
    #[serde(default)]
    pub new_host_key: Option<HostKey>,
    /// The Configure for which the server last got a new disk.
    #[serde(default)]
    pub rebuilt_for: Option<OperationId>,
    /// Absent if the server boots from a volume.
    #[serde(default)]
    pub image: Option<String>,
    /// By name.
    #[serde(default)]
    pub key_pair: Option<String>,
    /// By name.
    #[serde(default)]
    pub security_groups: Vec<String>,
}

/// Nova's statuses, grouped by what we do about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Active,
    Building,
    /// Rebooting, migrating and the like: wait.
    #[serde(rename = "Passing")]
    InTransition,
    /// One action brings the server back.
    #[serde(rename = "Dormant")]
    Stopped(Wake),
    /// A person is working on the server, so we leave it alone.
    #[serde(rename = "Attended")]
    InRescueOrResize,
    Error,
    Deleting,
    Deleted,
    /// No information, which never means gone.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wake {
    Start,
    Unpause,
    Resume,
    Unshelve,
}

/// Who launched a server and why. It is set in the launch call itself, because
/// Nova refuses metadata changes during BUILD and ERROR.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The launcher's `--provider`.
    pub owner: String,
    /// Absent if the launcher's store was not durable.
    pub store: Option<StoreId>,
    pub machine: MachineId,
    /// Absent on the Go provider's servers.
    pub operation: Option<OperationId>,
    pub flavor: String,
    pub host_key: HostKey,
    /// The machine's shard, for a store that is rebuilt from the servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardId>,
    /// When the store had `shard`, on Redis's clock. Absent if `shard` is as it was at the launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_as_of: Option<Millis>,
}

/// Says that a server may run a cluster's pods. It is set before the hook
/// starts and cleared after a drain ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub cluster: ClusterId,
    /// The Configure that set it.
    pub operation: Option<OperationId>,
}

/// The pin on a server's SSH host key: the SHA-256 of its wire bytes, in
/// lower-case base32 without padding, as the Go provider writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HostKey(pub String);

/// Where a server's pinned host key came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyState {
    /// The key came from the server's user data, for all we know.
    #[default]
    Given,
    /// The server made the key, but may still show this older key.
    Replacing(HostKey),
    /// The server made the key, and shows it.
    Own,
}

/// The ids that a launch needs, looked up from an offering's names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolvedIds {
    pub flavor: String,
    pub image: String,
    pub image_name: Option<String>,
    pub networks: Vec<String>,
    /// The name under which Nova will list the address that SSH must use.
    pub ssh_network: Option<String>,
    /// For when that network has been renamed.
    pub ssh_network_id: Option<String>,
    pub server_group: Option<String>,
}

/// Tells our servers from everyone else's.
#[derive(Clone, Debug)]
pub struct Ownership {
    pub provider: String,
    /// Absent if the store is not durable.
    pub store: Option<StoreId>,
    /// Earlier stores whose servers an operator has given to this one.
    pub adopted: Vec<StoreId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    Ours(&'a Origin),
    /// The server has our `--provider` name, and this other store's id.
    Disputed(&'a StoreId),
    Theirs,
}

impl KeyState {
    pub fn is_given(&self) -> bool {
        *self == Self::Given
    }
}

impl Stamp {
    /// The Configure that set the stamp, if there is a stamp and it names a Configure.
    pub(super) fn configure_of(stamp: Option<&Self>) -> Option<&OperationId> {
        stamp?.operation.as_ref()
    }

    /// Whether a server that shows this stamp agrees with the stamp on record. The Go provider and
    /// people name no operation.
    pub fn confirms(&self, recorded: &Self) -> bool {
        let is_same_cluster = self.cluster_as_metadata() == recorded.cluster_as_metadata();
        let may_be_same_configure = self.operation.is_none()
            || recorded.operation.is_none()
            || self.operation == recorded.operation;
        is_same_cluster && may_be_same_configure
    }

    /// As much of the cluster's name as fits. Nova's database takes neither control characters nor
    /// characters past 16 bits, so they are percent-encoded.
    pub fn cluster_as_metadata(&self) -> String {
        let mut encoded = String::new();
        for c in self.cluster.as_str().chars() {
            let mut part = c.to_string();
            let is_past_16_bits = c.len_utf16() > 1;
            if c == '%' || c.is_control() || is_past_16_bits {
                part = part.bytes().map(percent_encode_byte).collect();
            }
            if encoded.chars().count() + part.chars().count() > MAX_METADATA_CHARS {
                break;
            }
            encoded += &part;
        }
        encoded
    }
}

impl Ownership {
    pub fn owner_of<'a>(&self, server: &'a Server) -> Owner<'a> {
        let Some(origin) = &server.origin else {
            return Owner::Theirs;
        };
        if origin.owner != self.provider {
            return Owner::Theirs;
        }
        match &origin.store {
            Some(store) if !self.is_own_or_adopted(store) => Owner::Disputed(store),
            _ => Owner::Ours(origin),
        }
    }

    fn is_own_or_adopted(&self, store: &StoreId) -> bool {
        self.store.as_ref() == Some(store) || self.adopted.contains(store)
    }
}

impl Server {
    /// A server of which nothing more is known.
    pub fn bare(id: ServerId, name: &str, status: Status, status_word: &str) -> Self {
        Self {
            id,
            name: name.into(),
            status,
            status_word: status_word.into(),
            fault: None,
            address: None,
            created: 0,
            updated: 0,
            origin: None,
            stamp: None,
            drained: None,
            removed_stamp: None,
            was_ever_stamped: false,
            data_volumes: 0,
            new_host_key: None,
            rebuilt_for: None,
            image: None,
            key_pair: None,
            security_groups: Vec::new(),
        }
    }

    /// The host key in the server's metadata. The key is empty if the metadata has none.
    pub fn pin(&self) -> (HostKey, KeyState) {
        let first = self
            .origin
            .as_ref()
            .map(|origin| origin.host_key.clone())
            .unwrap_or_default();
        match &self.new_host_key {
            Some(new) => (new.clone(), KeyState::Replacing(first)),
            None => (first, KeyState::Given),
        }
    }

    /// Whether that Configure was the last to stamp the server, and no drain has left its mark
    /// since.
    pub fn was_stamped_by(&self, ours: &Stamp) -> bool {
        match &self.stamp {
            Some(shown) => shown.operation.is_some() && shown.confirms(ours),
            None => self.removed_stamp.is_some() && self.removed_stamp == ours.operation,
        }
    }

    pub fn error_message(&self) -> String {
        format!(
            "server {} is in ERROR: {}",
            self.id,
            self.fault.as_deref().unwrap_or("Nova gives no reason")
        )
    }

    /// Whether the server is deleted, or is being deleted.
    pub fn is_leaving(&self) -> bool {
        matches!(self.status, Status::Deleting | Status::Deleted)
    }
}

/// Whether the cloud's message says that a quota is used up. Nova's "maximum number of retries"
/// does not.
pub fn is_quota_error(message: &str) -> bool {
    let message = message
        .to_lowercase()
        .replace("maximum number of retries", "");
    ["quota", "maximum number of", "limitexceeded"]
        .iter()
        .any(|words| message.contains(words))
}

/// Servers with our `--provider` name that other stores launched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignServers {
    pub stores: Vec<StoreId>,
    pub servers: usize,
    /// How many of those servers carry a cluster stamp.
    pub in_clusters: usize,
}
