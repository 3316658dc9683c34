//! The Go provider's state file, which we read to take its place and write to give it back.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{
    call::Token,
    exchange::BUILT_IN_EUR_USD,
    flavor,
    ids::{ClusterId, MachineId, OperationId, Region, ServerId},
    lifecycle::{CallKind, State},
    machine::{Binding, Machine},
    machine_spec::MachineSpec,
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
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn any_case<'de, D: Deserializer<'de>>(deserializer: D) -> Result<State, D::Error> {
    let word = String::deserialize(deserializer)?;
    word.parse()
        .map_err(|_| de::Error::custom(format!("{word:?} is not a machine's state")))
}

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
fn capitalised<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    let word: &str = state.into();
    let (initial, rest) = word.split_at(1);
    serializer.serialize_str(&format!("{initial}{}", rest.to_lowercase()))
}

impl GoState {
    /// Refuses what no Go provider writes, and what would give the shard a bad record.
    pub fn check(&self) -> Result<(), String> {
        let mut seen_ids = HashSet::new();
        for machine in &self.machines {
            let is_duplicate = !seen_ids.insert(&machine.id);
            let lacks_price = machine.server().is_some() && machine.price_per_hour <= 0.0;
            if machine.id.is_empty() || is_duplicate || lacks_price {
                return Err(format!(
                    "has machine {:?} twice, or with no id or price; correct it",
                    machine.id
                ));
            }
        }
        Ok(())
    }

    pub fn marks(&self) -> HashMap<MachineId, Vec<Token>> {
        let mut marks: HashMap<_, Vec<_>> = HashMap::new();
        for fence in &self.fences {
            let tokens = marks.entry(MachineId::new(&fence.machine_id)).or_default();
            if let Some(token) = Token::new(fence.shard_id.clone(), fence.epoch, fence.sequence) {
                tokens.push(token);
            }
        }
        marks
    }

    pub fn operations(&self) -> HashMap<MachineId, Vec<(CallKind, OperationId)>> {
        let mut operations: HashMap<_, Vec<_>> = HashMap::new();
        for operation in &self.ops {
            let machine = MachineId::new(&operation.machine_id);
            let latest = operations.entry(machine).or_default();
            if let Ok(kind) = operation.kind.parse::<CallKind>() {
                latest.push((kind, OperationId::new(&operation.operation_id)));
            }
        }
        operations
    }
}

impl GoMachine {
    /// A free slot takes back the id that the Go provider would give it.
    pub fn of(machine: &Machine, provider: &str) -> Self {
        let spec = &machine.spec;
        let phase = &machine.phase;
        let id = match Slot::of(&machine.id) {
            Some(slot) if phase.state() == State::Speculative => format!(
                "{provider}/OnDemand/{}/{}/{:03}",
                spec.flavor, spec.region, slot.index
            ),
            _ => machine.id.to_string(),
        };
        // The Go provider has no Savings Plans, and takes no price of 0.
        let usd_per_hour = if spec.is_reserved {
            flavor::list_price(&spec.flavor, BUILT_IN_EUR_USD)
        } else {
            spec.usd_per_hour
        };
        let host = phase.host().map(|host| GoHost {
            provider: provider.into(),
            r#ref: host.server.to_string(),
        });
        Self {
            id,
            state: phase.state(),
            host: host.unwrap_or_default(),
            instance_type: spec.flavor.clone(),
            zone: spec.region.to_string(),
            capacity_type: "OnDemand".into(),
            price_per_hour: usd_per_hour,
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
        if self.cluster.is_empty() {
            return None;
        }
        Some(Binding {
            cluster: ClusterId::new(&self.cluster),
            metadata: self.shard_metadata.clone(),
        })
    }

    /// The machine spec that the shard already knows. `offered` is that of the machine's offering.
    pub fn spec(&self, offered: Option<&MachineSpec>) -> MachineSpec {
        MachineSpec {
            flavor: self.instance_type.clone(),
            region: self.region(),
            usd_per_hour: self.price_per_hour,
            resources: self.resources.clone(),
            allocatable: if self.allocatable.is_empty() {
                self.resources.clone()
            } else {
                self.allocatable.clone()
            },
            labels: self.labels.clone(),
            launch_options: offered
                .map(|spec| spec.launch_options.clone())
                .unwrap_or_default(),
            zone: None,
            startup_taints: Vec::new(),
            declared: Pairs::new(),
            ceilings: Pairs::new(),
            id_suffix: offered.and_then(|spec| spec.id_suffix.clone()),
            is_reserved: false,
            is_warm: false,
        }
    }
}
