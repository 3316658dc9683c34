//! A cloud server, as far as our decisions depend on it.

use std::net::IpAddr;

use percent_encoding::percent_encode_byte;
use serde::{Deserialize, Serialize};

use super::{
    Millis,
    ids::{ClusterId, MachineId, OperationId, ServerId, StoreId},
};

pub const MAX_METADATA_CHARS: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub id: ServerId,
    pub name: String,
    pub status: Status,
    /// The cloud's own word for the status, for people to read.
    pub status_word: String,
    /// Why it is in ERROR. A list may leave this out where a read has it.
    pub fault: Option<String>,
    /// Where SSH reaches it.
    pub address: Option<IpAddr>,
    /// Both are on the cloud's clock.
    pub created: Millis,
    pub updated: Millis,
    /// Absent on servers that no provider launched, and on deleted ones.
    pub origin: Option<Origin>,
    pub stamp: Option<Stamp>,
    /// The stamp that a drain took off, until the next Configure.
    #[serde(default)]
    pub drained: Option<Stamp>,
    /// The Configure that it still names when its stamp has been removed, and no drain has left its mark.
    #[serde(default)]
    pub removed_stamp: Option<OperationId>,
    /// Whether a Configure of ours has stamped it, even if the stamp's cluster is no longer known.
    #[serde(default)]
    pub was_ever_stamped: bool,
    /// How many volumes are attached, besides one that it boots from.
    #[serde(default)]
    pub data_volumes: usize,
    /// A host key that it has made, until its next stamp says that this has replaced the one in `origin`.
    #[serde(default)]
    pub new_host_key: Option<HostKey>,
    /// The Configure for which it last got a new disk.
    #[serde(default)]
    pub rebuilt_for: Option<OperationId>,
    /// Absent if it boots from a volume.
    #[serde(default)]
    pub image: Option<String>,
}

/// Nova's statuses, grouped by what we do about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Active,
    Building,
    /// Rebooting, migrating and the like: wait.
    #[serde(rename = "Passing")]
    InTransition,
    /// One action brings it back.
    #[serde(rename = "Dormant")]
    Stopped(Wake),
    /// A person is working on it: leave it alone.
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
    /// From its user data, for all we know.
    #[default]
    Given,
    /// The server made it, but may still show this older one.
    Replacing(HostKey),
    /// The server made it, and shows it.
    Own,
}

/// The ids that a launch needs, looked up from an offering's names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolvedIds {
    pub flavor: String,
    pub image: String,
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
    /// It has our name and this other store's id.
    Disputed(&'a StoreId),
    Theirs,
}

impl KeyState {
    pub fn is_given(&self) -> bool {
        *self == Self::Given
    }
}

impl Stamp {
    /// Whether a server that shows this stamp agrees with one on record. The Go provider and people name no operation.
    pub fn confirms(&self, recorded: &Self) -> bool {
        self.cluster_as_metadata() == recorded.cluster_as_metadata()
            && (self.operation.is_none()
                || recorded.operation.is_none()
                || self.operation == recorded.operation)
    }

    /// As much as fits. Nova's database takes neither control characters nor those past 16 bits, so they are
    /// percent-encoded.
    pub fn cluster_as_metadata(&self) -> String {
        let mut encoded = String::new();
        for c in self.cluster.as_str().chars() {
            let mut part = c.to_string();
            if c == '%' || c.is_control() || c.len_utf8() == 4 {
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
        match &server.origin {
            Some(origin) if origin.owner == self.provider => match &origin.store {
                Some(store)
                    if self.store.as_ref() != Some(store) && !self.adopted.contains(store) =>
                {
                    Owner::Disputed(store)
                }
                _ => Owner::Ours(origin),
            },
            _ => Owner::Theirs,
        }
    }
}

impl Server {
    /// One of which nothing more is known.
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
        }
    }

    /// As its marks have it. The key is empty if it has none.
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

    /// Whether that Configure was the last to stamp it, and no drain has left its mark since.
    pub fn was_stamped_by(&self, ours: &Stamp) -> bool {
        match &self.stamp {
            Some(shown) => shown.operation.is_some() && shown.confirms(ours),
            None => self.removed_stamp.is_some() && self.removed_stamp == ours.operation,
        }
    }

    pub fn error(&self) -> String {
        format!(
            "server {} is in ERROR: {}",
            self.id,
            self.fault.as_deref().unwrap_or("Nova gives no reason")
        )
    }

    /// Whether it is gone, or on its way.
    pub fn is_leaving(&self) -> bool {
        matches!(self.status, Status::Deleting | Status::Deleted)
    }
}

/// Whether the cloud's message says that a quota is used up. Nova's "maximum number of retries" does not.
pub fn tells_of_quota(message: &str) -> bool {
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
    /// How many of them carry a cluster stamp.
    pub in_clusters: usize,
}
