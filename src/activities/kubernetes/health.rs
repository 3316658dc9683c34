//! Finds what is wrong with one Node, in the same way on either route.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{
    access::ClusterAccess,
    nodes, pods,
    search::{Search, find_node},
};
use crate::{
    activities::{Hosts, Member, Outcome, probes},
    domain::upkeep::health::{EXEMPT_ANNOTATION, NodeHealth, Symptom},
};

/// Each costs a request, and a broken network fails them all.
const MAX_PODS_ASKED_ABOUT: usize = 3;

pub async fn read(
    access: &dyn ClusterAccess,
    hosts: &dyn Hosts,
    member: Member<'_>,
    conditions: &[String],
) -> Outcome<NodeHealth> {
    let Search::Found(node) = find_node(access, member).await? else {
        return Ok(NodeHealth {
            is_exempt: false,
            symptom: Some(explain_missing_node(hosts, member).await),
        });
    };
    let mut health = of_node_alone(&node, conditions);
    if health.symptom.is_none() {
        health.symptom = symptom_of_pods(access, &node).await?;
    }
    Ok(health)
}

/// What the Node shows without its pods.
pub fn of_node_alone(node: &Node, conditions: &[String]) -> NodeHealth {
    let annotation = node.annotations().get(EXEMPT_ANNOTATION);
    let symptom = if nodes::is_ready(node) {
        nodes::true_condition(node, conditions).map(Symptom::Condition)
    } else {
        Some(Symptom::NotReady(nodes::readiness(node)))
    };
    NodeHealth {
        is_exempt: annotation.is_some_and(|value| !value.eq_ignore_ascii_case("false")),
        symptom,
    }
}

async fn symptom_of_pods(access: &dyn ClusterAccess, node: &Node) -> Outcome<Option<Symptom>> {
    let mut placed = access.pods(&node.name_any()).await?;
    if nodes::is_cordoned(node) && !placed.iter().any(pods::must_leave) {
        return Ok(Some(Symptom::CordonedAndEmpty));
    }
    placed.retain(pods::needs_pod_network);
    if placed.is_empty() || placed.iter().any(pods::has_started) {
        return Ok(None);
    }
    let mut has_sandbox_failed = false;
    for pod in placed.iter().take(MAX_PODS_ASKED_ABOUT) {
        has_sandbox_failed = has_sandbox_failed || access.has_sandbox_failed(pod).await?;
    }
    Ok(Some(Symptom::PodsNotStarting { has_sandbox_failed }))
}

/// A kubelet whose Node was deleted ends its pods. If the pods run on, then our kubeconfig may be for
/// the wrong cluster, or the Node may have a name that we cannot guess.
async fn explain_missing_node(hosts: &dyn Hosts, member: Member<'_>) -> Symptom {
    match probes::workload(hosts, member.target).await {
        Ok(workload) if workload.has_kubelet && workload.has_containers => {
            Symptom::NotFound("its server runs a kubelet and pods".into())
        }
        Ok(_) => Symptom::Vanished,
        Err(fault) => Symptom::NotFound(format!(
            "its server cannot be asked what it runs: {}",
            fault.cause()
        )),
    }
}
