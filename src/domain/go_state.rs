//! The Go provider's state file, which we read to take its place and write to give it back.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    call::Token,
    ids::{ClusterId, MachineId, OperationId, Region, ServerId},
    lifecycle::{CallKind, State},
    machine::{Binding, Machine},
    machine_spec::MachineSpec,
    offering::LaunchOptions,
    pairs::Pairs,
    slot::Slot,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GoState {
    #[serde(deserialize_with = "null_as_empty")]
    pub machines: Vec<GoMachine>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub fences: Vec<GoFence>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub ops: Vec<GoOperation>,
    #[serde(default)]
    pub rev: i64,
    #[serde(default)]
    pub next_op: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct GoMachine {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(serialize_with = "capitalised", deserialize_with = "any_case")]
    pub state: State,
    pub host: GoHost,
    pub instance_type: String,
    pub zone: String,
    #[serde(default)]
    pub capacity_type: String,
    pub price_per_hour: f64,
    #[serde(default)]
    pub interruption_probability: f64,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub resources: Pairs,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub allocatable: Pairs,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub labels: Pairs,
    #[serde(default)]
    pub cluster: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub shard_metadata: Pairs,
    #[serde(default)]
    pub last_error: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct GoHost {
    pub provider: String,
    pub r#ref: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GoFence {
    pub shard_id: String,
    #[serde(default)]
    pub machine_id: String,
    pub epoch: i64,
    pub sequence: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GoOperation {
    pub machine_id: String,
    pub kind: String,
    pub operation_id: String,
}

/// Go writes an empty map or slice as `null`.
fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn any_case<'de, D: Deserializer<'de>>(from: D) -> Result<State, D::Error> {
    let word = String::deserialize(from)?;
    word.parse()
        .map_err(|_| serde::de::Error::custom(format!("{word:?} is not a machine's state")))
}

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn capitalised<S: Serializer>(state: &State, to: S) -> Result<S::Ok, S::Error> {
    let word: &str = state.into();
    to.serialize_str(&format!("{}{}", &word[..1], word[1..].to_lowercase()))
}

impl GoState {
    /// Refuses what no Go provider writes, and what would give the shard a bad record.
    pub fn check(&self) -> Result<(), String> {
        let mut ids = std::collections::HashSet::new();
        let is_bad = |it: &&GoMachine| {
            it.id.is_empty()
                || !ids.insert(it.id.clone())
                || (it.server().is_some() && it.price_per_hour <= 0.0)
        };
        self.machines.iter().find(is_bad).map_or(Ok(()), |it| {
            Err(format!(
                "has machine {:?} twice, or with no id or price; correct it",
                it.id
            ))
        })
    }

    pub fn marks(&self) -> HashMap<MachineId, Vec<Token>> {
        let mut marks: HashMap<_, Vec<_>> = HashMap::new();
        for GoFence {
            shard_id,
            machine_id,
            epoch,
            sequence,
        } in &self.fences
        {
            marks
                .entry(MachineId::new(machine_id))
                .or_default()
                .extend(Token::new(shard_id.clone(), *epoch, *sequence));
        }
        marks
    }

    pub fn operations(&self) -> HashMap<MachineId, Vec<(CallKind, OperationId)>> {
        let mut operations: HashMap<_, Vec<_>> = HashMap::new();
        for GoOperation {
            machine_id,
            kind,
            operation_id,
        } in &self.ops
        {
            let latest = kind
                .parse()
                .ok()
                .map(|kind| (kind, OperationId::new(operation_id)));
            operations
                .entry(MachineId::new(machine_id))
                .or_default()
                .extend(latest);
        }
        operations
    }
}

impl GoMachine {
    /// A free slot takes back the id that the Go provider would give it.
    pub fn of(machine: &Machine, provider: &str) -> Self {
        let Machine {
            id, spec, phase, ..
        } = machine;
        let free_slot = Slot::of(id).filter(|_| phase.state() == State::Speculative);
        let host = phase.host().map(|host| GoHost {
            provider: provider.into(),
            r#ref: host.server.to_string(),
        });
        Self {
            id: free_slot.map_or_else(
                || id.to_string(),
                |it| {
                    format!(
                        "{provider}/OnDemand/{}/{}/{:03}",
                        spec.flavor, spec.region, it.index
                    )
                },
            ),
            state: phase.state(),
            host: host.unwrap_or_default(),
            instance_type: spec.flavor.clone(),
            zone: spec.region.to_string(),
            capacity_type: "OnDemand".into(),
            price_per_hour: spec.usd_per_hour,
            interruption_probability: 0.0,
            resources: spec.resources.clone(),
            allocatable: spec.allocatable.clone(),
            labels: spec.labels.clone(),
            cluster: phase
                .binding()
                .map(|binding| binding.cluster.to_string())
                .unwrap_or_default(),
            shard_metadata: phase
                .binding()
                .map(|binding| binding.metadata.clone())
                .unwrap_or_default(),
            last_error: phase.error().unwrap_or_default().into(),
        }
    }

    pub fn id(&self) -> MachineId {
        MachineId::new(&self.id)
    }

    pub fn region(&self) -> Region {
        Region::new(self.zone.to_uppercase())
    }

    pub fn server(&self) -> Option<ServerId> {
        (!self.host.r#ref.is_empty()).then(|| ServerId::new(&self.host.r#ref))
    }

    pub fn binding(&self) -> Option<Binding> {
        let binding = || Binding {
            cluster: ClusterId::new(&self.cluster),
            metadata: self.shard_metadata.clone(),
        };
        (!self.cluster.is_empty()).then(binding)
    }

    /// As the shard already knows it.
    pub fn spec(&self, launch_options: LaunchOptions) -> MachineSpec {
        MachineSpec {
            flavor: self.instance_type.clone(),
            region: self.region(),
            usd_per_hour: self.price_per_hour,
            resources: self.resources.clone(),
            allocatable: if self.allocatable.is_empty() {
                &self.resources
            } else {
                &self.allocatable
            }
            .clone(),
            labels: self.labels.clone(),
            launch_options,
            zone: None,
            startup_taints: Vec::new(),
            declared: Pairs::new(),
            ceilings: Pairs::new(),
        }
    }
}
