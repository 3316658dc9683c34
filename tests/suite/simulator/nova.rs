//! Nova.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Answer, Asked, Cloud, Deleter, Server, Takedown};

fn error(status: u16, message: &str) -> Answer {
    let kinds = [
        (400, "badRequest"),
        (403, "forbidden"),
        (404, "itemNotFound"),
        (409, "conflictingRequest"),
    ];
    let (_, kind) = *kinds.iter().find(|(code, _)| *code == status).unwrap();
    (
        status,
        json!({ kind: { "code": status, "message": message } }),
    )
}

impl Cloud {
    pub(super) fn nova(&mut self, region: &str, path: &[&str], asked: &Asked) -> Answer {
        match (asked.method.as_str(), path) {
            ("GET", ["flavors", "detail"]) => {
                let flavor = |(name, (vcpus, ram)): (&&str, &(u32, u32))| {
                    json!({
                        "id": format!("id-{name}"), "name": name, "vcpus": vcpus, "ram": ram, "disk": 50
                    })
                };
                (
                    200,
                    json!({ "flavors": self.flavors.iter().map(flavor).collect::<Value>() }),
                )
            }
            ("GET", ["limits"]) => {
                let used = self.live().filter(|server| server.region == region).count();
                let absolute = json!({
                    "maxTotalInstances": self.quota, "totalInstancesUsed": used, "maxTotalCores": -1,
                    "maxTotalRAMSize": -1
                });
                (
                    200,
                    json!({ "limits": { "rate": [], "absolute": absolute } }),
                )
            }
            ("GET", ["os-keypairs"]) => (
                200,
                json!({ "keypairs": [{ "keypair": { "name": "lab" } }] }),
            ),
            ("GET", ["os-keypairs", "lab"]) => (
                200,
                json!({ "keypair": { "name": "lab", "public_key": self.public_key } }),
            ),
            ("GET", ["os-keypairs", name]) if self.key_pairs.contains_key(*name) => (
                200,
                json!({ "keypair": { "name": name, "public_key": self.key_pairs[*name] } }),
            ),
            ("POST", ["os-keypairs"]) => {
                let name = asked.body["keypair"]["name"].as_str().unwrap();
                let key = asked.body["keypair"]["public_key"].as_str().unwrap();
                if self.key_pairs.contains_key(name) {
                    return error(409, &format!("Key pair '{name}' already exists."));
                }
                self.key_pairs.insert(name.into(), key.into());
                (200, asked.body.clone())
            }
            ("GET", ["os-availability-zone"]) => {
                let zones =
                    ["par-a", "par-b", "nova", "quote-me"].map(|name| json!({ "zoneName": name }));
                (200, json!({ "availabilityZoneInfo": zones }))
            }
            ("GET", ["os-server-groups"]) => (
                200,
                json!({ "server_groups": [{ "id": "id-apart", "name": "apart" }] }),
            ),
            ("POST", ["servers"]) => self.create(region, asked),
            ("GET", ["servers", "detail"]) => self.list(region, asked),
            (_, ["servers", id, rest @ ..]) => self.on_server(region, id, rest, asked),
            _ => error(404, "It could not be found."),
        }
    }

