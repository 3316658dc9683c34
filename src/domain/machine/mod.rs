//! A machine, in a form that cannot hold a host or a cluster in the wrong state.

mod host;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::host::{Host, Removal, RemovalReason};
use super::{
    Millis,
    ids::{ClusterId, MachineId, ShardId},
    lifecycle::State,
    machine_spec::MachineSpec,
};

#[derive(Clone, Debug)]
pub struct Machine {
    pub id: MachineId,
    pub spec: Arc<MachineSpec>,
    pub phase: Phase,
    /// When the machine entered its state.
    pub since: Millis,
    /// A free slot that List leaves out, because its offering cannot deliver.
    pub is_withdrawn: bool,
    /// The shard that has the machine, or to which the free slot has been dealt. With `None`, the
    /// first shard has it.
    pub owner: Option<ShardId>,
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

/// The cluster that a machine serves, with the shard's notes on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub cluster: ClusterId,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
}

impl Machine {
    /// Why the Replace workflow has the machine, if it does.
    pub fn removal_reason(&self) -> Option<RemovalReason> {
        let removal = self.phase.host()?.removal.as_ref()?;
        (self.phase.state() == State::Draining).then_some(removal.reason)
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

    /// The server of a machine that serves a cluster or may yet do so, and is not being replaced.
    pub fn serving_host(&self) -> Option<&Host> {
        let is_serving = matches!(
            self.state(),
            State::Idle | State::Configuring | State::Configured | State::Draining
        );
        self.host()
            .filter(|host| is_serving && host.removal.is_none())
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

#[cfg(test)]
impl Machine {
    /// A b2-7 that entered its state at the time 0.
    pub fn example(index: u32, state: State, change: impl Fn(&mut MachineSpec)) -> Self {
        use super::{
            ids::{Region, ServerId},
            offering::{CloudFacts, OfferingSpec, Price},
            server::HostKey,
        };

        let offering = OfferingSpec::plain("b2-7", Region::new("GRA11"), Price::Fixed(1.0));
        let mut spec = offering.machine_spec(&CloudFacts::default());
        change(&mut spec);
        let host = Host::new(ServerId::new("server"), HostKey::default());
        let binding = Binding {
            cluster: ClusterId::new("prod"),
            metadata: BTreeMap::new(),
        };
        Self {
            id: MachineId::new(format!("ovh-b2-7-gra11-{index:03}-g1")),
            spec: spec.into(),
            phase: Phase::assemble(state, Some(host), Some(binding), Some(String::new())).unwrap(),
            since: 0,
            is_withdrawn: false,
            owner: None,
        }
    }
}
