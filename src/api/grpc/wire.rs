//! BigFleet's messages, and their translation to and from our own types.

use std::fmt;

use strum::VariantArray;

pub use self::generated::*;
use crate::domain::{
    call::{Blob, Call, Request, Token},
    ids::{ClusterId, MachineId},
    lifecycle::State,
    machine::{self, Binding, Phase},
    machine_spec::MachineSpec,
    node::{self, HOSTNAME_LABEL},
};

#[allow(clippy::pedantic)]
mod generated {
    tonic::include_proto!("bigfleet.v1alpha1");
}

pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");

impl fmt::Debug for ConfigureRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigureRequest")
            .field("machine_id", &self.machine_id)
            .finish_non_exhaustive()
    }
}

impl From<State> for MachineState {
    fn from(state: State) -> Self {
        match state {
            State::Speculative => Self::Speculative,
            State::Creating => Self::Creating,
            State::Idle => Self::Idle,
            State::Configuring => Self::Configuring,
            State::Configured => Self::Configured,
            State::Draining => Self::Draining,
            State::Deleting => Self::Deleting,
            State::Failed => Self::Failed,
        }
    }
}

impl Machine {
    /// `None` for a state that the contract lacks.
    pub fn our_state(&self) -> Option<State> {
        State::VARIANTS
            .iter()
            .copied()
            .find(|state| MachineState::from(*state) == self.state())
    }
}

pub fn machine(machine: &machine::Machine, provider: &str) -> Machine {
    with_spec(own_fields(machine, provider), &machine.spec)
}

/// The fields that differ between machines of one machine spec.
pub fn own_fields(machine: &machine::Machine, provider: &str) -> Machine {
    let phase = &machine.phase;
    let host = phase
        .host()
        .filter(|_| !matches!(phase, Phase::Creating(_)));
    Machine {
        host: host.map(|host| HostRef {
            provider: provider.into(),
            r#ref: host.server.to_string(),
        }),
        last_error: phase.error().unwrap_or_default().into(),
        cluster: phase
            .binding()
            .map(|binding| binding.cluster.to_string())
            .unwrap_or_default(),
        shard_metadata: phase
            .binding()
            .map(|binding| binding.metadata.clone())
            .unwrap_or_default(),
        labels: [(HOSTNAME_LABEL.into(), node::name(&machine.id, phase.host()))].into(),
        ..id_and_state(&machine.id, phase.state())
    }
}

pub fn id_and_state(id: &MachineId, state: State) -> Machine {
    Machine {
        id: id.to_string(),
        state: MachineState::from(state).into(),
        ..Machine::default()
    }
}

/// The fields that all machines of one machine spec have in common.
pub fn shared_fields(spec: &MachineSpec) -> Machine {
    with_spec(Machine::default(), spec)
}

fn with_spec(mut own: Machine, spec: &MachineSpec) -> Machine {
    for (key, value) in &spec.labels {
        own.labels
            .entry(key.clone())
            .or_insert_with(|| value.clone());
    }
    let capacity_type = if spec.is_listed_as_reserved() {
        CapacityType::Reserved
    } else {
        CapacityType::OnDemand
    };
    Machine {
        instance_type: spec.flavor.clone(),
        zone: spec.zone().into(),
        capacity_type: capacity_type.into(),
        price_per_hour: spec.usd_per_hour,
        resources: Some(Resources {
            resources: spec.resources.clone(),
        }),
        allocatable: Some(Resources {
            resources: spec.allocatable.clone(),
        }),
        ..own
    }
}

impl From<CreateRequest> for Call {
    fn from(message: CreateRequest) -> Self {
        Self {
            machine: MachineId::new(message.machine_id),
            token: Token::new(
                message.shard_id,
                message.shard_epoch,
                message.sequence_number,
            ),
            request: Request::Create,
        }
    }
}

impl From<ConfigureRequest> for Call {
    fn from(message: ConfigureRequest) -> Self {
        Self {
            machine: MachineId::new(message.machine_id),
            token: Token::new(
                message.shard_id,
                message.shard_epoch,
                message.sequence_number,
            ),
            request: Request::Configure {
                binding: Binding {
                    cluster: ClusterId::new(message.cluster_id),
                    metadata: message.shard_metadata,
                },
                blob: Blob(message.bootstrap_blob),
            },
        }
    }
}

impl From<DrainRequest> for Call {
    fn from(message: DrainRequest) -> Self {
        Self {
            machine: MachineId::new(message.machine_id),
            token: Token::new(
                message.shard_id,
                message.shard_epoch,
                message.sequence_number,
            ),
            request: Request::Drain {
                grace_seconds: message.grace_period_seconds,
            },
        }
    }
}

impl From<DeleteRequest> for Call {
    fn from(message: DeleteRequest) -> Self {
        Self {
            machine: MachineId::new(message.machine_id),
            token: Token::new(
                message.shard_id,
                message.shard_epoch,
                message.sequence_number,
            ),
            request: Request::Delete,
        }
    }
}