    fn create(&mut self, region: &str, asked: &Asked) -> Answer {
        let server = &asked.body["server"];
        let flavor = server["flavorRef"].as_str().unwrap();
        let volume = &server["block_device_mapping_v2"][0];
        let image = if volume.is_object() {
            &volume["uuid"]
        } else {
            &server["imageRef"]
        };
        let wanted = server["networks"].as_array().into_iter().flatten();
        let networks: Option<Vec<_>> = wanted
            .map(|network| {
                Some(
                    self.networks
                        .iter()
                        .find(|known| network["uuid"] == known["id"])?["id"]
                        .as_str()?
                        .to_owned(),
                )
            })
            .collect();
        let used = if self.quota < 0 {
            0
        } else {
            self.live().filter(|server| server.region == region).count()
        };

        if volume["volume_type"].is_string() && asked.microversion.as_str() < "2.67" {
            return error(
                400,
                &format!(
                    "Invalid input for field/attribute server. Value: {server}. Additional properties are not allowed"
                ),
            );
        } else if !self.flavors.contains_key(flavor.trim_start_matches("id-")) {
            return error(400, &format!("Flavor {flavor} could not be found."));
        } else if !self.images.iter().any(|known| *image == known.id) {
            return error(400, "Can not find requested image");
        } else if server["key_name"].as_str().is_some_and(|name| {
            !self.key_pairs.contains_key(name) && (name != "lab" || self.public_key.is_empty())
        }) {
            return error(400, "Invalid key_name provided.");
        } else if server["availability_zone"] == "quote-me" {
            return error(
                400,
                &format!(
                    "Invalid input for field/attribute server. Value: {server}. It is not valid"
                ),
            );
        } else if usize::try_from(self.quota).is_ok_and(|quota| used >= quota) {
            return error(
                403,
                &format!(
                    "Quota exceeded for instances: Requested 1, but already used {used} of {} instances",
                    self.quota
                ),
            );
        }
        match networks {
            None => error(400, "Network could not be found."),
            Some(networks) if networks.is_empty() => error(
                409,
                "Multiple possible networks found, use a Network ID to be more specific.",
            ),
            Some(networks) => {
                self.servers
                    .push(Server::new(region, asked.body.clone(), networks));
                (
                    202,
                    json!({
                        "server": { "id": self.servers.last().unwrap().id, "OS-DCF:diskConfig": "MANUAL",
                        "adminPass": "unused" }
                    }),
                )
            }
        }
    }

    fn list(&mut self, region: &str, asked: &Asked) -> Answer {
        self.is_reversed ^= true;
        let since = asked
            .query
            .get("changes-since")
            .map(|time| time.parse::<Timestamp>().unwrap() - self.clock_ahead);
        let name = asked
            .query
            .get("name")
            .map(|pattern| regex::Regex::new(&format!("(?i){pattern}")).unwrap());
        let mut newest_first = self.servers.iter().rev();
        if let Some(marker) = asked.query.get("marker").filter(|_| !self.ignores_markers)
            && !newest_first.any(|server| server.id == *marker)
        {
            return error(400, &format!("marker [{marker}] not found"));
        }
        let shown = newest_first.filter(|server| {
            let is_in_time = since.map_or(server.status != "DELETED", |since| {
                server.updated.as_second() >= since.as_second()
            });
            is_in_time
                && server.region == region
                && !server.is_purged
                && (!server.is_in_down_cell
                    || (asked.microversion.as_str() >= "2.69" && asked.query.is_empty()))
                && name.as_ref().is_none_or(|name| name.is_match(&server.name))
        });
        let limit = if self.lists_nothing || self.denies_servers {
            0
        } else {
            self.page_limit
        };
        let page: Vec<_> = shown
            .take(limit)
            .map(|server| self.shown(server, false))
            .collect();
        let mut body = json!({ "servers": page });
        if page.len() == self.page_limit {
            body["servers_links"] = json!([{ "rel": "next", "href": "http://nova.internal/next" }]);
        }
        (200, body)
    }

