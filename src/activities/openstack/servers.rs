//! Nova's form of a server, read so leniently that no one server can spoil a list.

use std::{collections::BTreeMap, net::IpAddr};

use osauth::ApiVersion;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    metadata::{self, Metadata},
    reply::parse_time,
};
use crate::{
    activities::Launch,
    domain::{
        ids::ServerId,
        server::{Server, Status, Wake},
        text,
    },
};

/// A boot volume's type cannot be named before this.
pub const VOLUME_TYPE_MICROVERSION: ApiVersion = ApiVersion(2, 67);
/// From this on, a list shows the servers of a cell that is down, where it would leave them out.
pub const DOWN_CELL_MICROVERSION: ApiVersion = ApiVersion(2, 69);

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
}

impl NovaServer {
    /// Nova then knows its id, and not whose it is.
    pub fn is_in_down_cell(&self) -> bool {
        self.status == "UNKNOWN" && self.metadata.is_null()
    }

    /// `None` until it has addresses, and for a server from before we wrote that down.
    pub fn ssh_network_id(&self) -> Option<String> {
        self.addresses
            .as_object()
            .filter(|networks| !networks.is_empty())?;
        self.metadata[metadata::SSH_NETWORK_ID]
            .as_str()
            .map(Into::into)
    }

    /// `usual_network` is for servers whose metadata does not name the one that SSH uses.
    pub fn into_server(self, usual_network: Option<&str>) -> Server {
        let pairs = self.metadata.as_object().into_iter().flatten();
        let metadata: Metadata = pairs
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
            .collect();
        let word = self.status.as_str().unwrap_or("UNKNOWN");
        let time = |time: &Value| time.as_str().and_then(parse_time).unwrap_or(0);
        let boot_volumes = usize::from(!self.image.is_object());
        Server {
            id: ServerId::new(self.id),
            name: self.name.as_str().unwrap_or_default().into(),
            status: status(word, self.task.as_str()),
            status_word: text::scrub(word),
            fault: self.fault["message"].as_str().map(text::scrub),
            address: address(
                &self.addresses,
                metadata.get(metadata::SSH_NETWORK),
                usual_network,
            ),
            created: time(&self.created),
            updated: time(&self.updated),
            origin: metadata::origin(&metadata),
            stamp: metadata::stamp(&metadata),
            drained: metadata::drained(&metadata),
            removed_stamp: metadata::removed_stamp(&metadata),
            was_ever_stamped: metadata::was_ever_stamped(&metadata),
            data_volumes: self
                .volumes
                .as_array()
                .map_or(0, Vec::len)
                .saturating_sub(boot_volumes),
            new_host_key: metadata::new_host_key(&metadata),
            rebuilt_for: metadata::rebuilt_for(&metadata),
            image: self.image["id"].as_str().map(Into::into),
        }
    }
}

fn status(word: &str, task: Option<&str>) -> Status {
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

/// The same for any order of networks and addresses. IPv4 wins, since stock images configure nothing else.
fn address(addresses: &Value, chosen: Option<&String>, usual: Option<&str>) -> Option<IpAddr> {
    let networks: BTreeMap<_, _> = addresses
        .as_object()?
        .iter()
        .map(|(name, ports)| (name.as_str(), ports))
        .collect();
    let ports = match chosen {
        Some(name) => networks.get(name.as_str()),
        None => usual
            .and_then(|name| networks.get(name))
            .or(networks.get("Ext-Net"))
            .or(networks.values().next()),
    };
    let ports = ports?.as_array()?.iter();
    let ranked = ports.filter_map(|port| {
        let address: IpAddr = port["addr"].as_str()?.parse().ok()?;
        Some((
            address.is_ipv6(),
            port["OS-EXT-IPS:type"] == "floating",
            address,
        ))
    });
    ranked.min().map(|(_, _, address)| address)
}

/// The body of the call that makes a server.
pub fn launch_request(launch: Launch<'_>, key_name: Option<&str>, user_data: &str) -> Value {
    let Launch {
        spec,
        resolved_ids,
        origin,
        ..
    } = launch;
    let launch_options = &spec.launch_options;
    let mut server = json!({
        "name": origin.machine,
        "flavorRef": resolved_ids.flavor,
        "imageRef": resolved_ids.image,
        "user_data": user_data,
        "metadata": metadata::of_origin(origin, resolved_ids),
    });
    let each = |field: &str, values: &[String]| {
        values
            .iter()
            .map(|value| json!({ field: value }))
            .collect::<Value>()
    };
    if !resolved_ids.networks.is_empty() {
        server["networks"] = each("uuid", &resolved_ids.networks);
    }
    if !launch_options.security_groups.is_empty() {
        server["security_groups"] = each("name", &launch_options.security_groups);
    }
    if let Some(name) = key_name {
        server["key_name"] = name.into();
    }
    if let Some(zone) = &launch_options.availability_zone {
        server["availability_zone"] = zone.as_str().into();
    }
    if let Some(volume) = &launch_options.boot_volume {
        // Nova makes the volume and deletes it with the server, so that none can leak from our side.
        let mut device = json!({
            "boot_index": 0, "uuid": resolved_ids.image, "source_type": "image", "destination_type": "volume",
            "volume_size": volume.size_gb, "delete_on_termination": true,
        });
        if let Some(kind) = &volume.kind {
            device["volume_type"] = kind.as_str().into();
            // That microversion wants to be told even the default.
            if resolved_ids.networks.is_empty() {
                server["networks"] = "auto".into();
            }
        }
        server["imageRef"] = "".into();
        server["block_device_mapping_v2"] = json!([device]);
    }
    match &resolved_ids.server_group {
        Some(group) => json!({ "server": server, "os:scheduler_hints": { "group": group } }),
        None => json!({ "server": server }),
    }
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
        assert_eq!(status("HIBERNATING", None), Status::Unknown);
    }
}
