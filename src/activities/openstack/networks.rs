//! Which networks a server is on, and who can reach it there.

use std::net::IpAddr;

use serde_json::Value;

use super::{
    OpenStack, Service,
    resources::{CloudResource, ResourceKind},
};
use crate::{
    activities::{Exposure, Outcome},
    domain::{
        ids::{Region, ServerId},
        machine_spec::MachineSpec,
    },
};

impl OpenStack {
    pub(super) fn network_names<'a>(&'a self, spec: &'a MachineSpec) -> &'a [String] {
        spec.launch_options
            .networks
            .as_deref()
            .unwrap_or(self.defaults.network.as_slice())
    }

    /// If no network is named, returns all the networks that Nova would choose among.
    pub(super) async fn find_networks(&self, spec: &MachineSpec) -> Outcome<Vec<CloudResource>> {
        let mut networks = Vec::new();
        for name in self.network_names(spec) {
            networks.push(self.find(ResourceKind::Network, &spec.region, name).await?);
        }
        if networks.is_empty() {
            let project = self.transport.token().await?.project.clone();
            networks = self
                .list_resources(ResourceKind::Network, &spec.region, &[])
                .await?;
            networks.retain(|network| {
                let owner = network.project_id.as_ref();
                network.shared == Some(true) || owner.is_none_or(|id| *id == project)
            });
        }
        Ok(networks)
    }

    pub(super) async fn exposure_of(&self, spec: &MachineSpec) -> Outcome<Exposure> {
        let networks = self.find_networks(spec).await?;
        let is_public = networks.iter().any(CloudResource::is_public);
        if !is_public || !spec.launch_options.security_groups.is_empty() {
            return Ok(Exposure {
                is_public,
                danger: None,
            });
        }
        let group = format!("the default security group in {}", spec.region);
        let default_group = self
            .find(ResourceKind::SecurityGroup, &spec.region, "default")
            .await;
        let danger = match default_group {
            Ok(default) => default
                .dangerous_ports()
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

    /// Nova files addresses under their network's name, which can change. Neutron knows the network
    /// by its id.
    pub(super) async fn fetch_address(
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
        let fixed_ips = ports
            .iter()
            .filter_map(|port| port["fixed_ips"].as_array())
            .flatten();
        // IPv4 sorts first.
        Ok(fixed_ips
            .filter_map(|fixed_ip| fixed_ip["ip_address"].as_str()?.parse().ok())
            .min())
    }
}