    fn on_server(&mut self, region: &str, id: &str, path: &[&str], asked: &Asked) -> Answer {
        self.is_reversed ^= true;
        let found = self.servers.iter_mut().rfind(|server| {
            server.id == id && server.region == region && server.status != "DELETED"
        });
        let Some(server) = found.filter(|_| !self.denies_servers) else {
            return error(404, &format!("Instance {id} could not be found."));
        };
        let action = asked
            .body
            .as_object()
            .and_then(|fields| fields.keys().next())
            .map_or("", String::as_str);
        let is_settled = server.task.is_none()
            && matches!(server.status, "ACTIVE" | "SHUTOFF" | "PAUSED" | "SUSPENDED");
        let conflict = error(
            409,
            &format!(
                "Cannot '{action}' instance {id} while it is in vm_state {}",
                server.status.to_lowercase()
            ),
        );
        match (asked.method.as_str(), path, action, server.status) {
            ("GET", [], ..) => {
                let server = self.servers.iter().rfind(|server| server.id == id).unwrap();
                return (200, json!({ "server": self.shown(server, true) }));
            }
            (_, ["action"], "os-getConsoleOutput", _) if server.address.is_none() => {
                return conflict;
            }
            (_, ["action"], "os-getConsoleOutput", _) => {
                return (
                    200,
                    json!({ "output": "[ 0.1] booting\ncloud-init finished\n" }),
                );
            }
            (_, ["action"], "lock" | "unlock", _) => server.is_locked = action == "lock",
            _ if server.is_locked => return error(409, &format!("Instance {id} is locked")),
            ("DELETE", [], ..) => {
                if !self.drops_deletes {
                    server.begin_deletion(Deleter::Provider);
                }
                return (204, Value::Null);
            }
            ("DELETE", ["metadata", key], ..) if !server.metadata.contains_key(*key) => {
                return error(404, "Metadata item was not found");
            }
            ("DELETE", ["metadata", key], ..) if is_settled => {
                if !std::mem::take(&mut self.has_late_stamp) {
                    server.metadata.remove(*key);
                }
                if std::mem::take(&mut self.uncordons_after_drain) {
                    server.uncordon_by_hand();
                }
                return (204, Value::Null);
            }
            ("POST", ["metadata"], ..) if is_settled => {
                server.metadata.extend(
                    asked.body["metadata"]
                        .as_object()
                        .unwrap()
                        .iter()
                        .map(|(key, value)| (key.clone(), value.as_str().unwrap().into())),
                );
                return (200, json!({ "metadata": server.metadata }));
            }
            _ if server.task.is_some() => return conflict,
            (_, ["action"], "rebuild", _) if asked.microversion.as_str() < "2.57" => {
                return error(
                    400,
                    "Additional properties are not allowed ('user_data' was unexpected)",
                );
            }
            (_, ["action"], "rebuild", "ACTIVE") => server.rebuild(&asked.body["rebuild"]),
            (_, ["action"], "reboot", "ACTIVE") => {
                self.note_takedown(id, Takedown::Reboot);
                self.server(id).become_("HARD_REBOOT");
            }
            (_, ["action"], "os-stop", "ACTIVE") => server.begin("powering-off"),
            (_, ["action"], "os-start", "SHUTOFF")
            | (_, ["action"], "unpause", "PAUSED")
            | (_, ["action"], "resume", "SUSPENDED")
            | (_, ["action"], "unshelve", "SHELVED_OFFLOADED") => server.begin("powering-on"),
            _ => return conflict,
        }
        (202, Value::Null)
    }

    fn shown(&self, server: &Server, has_every_fault: bool) -> Value {
        if server.is_in_down_cell {
            return json!({ "id": server.id, "status": "UNKNOWN" });
        }
        let time = |at: Timestamp| {
            (at + self.clock_ahead)
                .strftime("%Y-%m-%dT%H:%M:%SZ")
                .to_string()
        };
        let mut addresses = Map::new();
        for (network, v4) in server.addresses() {
            let mut ports = [
                json!({ "version": 4, "addr": v4, "OS-EXT-IPS:type": "fixed" }),
                json!({ "version": 6, "addr": "::1" }),
            ];
            if self.is_reversed {
                ports.reverse();
            }
            let name = self
                .networks
                .iter()
                .find(|known| known["id"] == *network)
                .and_then(|known| known["name"].as_str());
            addresses.insert(name.unwrap_or(network).into(), json!(ports));
        }
        let image = &server.request["server"]["imageRef"];
        let volumes =
            vec![json!({ "id": "a-volume" }); server.data_volumes + usize::from(image == "")];
        let mut shown = json!({
            "os-extended-volumes:volumes_attached": volumes,
            "id": server.id, "name": server.name, "status": server.status, "OS-EXT-STS:task_state": server.task,
            "created": time(server.created), "updated": time(server.updated), "addresses": addresses,
            "image": if image == "" { json!("") } else { json!({ "id": image }) },
            "OS-EXT-AZ:availability_zone": server.request["server"]["availability_zone"],
            "key_name": server.request["server"]["key_name"],
            "metadata": if server.status == "DELETED" { json!({}) } else { json!(server.metadata) },
        });
        if let Some(fault) = server
            .fault
            .filter(|fault| has_every_fault || !fault.starts_with("No valid host"))
        {
            shown["fault"] = json!({ "code": 500, "message": fault });
        }
        shown
    }
}
