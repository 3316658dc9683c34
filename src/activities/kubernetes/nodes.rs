//! What a Node object tells us.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::ResourceExt;
use uuid::Uuid;

use crate::domain::{machine::Host, node::NodeFacts};

const MILLIS_PER_SECOND: u64 = 1000;

/// Whether this Node is that server's. Nova gives a guest its server's id as its system UUID.
pub fn belongs_to(node: &Node, host: &Host) -> bool {
    let system_uuid = node
        .status
        .as_ref()
        .and_then(|status| status.node_info.as_ref())
        .map(|info| info.system_uuid.as_str());
    let provider_id = node
        .spec
        .as_ref()
        .and_then(|spec| spec.provider_id.as_ref()?.rsplit('/').next());
    let node_ids: Vec<_> = [system_uuid, provider_id]
        .into_iter()
        .flatten()
        .filter_map(|id| Uuid::parse_str(id).ok())
        .collect();
    match Uuid::parse_str(host.server.as_str()) {
        // Old firmware shows the first three groups with their bytes reversed.
        Ok(server_id) if !node_ids.is_empty() => {
            node_ids.contains(&server_id)
                || node_ids.contains(&Uuid::from_bytes_le(server_id.into_bytes()))
        }
        // An earlier server of this name sent its last heartbeat before this server was created.
        _ => ready_condition(node)
            .and_then(|ready| ready.last_heartbeat_time.as_ref())
            .is_none_or(|heartbeat| {
                heartbeat.0.as_second().unsigned_abs() >= host.born / MILLIS_PER_SECOND
            }),
    }
}

fn all_conditions(node: &Node) -> impl Iterator<Item = &NodeCondition> {
    node.status
        .iter()
        .filter_map(|status| status.conditions.as_ref())
        .flatten()
}

fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    all_conditions(node).find(|condition| condition.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    ready_condition(node).is_some_and(|ready| ready.status == "True")
}

/// Whether the Node's kubelet reports, and so can still end pods.
pub fn is_alive(node: &Node) -> bool {
    ready_condition(node).is_some_and(|ready| ready.status != "Unknown")
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec
        .as_ref()
        .and_then(|spec| spec.unschedulable)
        .unwrap_or(false)
}

pub fn has_provider_id(node: &Node) -> bool {
    node.spec
        .as_ref()
        .is_some_and(|spec| spec.provider_id.is_some())
}

pub fn facts(node: &Node) -> NodeFacts {
    let allocatable = node
        .status
        .iter()
        .filter_map(|status| status.allocatable.as_ref())
        .flatten();
    let taints = node
        .spec
        .iter()
        .filter_map(|spec| spec.taints.as_ref())
        .flatten();
    NodeFacts {
        labels: node.labels().clone(),
        allocatable: allocatable
            .map(|(resource, amount)| (resource.clone(), amount.0.clone()))
            .collect(),
        taints: taints.map(|taint| taint.key.clone()).collect(),
        is_cordoned: is_cordoned(node),
    }
}

/// Sorted by name, since a Node lists its volumes in no fixed order.
pub fn attached_volumes(node: &Node) -> Vec<String> {
    let volumes = node
        .status
        .iter()
        .filter_map(|status| status.volumes_attached.as_ref())
        .flatten();
    let mut names: Vec<_> = volumes.map(|volume| volume.name.clone()).collect();
    names.sort();
    names
}

pub fn readiness(node: &Node) -> String {
    ready_condition(node).map_or_else(|| "its kubelet has not reported".into(), describe)
}

/// The first of these types of condition that is True.
pub fn true_condition(node: &Node, types: &[String]) -> Option<String> {
    let is_named = |condition: &&NodeCondition| {
        types
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&condition.type_))
    };
    all_conditions(node)
        .filter(is_named)
        .find(|condition| condition.status == "True")
        .map(describe)
}

pub fn conditions(node: &Node) -> String {
    all_conditions(node)
        .map(describe)
        .collect::<Vec<_>>()
        .join("\n")
}

fn describe(condition: &NodeCondition) -> String {
    let why: Vec<_> = [&condition.reason, &condition.message]
        .into_iter()
        .filter_map(Option::as_deref)
        .collect();
    let state = format!("{}={}", condition.type_, condition.status);
    if why.is_empty() {
        state
    } else {
        format!("{state} ({})", why.join(": "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn attached_volumes_are_listed_by_name() {
        let volumes = ["b", "a"].map(|name| json!({ "name": name, "devicePath": "" }));
        let node =
            serde_json::from_value(json!({ "status": { "volumesAttached": volumes } })).unwrap();
        assert_eq!(attached_volumes(&node), ["a", "b"]);
    }
}
