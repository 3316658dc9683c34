//! Asks Nova for a new server.

use osauth::ApiVersion;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::{OpenStack, Service, metadata, servers::NovaServer, transport::at_microversion};
use crate::{
    activities::{Cloud, Launch, Outcome},
    domain::{
        code::Code,
        fault::{Class, Fault},
        ids::ServerId,
        machine_spec::MachineSpec,
        server::{Server, Status},
    },
};

const BASE_MICROVERSION: ApiVersion = ApiVersion(2, 1);
/// A request cannot name a boot volume's type before this version.
pub const VOLUME_TYPE_MICROVERSION: ApiVersion = ApiVersion(2, 67);

impl OpenStack {
    pub(super) async fn launch_server(&self, launch: Launch<'_>) -> Outcome<Server> {
        let region = &launch.spec.region;
        let user_data = self.encode_user_data(launch.spec, launch.host_key)?;
        let body = request_body(launch, self.defaults.key_name.as_deref(), &user_data);
        let version = if names_volume_type(launch.spec) {
            VOLUME_TYPE_MICROVERSION
        } else {
            BASE_MICROVERSION
        };
        let finish = |request: RequestBuilder| at_microversion(request, version).json(&body);

        let reply = self
            .transport
            .send(Service::Compute, region, Method::POST, &["servers"], finish)
            .await?;
        let created: NovaServer = match reply.status {
            StatusCode::BAD_REQUEST => {
                return Err(self.diagnose_refusal(launch, reply.fault()).await);
            }
            StatusCode::CONFLICT if !reply.fault().is_final() => {
                return Err(Fault::rejected(Code::CloudRefused, reply.fault().cause()));
            }
            _ => reply.part("server")?,
        };
        if created.id.is_empty() {
            return Err(Fault::new(
                Class::OutcomeUnknown,
                Code::CloudUnavailable,
                "Nova did not name the new server",
            ));
        }
        Ok(Server::bare(
            ServerId::new(created.id),
            launch.origin.machine.as_str(),
            Status::Building,
            "BUILD",
        ))
    }

    /// Looks the names up again. Nova's message gives only the id of a flavor or image that is
    /// gone, and the name may now belong to a new id.
    async fn diagnose_refusal(&self, launch: Launch<'_>, refusal: Fault) -> Fault {
        self.lookup_cache.clear();
        match self.resolve(launch.spec).await {
            Ok(ids) if ids != *launch.resolved_ids => refusal.classed(Class::Transient),
            Err(fault) if fault.is_final() => fault,
            _ => refusal,
        }
    }
}

pub fn names_volume_type(spec: &MachineSpec) -> bool {
    let volume = spec.launch_options.boot_volume.as_ref();
    volume.is_some_and(|volume| volume.kind.is_some())
}

fn request_body(launch: Launch<'_>, key_name: Option<&str>, user_data: &str) -> Value {
    let ids = launch.resolved_ids;
    let origin = launch.origin;
    let options = &launch.spec.launch_options;
    let mut server = json!({
        "name": origin.machine,
        "flavorRef": ids.flavor,
        "imageRef": ids.image,
        "user_data": user_data,
        "metadata": metadata::of_origin(origin, ids),
    });

    if !ids.networks.is_empty() {
        server["networks"] = objects_with("uuid", &ids.networks);
    }
    if !options.security_groups.is_empty() {
        server["security_groups"] = objects_with("name", &options.security_groups);
    }
    if let Some(name) = key_name {
        server["key_name"] = name.into();
    }
    if let Some(zone) = &options.availability_zone {
        server["availability_zone"] = zone.as_str().into();
    }
    if let Some(volume) = &options.boot_volume {
        // Nova creates the volume and deletes it with the server, so we cannot leak a volume.
        let mut device = json!({
            "boot_index": 0,
            "uuid": ids.image,
            "source_type": "image",
            "destination_type": "volume",
            "volume_size": volume.size_gb,
            "delete_on_termination": true,
        });
        if let Some(kind) = &volume.kind {
            device["volume_type"] = kind.as_str().into();
            // That microversion requires `networks`, even for the default.
            if ids.networks.is_empty() {
                server["networks"] = "auto".into();
            }
        }
        server["imageRef"] = "".into();
        server["block_device_mapping_v2"] = json!([device]);
    }
    match &ids.server_group {
        Some(group) => json!({ "server": server, "os:scheduler_hints": { "group": group } }),
        None => json!({ "server": server }),
    }
}

/// A JSON list with one `{ field: value }` for each value.
fn objects_with(field: &str, values: &[String]) -> Value {
    values.iter().map(|value| json!({ field: value })).collect()
}
