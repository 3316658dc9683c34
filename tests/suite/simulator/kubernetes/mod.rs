//! As much of a Kubernetes API server as a join, a drain and a repair need. A Node that is not
//! cordoned always has a pod.

pub mod health;
pub mod watch;

use serde_json::{Value, json};

use self::health::{PodNetwork, Takedown};
use super::{Answer, Asked, Cloud, Server};

pub(super) fn new_node(name: &str, server: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": {} }, "spec": {},
        "status": {
            "conditions": [{ "type": "Ready", "status": "True" }],
            "allocatable": { "cpu": "2", "memory": "6Gi", "ephemeral-storage": "45Gi", "pods": "110" },
            "nodeInfo": { "systemUUID": server },
        },
    })
}

fn list(items: impl Iterator<Item = Value>) -> Answer {
    (
        200,
        json!({ "metadata": { "resourceVersion": watch::version_now() }, "items": items.collect::<Value>() }),
    )
}

fn refusal(code: u16, message: &str) -> Answer {
    let reason = if code == 404 { "NotFound" } else { "" };
    (
        code,
        json!({ "status": "Failure", "reason": reason, "message": message, "code": code }),
    )
}

pub(super) fn merge(into: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(name, value)| merge(&mut into[name], value)),
        None => *into = patch.clone(),
    }
}

impl Server {
    /// A Node's one pod has the Node's name.
    fn pod(&self) -> Option<Value> {
        let phase = if self.guest.pod_network == PodNetwork::Works {
            "Running"
        } else {
            "Pending"
        };
        let tolerations = if self.guest.pod_tolerates_cordon {
            json!([{ "operator": "Exists" }])
        } else {
            json!([])
        };
        self.guest.may_run_pods.then(|| {
            json!({
                "metadata": { "name": self.name, "namespace": "shop", "uid": self.name },
                "spec": { "nodeName": self.name, "containers": [], "tolerations": tolerations },
                "status": { "phase": phase },
            })
        })
    }

    /// As BigFleet's operator does, before the shard sends a Drain.
    pub fn cordon_and_evict(&mut self) {
        if let Some((_, node)) = &mut self.guest.node {
            node["spec"]["unschedulable"] = true.into();
            self.guest.may_run_pods = false;
        }
    }

    /// Behind the provider's back.
    pub fn uncordon_by_hand(&mut self) {
        if let Some((_, node)) = &mut self.guest.node {
            node["spec"]["unschedulable"] = false.into();
            self.guest.may_run_pods = true;
            self.was_harmed = true;
        }
    }
}

impl Cloud {
    pub(super) fn kubernetes(&mut self, cluster: &str, path: &[&str], asked: &Asked) -> Answer {
        let selector = asked.query.get("fieldSelector").map_or("", String::as_str);
        let has_fault = |server: &&Server| server.guest.pod_network != PodNetwork::Works;
        match path {
            _ if self.clusters_away.contains(cluster) => refusal(503, "the API server is away"),
            ["api", "v1", "pods"] if selector.contains("Pending") => list(
                self.members(cluster)
                    .filter(has_fault)
                    .filter_map(Server::pod),
            ),
            [.., "events"] => {
                let has_failed = |server: &&Server| {
                    server.guest.pod_network == PodNetwork::Broken
                        && selector.contains(&format!("={},", server.name))
                };
                list(
                    self.members(cluster)
                        .filter(has_failed)
                        .map(|_| json!({ "metadata": {}, "involvedObject": {} })),
                )
            }
            [.., "eviction"] if self.blocks_evictions => {
                refusal(429, "it would violate the pod's disruption budget")
            }
            ["api", "v1", "nodes", name] => {
                let serving = self
                    .members(cluster)
                    .find(|server| server.name == *name && server.is_serving());
                let serving = serving.map(|server| server.id.clone());
                let answer = self.on_nodes_and_pods(cluster, path, asked);
                if let Some(id) = serving.filter(|id| !self.server(id).is_serving()) {
                    self.note_takedown(&id, Takedown::Cordon);
                }
                answer
            }
            _ => self.on_nodes_and_pods(cluster, path, asked),
        }
    }

    fn on_nodes_and_pods(&mut self, cluster: &str, path: &[&str], asked: &Asked) -> Answer {
        let is_member = |server: &&mut Server| {
            server
                .guest
                .node
                .as_ref()
                .is_some_and(|(name, _)| name == cluster)
        };
        let mut members = self.servers.iter_mut().rev().filter(is_member);
        let name = match path {
            ["api", "v1", "nodes"] => {
                return list(members.filter_map(|server| Some(server.guest.node.clone()?.1)));
            }
            ["api", "v1", "nodes", name] | [.., "pods", name, "eviction"] => name,
            ["api", "v1", "pods"] => {
                asked.query["fieldSelector"].trim_start_matches("spec.nodeName=")
            }
            _ => return list(std::iter::empty()),
        };
        let server = members.find(|server| server.name == name);
        if path == ["api", "v1", "pods"] {
            return list(server.and_then(|server| server.pod()).into_iter());
        }
        let Some(Server { guest, .. }) = server else {
            return refusal(404, "not found");
        };
        let node = &mut guest.node.as_mut().unwrap().1;
        if asked.method == "PATCH" {
            merge(node, &asked.body);
        }
        let is_cordoned = node["spec"]["unschedulable"] == true;
        guest.may_run_pods = !is_cordoned || (guest.may_run_pods && asked.method != "POST");
        let shown = node.clone();
        guest.node.take_if(|_| asked.method == "DELETE");
        (200, shown)
    }
}
