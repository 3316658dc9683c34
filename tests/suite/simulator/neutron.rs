//! Neutron.

use serde_json::{Value, json};

use super::{Answer, Asked, Cloud};

impl Cloud {
    pub fn network(&mut self, name: &str) -> &mut Value {
        self.networks
            .iter_mut()
            .find(|network| network["name"] == name)
            .expect("the network exists")
    }

    /// As OVHcloud's is.
    pub fn open_default_group(&mut self) {
        self.security_groups[0]["security_group_rules"] =
            json!([{ "direction": "ingress", "remote_ip_prefix": null }]);
    }

    pub(super) fn neutron(&mut self, collection: &str, asked: &Asked) -> Answer {
        let passes = |resource: &&Value| {
            asked
                .query
                .iter()
                .all(|(field, wanted)| resource[field] == *wanted)
        };
        let filtered = |all: &[Value]| all.iter().filter(passes).cloned().collect::<Value>();
        match (asked.method.as_str(), collection) {
            ("GET", "networks") => (200, json!({ "networks": filtered(&self.networks) })),
            ("GET", "security-groups") => (
                200,
                json!({ "security_groups": filtered(&self.security_groups) }),
            ),
            ("GET", "ports") => {
                let ports = self.live().flat_map(|server| {
                    server.addresses().into_iter().map(|(network, address)| {
                        json!({ "device_id": server.id, "network_id": network, "fixed_ips": [{ "ip_address": address }] })
                    })
                });
                (
                    200,
                    json!({ "ports": filtered(&ports.collect::<Vec<_>>()) }),
                )
            }
            ("POST", "security-groups") => {
                let name = &asked.body["security_group"]["name"];
                self.security_groups
                    .push(json!({ "id": name, "name": name, "security_group_rules": [] }));
                (
                    201,
                    json!({ "security_group": self.security_groups.last() }),
                )
            }
            ("POST", "security-group-rules") => {
                let rule = &asked.body["security_group_rule"];
                let group = self
                    .security_groups
                    .iter_mut()
                    .find(|group| group["id"] == rule["security_group_id"]);
                group.unwrap()["security_group_rules"]
                    .as_array_mut()
                    .unwrap()
                    .push(rule.clone());
                (201, asked.body.clone())
            }
            _ => (
                404,
                json!({ "NeutronError": { "message": "The resource could not be found." } }),
            ),
        }
    }
}
