//! What `init` makes in a project when it is asked to. The provider itself changes only servers.

use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::{OpenStack, Service, resources::ResourceKind};
use crate::{activities::Outcome, domain::ids::Region};

impl OpenStack {
    /// Returns false if that name is taken, in which case the key pair is left as it is.
    pub async fn upload_key_pair(
        &self,
        region: &Region,
        name: &str,
        public_key: &str,
    ) -> Outcome<bool> {
        let body = json!({ "keypair": { "name": name, "public_key": public_key.trim() } });
        let reply = self
            .nova(region, Method::POST, &["os-keypairs"], Some(body))
            .await?;
        if reply.status == StatusCode::CONFLICT {
            return Ok(false);
        }
        reply.check().map(|()| true)
    }

    /// Creates a group that admits SSH from anywhere, and all other traffic only from its members.
    /// Returns false if that name is taken, in which case the group is left as it is.
    pub async fn make_security_group(
        &self,
        region: &Region,
        name: &str,
        ssh_port: u16,
    ) -> Outcome<bool> {
        let groups = self
            .list_resources(ResourceKind::SecurityGroup, region, &[])
            .await?;
        if groups.iter().any(|group| group.label() == name) {
            return Ok(false);
        }
        let fields = json!({
            "name": name,
            "description": "bigfleet-ovh's servers, and their clusters' other nodes",
        });
        let group = self
            .add_to_neutron(region, "security_group", fields)
            .await?;
        let group_id = &group["id"];
        let rules = [
            json!({
                "ethertype": "IPv4",
                "protocol": "tcp",
                "port_range_min": ssh_port,
                "port_range_max": ssh_port,
            }),
            json!({ "ethertype": "IPv4", "remote_group_id": group_id }),
            json!({ "ethertype": "IPv6", "remote_group_id": group_id }),
        ];
        for mut rule in rules {
            rule["direction"] = "ingress".into();
            rule["security_group_id"] = group_id.clone();
            self.add_to_neutron(region, "security_group_rule", rule)
                .await?;
        }
        Ok(true)
    }

    async fn add_to_neutron(&self, region: &Region, kind: &str, fields: Value) -> Outcome<Value> {
        let collection = format!("{}s", kind.replace('_', "-"));
        let body = json!({ kind: fields });
        let with_body = |request: RequestBuilder| request.json(&body);
        self.transport
            .send(
                Service::Network,
                region,
                Method::POST,
                &[&collection],
                with_body,
            )
            .await?
            .part(kind)
    }
}
