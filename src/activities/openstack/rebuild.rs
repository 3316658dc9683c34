//! Nova's rebuild: the same server and addresses, with a new disk.

use osauth::ApiVersion;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{
    OpenStack, Service,
    metadata::{self, Metadata},
    transport::at_microversion,
};
use crate::{
    activities::{Outcome, Rebuild},
    domain::{
        code::Code,
        fault::Fault,
        ids::{Region, ServerId},
    },
};

/// Before this version, the server would get its first user data again, whose host key its pods
/// have been able to read.
const NEW_USER_DATA: ApiVersion = ApiVersion(2, 57);
/// Before this version, Nova takes the call and leaves a boot volume as it is.
const NEW_BOOT_VOLUME: ApiVersion = ApiVersion(2, 93);

impl OpenStack {
    pub(super) async fn rebuild_microversion(
        &self,
        region: &Region,
        has_boot_volume: bool,
    ) -> Outcome<ApiVersion> {
        let (needed, what) = if has_boot_volume {
            (NEW_BOOT_VOLUME, "boot volume")
        } else {
            (NEW_USER_DATA, "disk")
        };
        if self.transport.newest_microversion(region).await? >= Some(needed) {
            return Ok(needed);
        }
        let cause = format!(
            "a server needs a new {what} before it joins another cluster than its last, and Nova \
             in {region} lacks microversion 2.{}, which makes one",
            needed.1
        );
        Err(Fault::rejected(Code::CannotRebuild, cause))
    }

    pub(super) async fn send_rebuild(&self, rebuild: Rebuild<'_>, id: &ServerId) -> Outcome {
        let Rebuild {
            spec,
            operation,
            host_key,
        } = rebuild;
        let region = &spec.region;
        let image = self.find_image(spec).await?.id;
        let server: Value = self
            .nova(region, Method::GET, &["servers", id.as_str()], None)
            .await?
            .part("server")?;
        let has_boot_volume = !server["image"].is_object();
        let version = self.rebuild_microversion(region, has_boot_volume).await?;
        // The call replaces all the metadata, including the entries that a person added.
        let before: Metadata =
            serde_json::from_value(server["metadata"].clone()).map_err(|_| {
                Fault::transient(
                    Code::CloudUnavailable,
                    format!("Nova did not show the metadata of server {id}"),
                )
            })?;
        let body = json!({ "rebuild": {
            "imageRef": image,
            "user_data": self.encode_user_data(spec, host_key)?,
            "metadata": metadata::after_rebuild(before, operation, &host_key.pin()),
        }});
        let finish = |request: RequestBuilder| at_microversion(request, version).json(&body);
        let path = ["servers", id.as_str(), "action"];
        self.transport
            .send(Service::Compute, region, Method::POST, &path, finish)
            .await?
            .check()
    }
}
