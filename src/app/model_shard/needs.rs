//! What a cluster's pods ask for, and how much of that a machine can hold.

use crate::{
    api::grpc::wire,
    domain::{
        node::{INSTANCE_TYPE_LABEL, ZONE_LABEL},
        pairs::Pairs,
        quantity,
    },
};

/// The pods of one cluster that have like constraints. Tolerations play no part.
#[derive(Clone, Debug, Default)]
pub struct Need {
    pub cluster: String,
    pub priority: u32,
    /// How many pods there are.
    pub replicas: usize,
    /// The largest request among the pods, key by key. With none, each pod takes a whole machine.
    pub unit: Pairs,
    /// The pods' `nodeSelector`.
    pub selector: Pairs,
    /// The keys by which the pods spread or keep together. A machine that lacks one is skipped.
    pub topology_keys: Vec<String>,
}

impl Need {
    /// A need for a number of machines of any kind.
    pub fn machines(cluster: &str, count: usize) -> Self {
        Self {
            cluster: cluster.into(),
            replicas: count,
            ..Self::default()
        }
    }

    /// How many of the pods the machine can hold. A resource that it does not list counts as zero.
    pub fn replicas_on(&self, machine: &wire::Machine) -> usize {
        let is_selected = self
            .selector
            .iter()
            .all(|(key, value)| label(machine, key) == Some(value));
        let has_keys = self
            .topology_keys
            .iter()
            .all(|key| label(machine, key).is_some());
        if !is_selected || !has_keys {
            return 0;
        }
        let fits = |(resource, request): (&String, &String)| {
            let listed = machine
                .allocatable
                .as_ref()
                .and_then(|all| all.resources.get(resource));
            let amount = listed
                .and_then(|amount| quantity::parse(amount))
                .unwrap_or(0);
            usize::try_from(amount.checked_div(quantity::parse(request)?)?).ok()
        };
        self.unit.iter().filter_map(fits).min().unwrap_or(1)
    }
}

fn label<'a>(machine: &'a wire::Machine, key: &str) -> Option<&'a String> {
    match key {
        INSTANCE_TYPE_LABEL => Some(&machine.instance_type),
        ZONE_LABEL => Some(&machine.zone),
        _ => machine.labels.get(key),
    }
}
