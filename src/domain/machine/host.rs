//! What a machine's record knows about its server.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis,
    build::Build,
    ids::{MachineId, OperationId, ServerId},
    server::{HostKey, KeyState, Server, Stamp},
};

/// Each costs about 70 bytes of Redis's memory.
const MAX_EARLIER_STAMPS: usize = 8;

/// A machine's server, and how to reach it safely.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Host {
    pub server: ServerId,
    /// The pin belongs to the server, never to its address, which the cloud hands out again.
    pub key: HostKey,
    #[serde(default, skip_serializing_if = "KeyState::is_given")]
    pub key_state: KeyState,
    /// The key of the disk that a rebuild replaced. A late write can put it back in the metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_key: Option<HostKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// When our Create took the server, on Redis's clock. It is 0 for a server that we found.
    #[serde(default)]
    pub born: Millis,
    /// The server's name, if it is not the machine's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name of the server's Node, once we have seen the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The latest stamp that we put on the server. The record keeps the stamp after a drain has
    /// cleared it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
    /// The pods that came after the join in `stamp` have been evicted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_drained: bool,
    /// The cluster's last answer since the drain showed pods, or did not rule them out. So silence
    /// no longer means that the server is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_in_use: bool,
    /// The latest Configure whose pods have been evicted. Its stamp and the mark of its drain may
    /// still show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_drained: Option<OperationId>,
    /// The stamps before `stamp`, the newest first, all of them drained. A stalled worker's write of
    /// one can reach Nova several joins later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_stamps: Vec<Stamp>,
    /// The path of the hook that a Configure has started, until the Configure succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    /// We found the server already running, and have not configured it since. So the server may
    /// have a past that we do not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_found: bool,
    /// The Configure that the server named when we found it, with a stamp or without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_configure: Option<OperationId>,
    /// The reset hook has run since the last join, so the server's `kubectl` has no credentials.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reset: bool,
    /// The latest drain could not reach the server to run the reset hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_reset: bool,
    /// The id of the image that we launched the server from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The public half of a token that we may have made in the server's cluster, and have not yet
    /// deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_token_id: Option<String>,
    /// How the Node differed from what we list, at the last join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// `None` for a server that an earlier version launched, until the reconciler has read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_from: Option<Build>,
    /// Set as the Replace workflow begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub reason: RemovalReason,
    pub why: String,
    /// The Node has been emptied, and the stamp has been dealt with.
    #[serde(default)]
    pub has_left_cluster: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RemovalReason {
    Repair,
    Roll,
    Decommission,
}

impl Host {
    pub fn new(server: ServerId, key: HostKey) -> Self {
        Self {
            server,
            key,
            key_state: KeyState::Given,
            address: None,
            born: 0,
            name: None,
            node: None,
            stamp: None,
            is_drained: false,
            may_be_in_use: false,
            last_drained: None,
            earlier_stamps: Vec::new(),
            former_key: None,
            hook: None,
            was_found: false,
            found_configure: None,
            is_reset: false,
            needs_reset: false,
            image: None,
            join_token_id: None,
            differences: Vec::new(),
            built_from: None,
            removal: None,
        }
    }

    /// The record of a server that we launched, and that no Configure has reached.
    pub fn launched(machine: &MachineId, server: &Server, key: HostKey) -> Self {
        Self {
            address: server.address,
            name: Some(server.name.clone()).filter(|name| name != machine.as_str()),
            ..Self::new(server.id.clone(), key)
        }
    }

    /// The record of a server that we found running. The server's metadata gives its past.
    pub fn found(machine: &MachineId, server: &Server) -> Self {
        let (key, key_state) = server.pin();
        let stamped_by = Stamp::configure_of(server.stamp.as_ref()).cloned();
        Self {
            key_state,
            stamp: server.stamp.clone().or_else(|| server.drained.clone()),
            is_drained: server.stamp.is_none() && server.drained.is_some(),
            last_drained: Stamp::configure_of(server.drained.as_ref()).cloned(),
            was_found: true,
            found_configure: stamped_by.or_else(|| server.removed_stamp.clone()),
            ..Self::launched(machine, server, key)
        }
    }

    /// When a server that Nova shows as deleted went, on Redis's clock. `None` if we did not see it
    /// launched.
    pub fn end_of(&self, deleted: &Server) -> Option<Millis> {
        let life = deleted.updated.checked_sub(deleted.created)?;
        (self.born > 0 && deleted.created > 0).then_some(self.born + life)
    }

