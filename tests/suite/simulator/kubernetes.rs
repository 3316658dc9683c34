//! As much of a Kubernetes API server as a join and a drain need. A Node that is not cordoned
//! always has a pod.

use serde_json::{Value, json};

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
        json!({ "metadata": {}, "items": items.collect::<Value>() }),
    )
}

fn merge(into: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields
            .iter()
            .for_each(|(name, value)| merge(&mut into[name], value)),
        None => *into = patch.clone(),
    }
}

impl Server {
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
    /// A Node's one pod has the Node's name.
    pub(super) fn kubernetes(&mut self, cluster: &str, path: &[&str], asked: &Asked) -> Answer {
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
        let guest = members
            .find(|server| server.name == name)
            .map(|server| &mut server.guest);
        if path == ["api", "v1", "pods"] {
            let pod = json!({ "metadata": { "name": name, "namespace": "shop", "uid": name } });
            return list(
                guest
                    .filter(|guest| guest.may_run_pods)
                    .map(|_| pod)
                    .into_iter(),
            );
        }
        let Some(guest) = guest else {
            return (
                404,
                json!({ "status": "Failure", "reason": "NotFound", "message": "not found", "code": 404 }),
            );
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
