//! Whether a machine's Node is what we told the shard that it would be.

use super::{
    allocatable::MEASURED,
    ids::MachineId,
    machine::Host,
    machine_spec::{MachineSpec, REGION_LABEL},
    pairs::Pairs,
    quantity,
};

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
/// The kubelet or a cloud controller sets these labels as facts that others rely on, so we never
/// overwrite them.
const FACTUAL_LABELS: [&str; 6] = [
    HOSTNAME_LABEL,
    ZONE_LABEL,
    REGION_LABEL,
    INSTANCE_TYPE_LABEL,
    "kubernetes.io/arch",
    "kubernetes.io/os",
];
const STARTUP_TAINTS: [&str; 3] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
];
const MAX_LABEL_VALUE: usize = 63;

/// What a Node object says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeFacts {
    pub labels: Pairs,
    pub allocatable: Pairs,
    /// The key of each taint.
    pub taints: Vec<String>,
    pub is_cordoned: bool,
}

/// The host name that Nova derives from the server's name.
pub fn hostname(machine: &MachineId, host: Option<&Host>) -> String {
    let name = host.map_or(machine.as_str(), |host| host.server_name(machine));
    let name: String = name
        .replace(['.', '_', ' '], "-")
        .to_ascii_lowercase()
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || *c == '-')
        .take(MAX_LABEL_VALUE)
        .collect();
    name.trim_matches('-').into()
}

/// The name under which we have seen the machine's Node, or else the name that we expect.
pub fn name(machine: &MachineId, host: Option<&Host>) -> String {
    host.and_then(|host| host.node.clone())
        .unwrap_or_else(|| hostname(machine, host))
}

/// Every label that the shard uses to decide whether a pod fits this machine.
pub fn labels(machine_spec: &MachineSpec, node_name: &str) -> Pairs {
    let mut labels = machine_spec.labels.clone();
    for (key, value) in [
        (HOSTNAME_LABEL, node_name),
        (ZONE_LABEL, machine_spec.zone()),
        (INSTANCE_TYPE_LABEL, &machine_spec.flavor),
    ] {
        if is_label_value(value) {
            labels.insert(key.into(), value.into());
        }
    }
    labels
}

/// The rule for a label's key, after its domain, is the same.
pub fn is_label_value(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= MAX_LABEL_VALUE
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|c| is_alphanumeric(c) || "-_.".contains(c))
}

/// A kubelet that is given any other label in Kubernetes' own domains refuses to start.
pub fn kubelet_may_set(key: &str) -> bool {
    let is_kubelets =
        is_in_domain(key, "node.kubernetes.io") || is_in_domain(key, "kubelet.kubernetes.io");
    let is_reserved = is_in_domain(key, "kubernetes.io") || is_in_domain(key, "k8s.io");
    is_kubelets || FACTUAL_LABELS.contains(&key) || !is_reserved
}

/// A device plugin brings an extended resource, such as a GPU.
fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !is_in_domain(resource, "kubernetes.io")
}

