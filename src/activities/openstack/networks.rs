//! Which networks a server is on, and who can reach it there.

use std::net::IpAddr;

use serde_json::Value;

use super::{
    OpenStack, Service,
    lookup::{CloudResource, ResourceKind},
};
use crate::{
    activities::{Exposure, Outcome},
    domain::{
        ids::{Region, ServerId},
        machine_spec::MachineSpec,
    },
};

impl CloudResource {
    /// What a security group lets anyone reach, if the kubelet is among it.
    pub fn opens_to_the_world(&self) -> Option<String> {
        let open: Vec<_> = self
            .security_group_rules
            .iter()
            .filter(|rule| rule.admits_the_world())
            .collect();
        let mut ports: Vec<_> = open.iter().map(|rule| rule.ports()).collect();
        ports.sort();
        ports.dedup();
        open.iter()
            .any(|rule| rule.covers_the_kubelet())
            .then(|| ports.join(", "))
    }

    fn is_public(&self) -> bool {
        self.is_external == Some(true) || self.label() == "Ext-Net"
    }
}

impl OpenStack {
    pub(super) fn network_names<'a>(&'a self, spec: &'a MachineSpec) -> &'a [String] {
        spec.launch_options
            .networks
            .as_deref()
            .unwrap_or(self.defaults.network.as_slice())
    }

    /// With none named, all that Nova would choose among.
    pub(super) async fn networks_of(&self, spec: &MachineSpec) -> Outcome<Vec<CloudResource>> {
        let mut networks = Vec::new();
        for name in self.network_names(spec) {
            networks.push(self.find(ResourceKind::Network, &spec.region, name).await?);
        }
        if networks.is_empty() {
            let project = self.transport.token().await?.project.clone();
            networks = self.named(ResourceKind::Network, &spec.region, &[]).await?;
            networks.retain(|it| {
                it.shared == Some(true) || it.project_id.as_ref().is_none_or(|id| *id == project)
            });
        }
        Ok(networks)
    }

    pub(super) async fn exposure_of(&self, spec: &MachineSpec) -> Outcome<Exposure> {
        let is_public = self
            .networks_of(spec)
            .await?
            .iter()
            .any(CloudResource::is_public);
        if !is_public || !spec.launch_options.security_groups.is_empty() {
            return Ok(Exposure {
                is_public,
                danger: None,
            });
        }
        let group = format!("the default security group in {}", spec.region);
        let danger = match self
            .find(ResourceKind::SecurityGroup, &spec.region, "default")
            .await
        {
            Ok(default) => default
                .opens_to_the_world()
                .map(|ports| format!("lets the world reach {ports}")),
            Err(fault) if fault.is_final() => {
                Some("cannot be read, and may let the world reach the kubelet".into())
            }
            Err(fault) => return Err(fault),
        };
        let danger = danger
            .map(|what| format!("its public servers name no security group, and {group} {what}"));
        Ok(Exposure { is_public, danger })
    }

    /// Nova files addresses under their network's name, which can change. Neutron knows the network by its id.
    pub(super) async fn address_on(
        &self,
        region: &Region,
        server: &ServerId,
        network: &str,
    ) -> Outcome<Option<IpAddr>> {
        let query = [("device_id", server.as_str()), ("network_id", network)];
        let ports: Vec<Value> = self
            .transport
            .get(Service::Network, region, &["ports"], &query)
            .await?
            .part("ports")?;
        let given = ports
            .iter()
            .filter_map(|port| port["fixed_ips"].as_array())
            .flatten();
        // IPv4 sorts first.
        Ok(given
            .filter_map(|it| it["ip_address"].as_str()?.parse().ok())
            .min())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use serde::Deserialize;

    use super::*;

    #[test]
    fn a_group_is_open_only_if_anyone_can_reach_the_kubelet() {
        let ingress = |mut rule: Value| {
            rule["direction"] = "ingress".into();
            let group = json!({ "security_group_rules": [rule, { "direction": "egress" }] });
            CloudResource::deserialize(group)
                .unwrap()
                .opens_to_the_world()
        };
        let tcp = |first: u16, last: u16| json!({ "protocol": "tcp", "port_range_min": first, "port_range_max": last });
        assert_eq!(
            ingress(json!({ "remote_ip_prefix": null })).unwrap(),
            "every port of any protocol"
        );
        assert_eq!(
            ingress(json!({ "remote_ip_prefix": "::/0", "protocol": "tcp" })).unwrap(),
            "every port of tcp"
        );
        assert_eq!(ingress(tcp(1, 65535)).unwrap(), "tcp ports 1 to 65535");
        for closed in [
            tcp(22, 22),
            json!({ "protocol": "icmp" }),
            json!({ "remote_group_id": "itself" }),
            json!({ "remote_ip_prefix": "10.0.0.0/8" }),
        ] {
            assert_eq!(ingress(closed), None);
        }
    }
}
