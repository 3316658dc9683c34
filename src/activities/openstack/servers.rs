//! Nova's form of a server, read so leniently that no one server can spoil a list.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;
use serde_json::Value;

use super::{
    metadata::{self, Metadata},
    reply::parse_time,
};
use crate::domain::{
    ids::ServerId,
    server::{Server, Status, Wake},
    text,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NovaServer {
    pub id: String,
    name: Value,
    status: Value,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Value,
    fault: Value,
    created: Value,
    updated: Value,
    addresses: Value,
    metadata: Value,
    image: Value,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    volumes: Value,
    key_name: Value,
    security_groups: Value,
}

impl NovaServer {
    /// Nova then shows the server's id, but not the metadata that names the owner.
    pub fn is_in_down_cell(&self) -> bool {
        self.status == "UNKNOWN" && self.metadata.is_null()
    }

    /// `None` until the server has addresses, and if its metadata does not name the network.
    pub fn ssh_network_id(&self) -> Option<String> {
        if self.addresses.as_object()?.is_empty() {
            return None;
        }
        self.metadata[metadata::SSH_NETWORK_ID]
            .as_str()
            .map(Into::into)
    }

    /// `default_network` is for servers whose metadata does not name the network that SSH uses.
    pub fn into_server(self, default_network: Option<&str>) -> Server {
        let pairs = self.metadata.as_object().into_iter().flatten();
        let metadata: Metadata = pairs
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
            .collect();
        let word = self.status.as_str().unwrap_or("UNKNOWN");
        let time = |time: &Value| time.as_str().and_then(parse_time).unwrap_or(0);
        let volumes = self.volumes.as_array().map_or(0, Vec::len);
        let groups = self.security_groups.as_array().into_iter().flatten();
        let boot_volumes = usize::from(!self.image.is_object());
        Server {
            id: ServerId::new(self.id),
            name: self.name.as_str().unwrap_or_default().into(),
            status: parse_status(word, self.task.as_str()),
            status_word: text::scrub(word),
            fault: self.fault["message"].as_str().map(text::scrub),
            address: ssh_address(
                &self.addresses,
                metadata.get(metadata::SSH_NETWORK),
                default_network,
            ),
            created: time(&self.created),
            updated: time(&self.updated),
            origin: metadata::origin(&metadata),
            stamp: metadata::stamp(&metadata),
            drained: metadata::drained(&metadata),
            removed_stamp: metadata::removed_stamp(&metadata),
            was_ever_stamped: metadata::was_ever_stamped(&metadata),
            data_volumes: volumes.saturating_sub(boot_volumes),
            new_host_key: metadata::new_host_key(&metadata),
            rebuilt_for: metadata::rebuilt_for(&metadata),
            image: self.image["id"].as_str().map(Into::into),
            key_pair: self.key_name.as_str().map(Into::into),
            security_groups: groups
                .filter_map(|group| group["name"].as_str().map(Into::into))
                .collect(),
        }
    }
}

fn parse_status(word: &str, task: Option<&str>) -> Status {
    match (word, task) {
        ("DELETED" | "SOFT_DELETED", _) => Status::Deleted,
        (_, Some("deleting" | "soft-deleting")) => Status::Deleting,
        ("ACTIVE", Some("powering-off" | "shelving"))
        | ("SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED", Some(_))
        | (
            "REBOOT" | "HARD_REBOOT" | "MIGRATING" | "PASSWORD" | "REBUILD" | "RESIZE"
            | "REVERT_RESIZE",
            _,
        ) => Status::InTransition,
        ("ACTIVE", _) => Status::Active,
        ("BUILD", _) => Status::Building,
        ("SHUTOFF", None) => Status::Stopped(Wake::Start),
        ("PAUSED", None) => Status::Stopped(Wake::Unpause),
        ("SUSPENDED", None) => Status::Stopped(Wake::Resume),
        ("SHELVED" | "SHELVED_OFFLOADED", None) => Status::Stopped(Wake::Unshelve),
        ("RESCUE" | "VERIFY_RESIZE", _) => Status::InRescueOrResize,
        ("ERROR", _) => Status::Error,
        _ => Status::Unknown,
    }
}

/// The choice does not depend on the order of networks or addresses. IPv4 wins, since stock images
/// configure nothing else.
fn ssh_address(
    addresses: &Value,
    chosen: Option<&String>,
    default: Option<&str>,
) -> Option<IpAddr> {
    let networks: BTreeMap<_, _> = addresses
        .as_object()?
        .iter()
        .map(|(name, ports)| (name.as_str(), ports))
        .collect();
    let ports = match chosen {
        Some(name) => networks.get(name.as_str()),
        None => default
            .and_then(|name| networks.get(name))
            .or(networks.get("Ext-Net"))
            .or(networks.values().next()),
    };
    let ports = ports?.as_array()?.iter();
    let ranked = ports.filter_map(|port| {
        let address: IpAddr = port["addr"].as_str()?.parse().ok()?;
        let is_floating = port["OS-EXT-IPS:type"] == "floating";
        Some((address.is_ipv6(), is_floating, address))
    });
    ranked.min().map(|(_, _, address)| address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(name: &str) -> Server {
        let path = format!(
            "{}/tests/openstack-lab/replies/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        );
        let exchange: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        NovaServer::deserialize(&exchange["body"]["server"])
            .unwrap()
            .into_server(Some("private"))
    }

    #[test]
    fn real_servers_read_as_what_they_are() {
        for (name, expected) in [
            ("server-active-2.1", Status::Active),
            ("server-build", Status::Building),
            ("server-deleting", Status::Deleting),
            ("server-stopping", Status::InTransition),
            ("server-reboot", Status::InTransition),
            ("server-shutoff", Status::Stopped(Wake::Start)),
            ("server-error", Status::Error),
        ] {
            assert_eq!(recorded(name).status, expected, "{name}");
        }
        assert_eq!(
            recorded("server-error").fault.unwrap(),
            "No valid host was found."
        );
        assert_eq!(
            recorded("server-two-networks").address,
            "127.78.0.25".parse().ok()
        );
        assert_eq!(parse_status("HIBERNATING", None), Status::Unknown);
    }
}