fn is_in_domain(key: &str, domain: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else {
        return false;
    };
    prefix
        .strip_suffix(domain)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

impl NodeFacts {
    /// The labels in `listed` that the Node lacks, and the offering's own labels that the Node has
    /// with another value.
    pub fn labels_to_set(&self, listed: &Pairs) -> Pairs {
        let mut wanted = listed.clone();
        wanted.retain(|key, value| match self.labels.get(key) {
            Some(actual) => actual != value && !FACTUAL_LABELS.contains(&key.as_str()),
            None => true,
        });
        wanted
    }

    /// What still keeps a pod off a Node that is Ready.
    pub fn obstacles(&self, machine_spec: &MachineSpec) -> Vec<String> {
        let mut obstacles = Vec::new();
        for key in &self.taints {
            if STARTUP_TAINTS.contains(&key.as_str()) || machine_spec.startup_taints.contains(key) {
                obstacles.push(format!("the taint {key} to go"));
            }
        }
        obstacles.dedup();
        for (resource, listed) in &machine_spec.allocatable {
            if is_extended(resource)
                && quantity::is_positive(listed)
                && !quantity::is_positive(self.amount_of(resource))
            {
                obstacles.push(format!("{resource} to be above 0"));
            }
        }
        obstacles
    }

    /// Each way in which the Node falls short of what we list, with what to set. Having more does
    /// no harm.
    pub fn differences(&self, machine_spec: &MachineSpec, node_name: &str) -> Vec<String> {
        let mut differences = Vec::new();
        for (resource, listed) in &machine_spec.allocatable {
            let is_unreported =
                MEASURED.contains(&resource.as_str()) && !self.allocatable.contains_key(resource);
            let actual = self.amount_of(resource);
            if !is_unreported && quantity::parse(actual) < quantity::parse(listed) {
                let cure = if is_extended(resource) && !quantity::is_positive(actual) {
                    "check its device plugin".into()
                } else {
                    format!("set `allocatable: {{{resource}: {actual}}}` in the offering")
                };
                differences.push(format!(
                    "its Node has {actual} of {resource}, where we list {listed}: {cure}"
                ));
            }
        }
        for (key, listed) in labels(machine_spec, node_name) {
            match self.labels.get(&key) {
                Some(actual) if *actual == listed => {}
                Some(actual) => {
                    let cure = cure_for_label(&key, actual);
                    differences.push(format!(
                        "its Node has the label {key}={actual}, where we list {listed}: {cure}"
                    ));
                }
                None => differences.push(format!(
                    "its Node lacks the label {key}={listed}: add it with `kubectl label`"
                )),
            }
        }
        differences
    }

    fn amount_of(&self, resource: &str) -> &str {
        self.allocatable.get(resource).map_or("0", String::as_str)
    }
}

fn cure_for_label(key: &str, actual: &str) -> String {
    match key {
        ZONE_LABEL => format!("set `zone: {actual}` in the offering"),
        HOSTNAME_LABEL | INSTANCE_TYPE_LABEL => {
            "stop the hook, or whatever else sets it, from doing so".into()
        }
        _ => {
            format!("set `labels: {{{key}: {actual}}}` in the offering, or stop what overwrites it")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        ids::Region,
        offering::{CloudFacts, OfferingSpec, Price},
        pairs::pairs,
    };

    fn gpu_spec() -> MachineSpec {
        let mut spec = OfferingSpec::plain("t2-45", Region::new("GRA11"), Price::Fixed(1.0));
        spec.labels = pairs([("team", "batch")]);
        spec.startup_taints = vec!["node.cilium.io/agent-not-ready".into()];
        spec.machine_spec(&CloudFacts::default())
    }

    fn as_listed(machine_spec: &MachineSpec) -> NodeFacts {
        NodeFacts {
            is_cordoned: false,
            labels: labels(machine_spec, "node-1"),
            allocatable: machine_spec.allocatable.clone(),
            taints: Vec::new(),
        }
    }

    #[test]
    fn only_startup_taints_and_missing_devices_are_waited_for() {
        let machine_spec = gpu_spec();
        let mut node = as_listed(&machine_spec);
        node.taints = vec!["dedicated".into()];
        assert_eq!(node.obstacles(&machine_spec), [""; 0]);

        node.taints.extend([
            "node.kubernetes.io/not-ready".into(),
            "node.cilium.io/agent-not-ready".into(),
        ]);
        node.allocatable.insert("nvidia.com/gpu".into(), "0".into());
        let expected = [
            "the taint node.kubernetes.io/not-ready to go",
            "the taint node.cilium.io/agent-not-ready to go",
            "nvidia.com/gpu to be above 0",
        ];
        assert_eq!(node.obstacles(&machine_spec), expected);
    }

    #[test]
    fn an_offerings_label_is_put_right_and_a_cloud_controllers_is_reported() {
        let machine_spec = gpu_spec();
        let mut node = as_listed(&machine_spec);
        assert_eq!(node.differences(&machine_spec, "node-1"), [""; 0]);

        node.labels.remove(REGION_LABEL);
        node.labels
            .extend(pairs([("team", "web"), (ZONE_LABEL, "nova")]));
        let to_set = node.labels_to_set(&labels(&machine_spec, "node-1"));
        assert_eq!(to_set, pairs([("team", "batch"), (REGION_LABEL, "GRA11")]));

        node.labels.extend(to_set);
        node.allocatable.extend(pairs([
            ("cpu", "14"),
            ("memory", "1Ti"),
            ("nvidia.com/gpu", "0"),
        ]));
        let expected = [
            "its Node has 14 of cpu, where we list 15: \
             set `allocatable: {cpu: 14}` in the offering",
            "its Node has 0 of nvidia.com/gpu, where we list 1: check its device plugin",
            "its Node has the label topology.kubernetes.io/zone=nova, where we list GRA11: \
             set `zone: nova` in the offering",
        ];
        assert_eq!(node.differences(&machine_spec, "node-1"), expected);
    }

    #[test]
    fn a_kubelet_is_given_no_label_that_it_would_refuse() {
        for key in [
            "team",
            "notkubernetes.io/a",
            "node.kubernetes.io/pool",
            "a.kubelet.kubernetes.io/b",
            ZONE_LABEL,
        ] {
            assert!(kubelet_may_set(key), "{key}");
        }
        for key in [
            "node-role.kubernetes.io/worker",
            "kubernetes.io/role",
            "a.k8s.io/b",
            "topology.kubernetes.io/rack",
        ] {
            assert!(!kubelet_may_set(key), "{key}");
        }
    }
}
