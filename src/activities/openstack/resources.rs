//! Flavors, images, networks and groups, as the cloud lists them.

use serde::Deserialize;

use super::{Service, security_groups::Rule};
use crate::domain::flavor::Size;

const BYTES_PER_GIB: u64 = 1 << 30;

/// A resource of any kind. Each kind fills only its own fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CloudResource {
    pub id: String,
    pub name: Option<String>,
    pub project_id: Option<String>,

    vcpus: u32,
    ram: u32,
    disk: u32,

    status: Option<String>,
    pub min_ram: Option<u32>,
    min_disk: Option<u64>,
    #[serde(rename = "size")]
    file_bytes: Option<u64>,
    #[serde(rename = "virtual_size")]
    disk_bytes: Option<u64>,

    #[serde(rename = "router:external")]
    pub is_external: Option<bool>,
    pub shared: Option<bool>,
    pub port_security_enabled: Option<bool>,
    pub subnets: Option<Vec<String>>,

    pub security_group_rules: Vec<Rule>,
    pub fingerprint: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    Flavor,
    Image,
    Network,
    ServerGroup,
    SecurityGroup,
    KeyPair,
}

impl ResourceKind {
    pub fn service(self) -> Service {
        match self {
            Self::Flavor | Self::ServerGroup | Self::KeyPair => Service::Compute,
            Self::Image => Service::Image,
            Self::Network | Self::SecurityGroup => Service::Network,
        }
    }
}

impl CloudResource {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn size(&self) -> Size {
        Size {
            vcpus: self.vcpus,
            ram_mib: self.ram,
            disk_gb: self.disk,
        }
    }

    /// Whether an image can boot.
    pub fn is_active(&self) -> bool {
        self.status
            .as_deref()
            .is_none_or(|status| status == "active")
    }

    /// The smallest disk that an image fits on.
    pub fn min_disk_gb(&self) -> u64 {
        let bytes = self.disk_bytes.max(self.file_bytes).unwrap_or(0);
        bytes
            .div_ceil(BYTES_PER_GIB)
            .max(self.min_disk.unwrap_or(0))
    }

    /// Whether a network is reachable from the internet.
    pub fn is_public(&self) -> bool {
        self.is_external == Some(true) || self.label() == "Ext-Net"
    }

    /// The ports that a security group opens to anyone, if the kubelet's port is among them.
    pub fn dangerous_ports(&self) -> Option<String> {
        let rules = self.security_group_rules.iter();
        let open: Vec<_> = rules.filter(|rule| rule.admits_anyone()).collect();
        if !open.iter().any(|rule| rule.covers_the_kubelet()) {
            return None;
        }
        let mut ports: Vec<_> = open.iter().map(|rule| rule.ports()).collect();
        ports.sort();
        ports.dedup();
        Some(ports.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_group_is_open_only_if_anyone_can_reach_the_kubelet() {
        let ingress = |mut rule: Value| {
            rule["direction"] = "ingress".into();
            let group = json!({ "security_group_rules": [rule, { "direction": "egress" }] });
            CloudResource::deserialize(group).unwrap().dangerous_ports()
        };
        let tcp = |first: u16, last: u16| {
            json!({
                "protocol": "tcp",
                "port_range_min": first,
                "port_range_max": last,
            })
        };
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
