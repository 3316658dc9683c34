//! What a security group lets in.

use serde::Deserialize;

const KUBELET_PORT: u16 = 10250;

/// One rule of a security group.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    direction: String,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<String>,
    remote_address_group_id: Option<String>,
}

impl Rule {
    pub fn admits_anyone(&self) -> bool {
        self.direction == "ingress"
            && self.remote_group_id.is_none()
            && self.remote_address_group_id.is_none()
            && self
                .remote_ip_prefix
                .as_ref()
                .is_none_or(|prefix| prefix.ends_with("/0"))
    }

    pub fn covers_the_kubelet(&self) -> bool {
        // 0 and 6 are the protocol numbers for "any" and for TCP.
        let covers_tcp = matches!(
            self.protocol.as_deref(),
            None | Some("any" | "0" | "tcp" | "6")
        );
        let first = self.port_range_min.unwrap_or(0);
        let last = self.port_range_max.unwrap_or(u16::MAX);
        covers_tcp && (first..=last).contains(&KUBELET_PORT)
    }

    pub fn ports(&self) -> String {
        let protocol = self.protocol.as_deref().unwrap_or("any protocol");
        match (self.port_range_min, self.port_range_max) {
            (Some(first), Some(last)) if first == last => format!("{protocol} port {first}"),
            (Some(first), Some(last)) => format!("{protocol} ports {first} to {last}"),
            _ => format!("every port of {protocol}"),
        }
    }
}