    /// When the server was made, if that is known.
    pub fn created(&self) -> Option<Millis> {
        let by_nova = self.built_from.as_ref().and_then(|build| build.created);
        [Some(self.born), by_nova]
            .into_iter()
            .flatten()
            .find(|time| *time > 0)
    }

    pub fn image_id(&self) -> Option<&str> {
        let built_from = self
            .built_from
            .as_ref()
            .and_then(|build| build.image.as_deref());
        built_from
            .or(self.image.as_deref())
            .filter(|id| !id.is_empty())
    }

    /// The image's name, or its id if the name is not known.
    pub fn image_in_words(&self) -> Option<&str> {
        self.built_from
            .as_ref()
            .and_then(|build| build.image_name.as_deref())
            .or(self.image_id())
    }

    /// The host keys that the server may show just now.
    pub fn accepted_keys(&self) -> Vec<&HostKey> {
        match &self.key_state {
            KeyState::Replacing(old) => vec![&self.key, old],
            KeyState::Given | KeyState::Own => vec![&self.key],
        }
    }

    /// False for an imported server that has not been read yet.
    pub fn has_pin(&self) -> bool {
        !self.key.0.is_empty()
    }

    pub fn server_name<'a>(&'a self, machine: &'a MachineId) -> &'a str {
        self.name.as_deref().unwrap_or(machine.as_str())
    }

    pub fn is_removed_for(&self, reason: RemovalReason) -> bool {
        self.removal
            .as_ref()
            .is_some_and(|removal| removal.reason == reason)
    }

    /// Whether we have evicted the pods that came after this Configure.
    pub fn has_drained(&self, configure: &OperationId) -> bool {
        self.last_drained.as_ref() == Some(configure) || self.earlier_stamp(configure).is_some()
    }

    pub fn earlier_stamp(&self, configure: &OperationId) -> Option<&Stamp> {
        self.earlier_stamps
            .iter()
            .find(|stamp| stamp.operation.as_ref() == Some(configure))
    }

    /// We found the server with its stamp removed. Only the server can say whether a drain did
    /// that.
    pub fn may_be_in_unknown_cluster(&self) -> bool {
        self.stamp.is_none() && self.found_configure.is_some()
    }

    /// Updates the pin from the server's metadata, because Nova gets each new host key before the
    /// record does. If Nova did not show the server to an import, the record has only the server's
    /// id, so this fills in the name and the Configure too.
    pub fn learn_pin(&mut self, machine: &MachineId, server: &Server) {
        let found = Self::found(machine, server);
        if !self.has_pin() {
            self.name.clone_from(&found.name);
            if self.found_configure.is_none() {
                self.found_configure.clone_from(&found.found_configure);
            }
        }
        let is_known = found.key == self.key || self.former_key.as_ref() == Some(&found.key);
        if found.has_pin() && !is_known {
            let old_key = std::mem::replace(&mut self.key, found.key);
            if self.key_state == KeyState::Own {
                self.former_key = Some(old_key);
            }
            self.key_state = found.key_state;
        }
    }

    pub fn note_drained(&mut self) {
        if let Some(configure) = Stamp::configure_of(self.stamp.as_ref()) {
            self.last_drained = Some(configure.clone());
        }
        self.is_drained = true;
        self.may_be_in_use = false;
    }

    /// A rebuild leaves nothing of the last cluster on the server.
    pub fn note_rebuilt(&mut self, image: Option<String>, offered: Build) {
        if let Some(build) = &mut self.built_from {
            if build.image != image {
                build.image_name = offered.image_name.filter(|_| offered.image == image);
            }
            build.image.clone_from(&image);
            build.user_data = offered.user_data;
        }
        self.node = None;
        self.image = image;
        self.is_reset = true;
        self.needs_reset = false;
        self.may_be_in_use = false;
    }

    pub fn note_joining(&mut self, stamp: Stamp) {
        // Only an IDLE machine joins, so the server has been drained from its last cluster, even if
        // an older record does not say so.
        self.note_drained();
        if let Some(earlier) = self.stamp.replace(stamp) {
            self.earlier_stamps.insert(0, earlier);
            self.earlier_stamps.truncate(MAX_EARLIER_STAMPS);
        }
        self.is_drained = false;
        self.is_reset = false;
    }
}
