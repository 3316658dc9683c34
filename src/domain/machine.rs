//! A machine, in a form that cannot hold a host or a cluster in the wrong state.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Millis,
    ids::{ClusterId, MachineId, OperationId, ServerId},
    lifecycle::State,
    machine_spec::MachineSpec,
    server::{HostKey, KeyState, Server, Stamp},
};

#[derive(Clone, Debug)]
pub struct Machine {
    pub id: MachineId,
    pub spec: Arc<MachineSpec>,
    pub phase: Phase,
    /// When it entered its state.
    pub since: Millis,
    /// A free slot that List leaves out, because its offering cannot deliver.
    pub is_withdrawn: bool,
}

#[derive(Clone, Debug)]
pub enum Phase {
    Speculative,
    Creating(Option<Host>),
    Idle(Host),
    Configuring(Host, Binding),
    Configured(Host, Binding),
    Draining(Host, Binding),
    Deleting(Host),
    Failed {
        host: Option<Host>,
        binding: Option<Binding>,
        error: String,
    },
}

/// A machine's server, and how to reach it safely.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Host {
    pub server: ServerId,
    /// The pin belongs to the server, never to its address, which the cloud hands out again.
    pub key: HostKey,
    #[serde(default, skip_serializing_if = "KeyState::is_given")]
    pub key_state: KeyState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// When our Create took it, on Redis's clock; 0 if we found it.
    #[serde(default)]
    pub born: Millis,
    /// The server's name, if it is not the machine's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its Node's name, once seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The latest stamp that we put on it. It stays here after a drain has cleared it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
    /// The pods of the life that `stamp` began have been evicted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_drained: bool,
    /// Pods have been seen on it since, so silence no longer says that it has none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_used_again: bool,
    /// The latest Configure whose pods have been evicted. Its stamp and the mark of its drain may still show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_drained: Option<OperationId>,
    /// The path of the hook that a Configure has begun with, until it succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,
    /// We found it already running, and have not configured it since, so it may have a past that we do not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_found: bool,
    /// The Configure that it named when we found it, with a stamp or without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_configure: Option<OperationId>,
    /// The reset hook has run since it last joined, so its `kubectl` has no credentials.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reset: bool,
    /// Its latest drain could not reach it to run the reset hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_reset: bool,
    /// The id of the image that we launched it from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The public half of a token that we may have made in its cluster, and have not yet deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join_token_id: Option<String>,
    /// How its Node differed from what we list, when it last joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
}

/// The cluster that a machine serves, with the shard's notes on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub cluster: ClusterId,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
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
            was_used_again: false,
            last_drained: None,
            hook: None,
            was_found: false,
            found_configure: None,
            is_reset: false,
            needs_reset: false,
            image: None,
            join_token_id: None,
            differences: Vec::new(),
        }
    }

    /// For a launch of our own, which no Configure has reached.
    pub fn launched(machine: &MachineId, server: &Server, key: HostKey) -> Self {
        Self {
            address: server.address,
            name: Some(server.name.clone()).filter(|name| name != machine.as_str()),
            ..Self::new(server.id.clone(), key)
        }
    }

    /// Takes the server's word for its past.
    pub fn found(machine: &MachineId, server: &Server) -> Self {
        let (key, key_state) = server.pin();
        let stamped_by = server
            .stamp
            .as_ref()
            .and_then(|stamp| stamp.operation.clone());
        Self {
            key_state,
            stamp: server.stamp.clone().or_else(|| server.drained.clone()),
            is_drained: server.stamp.is_none() && server.drained.is_some(),
            last_drained: server
                .drained
                .as_ref()
                .and_then(|stamp| stamp.operation.clone()),
            was_found: true,
            found_configure: stamped_by.or_else(|| server.removed_stamp.clone()),
            ..Self::launched(machine, server, key)
        }
    }

    /// Those that the server may show just now.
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

    /// Whether we have evicted the pods of the Configure that set this stamp.
    pub fn has_drained(&self, stamp: &Stamp) -> bool {
        stamp.operation.is_some() && stamp.operation == self.last_drained
    }

    /// We found it with its stamp removed. Only the server can say whether a drain did that.
    pub fn may_be_in_unknown_cluster(&self) -> bool {
        self.stamp.is_none() && self.found_configure.is_some()
    }

    /// Nova hears of each new host key before the record does. And an import knows only the id of a
    /// server that Nova did not show it.
    pub fn learn_pin(&mut self, machine: &MachineId, server: &Server) {
        let found = Self::found(machine, server);
        if !self.has_pin() {
            self.name.clone_from(&found.name);
            self.found_configure = self
                .found_configure
                .take()
                .or(found.found_configure.clone());
        }
        if found.has_pin() && found.key != self.key {
            self.key = found.key;
            self.key_state = found.key_state;
        }
    }

    pub fn note_drained(&mut self) {
        let operation = self
            .stamp
            .as_ref()
            .and_then(|stamp| stamp.operation.clone());
        self.last_drained = operation.or(self.last_drained.take());
        (self.is_drained, self.was_used_again) = (true, false);
    }

    /// Nothing of its last life is left on it.
    pub fn note_rebuilt(&mut self, image: Option<String>) {
        (self.node, self.image) = (None, image);
        (self.is_reset, self.needs_reset, self.was_used_again) = (true, false, false);
    }

    pub fn note_joining(&mut self, stamp: Stamp) {
        // Only an IDLE machine joins, so its last life was drained, though an earlier version kept no note of that.
        self.note_drained();
        (self.stamp, self.is_drained, self.is_reset) = (Some(stamp), false, false);
    }
}

impl Phase {
    /// `None` if a part that the state needs is missing.
    pub fn assemble(
        state: State,
        host: Option<Host>,
        binding: Option<Binding>,
        error: Option<String>,
    ) -> Option<Self> {
        Some(match state {
            State::Speculative => Self::Speculative,
            State::Creating => Self::Creating(host),
            State::Idle => Self::Idle(host?),
            State::Configuring => Self::Configuring(host?, binding?),
            State::Configured => Self::Configured(host?, binding?),
            State::Draining => Self::Draining(host?, binding?),
            State::Deleting => Self::Deleting(host?),
            State::Failed => Self::Failed {
                host,
                binding,
                error: error?,
            },
        })
    }

    pub fn state(&self) -> State {
        match self {
            Self::Speculative => State::Speculative,
            Self::Creating(_) => State::Creating,
            Self::Idle(_) => State::Idle,
            Self::Configuring(..) => State::Configuring,
            Self::Configured(..) => State::Configured,
            Self::Draining(..) => State::Draining,
            Self::Deleting(_) => State::Deleting,
            Self::Failed { .. } => State::Failed,
        }
    }

    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Speculative => None,
            Self::Creating(host) | Self::Failed { host, .. } => host.as_ref(),
            Self::Idle(host)
            | Self::Deleting(host)
            | Self::Configuring(host, _)
            | Self::Configured(host, _)
            | Self::Draining(host, _) => Some(host),
        }
    }

    pub fn binding(&self) -> Option<&Binding> {
        match self {
            Self::Speculative | Self::Creating(_) | Self::Idle(_) | Self::Deleting(_) => None,
            Self::Configuring(_, binding)
            | Self::Configured(_, binding)
            | Self::Draining(_, binding) => Some(binding),
            Self::Failed { binding, .. } => binding.as_ref(),
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed { error, .. } => Some(error),
            _ => None,
        }
    }
}
