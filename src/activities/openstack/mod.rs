//! Keystone, Nova, Glance and Neutron.

mod checks;
mod client;
mod clouds_yaml;
#[cfg(test)]
mod crate_limits;
mod credentials;
mod keystone;
mod lookup;
mod metadata;
mod networks;
mod openrc;
mod pages;
mod rebuild;
mod reply;
mod security_groups;
mod servers;
mod settings;
mod setup;
mod transport;
pub mod user_data;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use osauth::ApiVersion;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

pub use self::{credentials::CredentialSource, user_data::UserData};
use self::{
    lookup::{Lookups, ResourceKind},
    pages::Listing,
    reply::Reply,
    servers::NovaServer,
    transport::{Transport, at_microversion},
};
use super::{Cloud, Deletion, Exposure, Filter, Launch, Outcome, Rebuild, host_key::HostKeyPair};
use crate::domain::{
    Millis,
    code::Code,
    fault::{Class, Fault},
    flavor::Size,
    ids::{Region, ServerId},
    machine_spec::MachineSpec,
    safety::Permit,
    server::{HostKey, ResolvedIds, Server, Stamp, Status, Wake},
    supply::Quota,
    text,
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Service {
    #[strum(serialize = "Keystone")]
    Identity,
    #[strum(serialize = "Nova")]
    Compute,
    #[strum(serialize = "Glance")]
    Image,
    #[strum(serialize = "Neutron")]
    Network,
}

impl Service {
    fn catalogue_type(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Compute => "compute",
            Self::Image => "image",
            Self::Network => "network",
        }
    }
}

/// What all who call the cloud for one store share: its project, and its rate limits.
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// Fails if the store's servers are in another project.
    async fn check_project(&self, project: &str) -> Outcome;
    /// Ends when one request may be sent.
    async fn take_turn(&self, service: Service) -> Outcome;
    /// Says that the service answered 429.
    async fn yield_turns(&self, service: Service, retry_after: Option<Duration>);
}

/// How servers are launched, where their offering does not say.
#[derive(Clone, Default)]
pub struct Defaults {
    pub image: Option<String>,
    /// `None` for the project's own default.
    pub network: Option<String>,
    pub key_name: Option<String>,
    pub user_data: UserData,
}

pub struct OpenStack {
    transport: Transport,
    defaults: Defaults,
    lookups: Lookups,
}

impl OpenStack {
    /// Checks that the credentials are whole, and signs in only on first use.
    pub fn new(
        source: CredentialSource,
        defaults: Defaults,
        coordinator: Arc<dyn Coordinator>,
    ) -> Result<Self, String> {
        Ok(Self {
            transport: Transport::new(source, coordinator)?,
            defaults,
            lookups: Lookups::default(),
        })
    }

    async fn nova(
        &self,
        region: &Region,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Outcome<Reply> {
        let with_body = |request: reqwest::RequestBuilder| match &body {
            Some(body) => request.json(body),
            None => request,
        };
        self.transport
            .send(Service::Compute, region, method, path, with_body)
            .await
    }

    async fn act(&self, region: &Region, id: &ServerId, action: Value) -> Outcome<Reply> {
        self.nova(
            region,
            Method::POST,
            &["servers", id.as_str(), "action"],
            Some(action),
        )
        .await
    }

    async fn set_metadata(
        &self,
        region: &Region,
        id: &ServerId,
        metadata: metadata::Metadata,
    ) -> Outcome {
        let body = json!({ "metadata": metadata });
        self.nova(
            region,
            Method::POST,
            &["servers", id.as_str(), "metadata"],
            Some(body),
        )
        .await?
        .check()
    }

    /// In base64, as Nova takes it.
    fn user_data(&self, spec: &MachineSpec, host_key: &HostKeyPair) -> Outcome<String> {
        let own = spec
            .launch_options
            .user_data
            .as_deref()
            .map(UserData::read)
            .transpose();
        let own = own.map_err(|why| Fault::rejected(Code::BadUserData, why))?;
        Ok(own
            .as_ref()
            .unwrap_or(&self.defaults.user_data)
            .encode(host_key))
    }

    fn server(&self, server: NovaServer) -> Server {
        server.into_server(self.defaults.network.as_deref())
    }

    /// Nova's own words for a vanished flavor or image name only its id, and the name may have moved to a new one.
    async fn explain_refusal(&self, launch: Launch<'_>, refusal: Fault) -> Fault {
        self.lookups.forget();
        match self.resolve(launch.spec).await {
            Ok(resolved_ids) if resolved_ids != *launch.resolved_ids => {
                refusal.classed(Class::Transient)
            }
            Err(fault) if fault.is_final() => fault,
            _ => refusal,
        }
    }
}

#[async_trait]
impl Cloud for OpenStack {
    async fn project(&self) -> Outcome<String> {
        Ok(self.transport.token().await?.project.clone())
    }

    async fn regions(&self) -> Outcome<Vec<Region>> {
        Ok(self
            .transport
            .recent_token()
            .await?
            .compute_regions()
            .into_iter()
            .map(Region::new)
            .collect())
    }

    async fn now(&self, region: &Region) -> Outcome<Millis> {
        let reply = self.nova(region, Method::GET, &["limits"], None).await?;
        reply.check()?;
        reply
            .date()
            .ok_or_else(|| Fault::transient(Code::CloudUnavailable, "Nova's answer has no date"))
    }

    async fn exposure(&self, spec: &MachineSpec) -> Outcome<Exposure> {
        self.exposure_of(spec).await
    }

    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds> {
        self.resolved_ids(spec).await.map_err(|mut faults| {
            faults.swap_remove(faults.iter().position(Fault::is_final).unwrap_or(0))
        })
    }

    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server> {
        let region = &launch.spec.region;
        let launch_options = &launch.spec.launch_options;
        let user_data = self.user_data(launch.spec, launch.host_key)?;
        let body = servers::launch_request(launch, self.defaults.key_name.as_deref(), &user_data);
        let names_volume_type = launch_options
            .boot_volume
            .as_ref()
            .is_some_and(|volume| volume.kind.is_some());
        let version = if names_volume_type {
            servers::VOLUME_TYPE_MICROVERSION
        } else {
            ApiVersion(2, 1)
        };
        let finish = |request| at_microversion(request, version).json(&body);

        let reply = self
            .transport
            .send(Service::Compute, region, Method::POST, &["servers"], finish)
            .await?;
        let made: NovaServer = match reply.status {
            StatusCode::BAD_REQUEST => {
                return Err(self.explain_refusal(launch, reply.fault()).await);
            }
            StatusCode::CONFLICT if !reply.fault().is_final() => {
                return Err(Fault::rejected(Code::CloudRefused, reply.fault().cause()));
            }
            _ => reply.part("server")?,
        };
        if made.id.is_empty() {
            return Err(Fault::new(
                Class::OutcomeUnknown,
                Code::CloudUnavailable,
                "Nova did not name the new server",
            ));
        }
        Ok(Server::bare(
            ServerId::new(made.id),
            launch.origin.machine.as_str(),
            Status::Building,
            "BUILD",
        ))
    }

    async fn read(&self, region: &Region, id: &ServerId) -> Outcome<Option<Server>> {
        let reply = self
            .nova(region, Method::GET, &["servers", id.as_str()], None)
            .await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let shown: NovaServer = reply.part("server")?;
        let network = shown.ssh_network_id();
        let mut server = self.server(shown);
        if let (None, Some(network)) = (server.address, network) {
            // What needs no address must not wait on Neutron.
            server.address = self
                .address_on(region, id, &network)
                .await
                .unwrap_or_default();
        }
        Ok(Some(server))
    }

    async fn list(&self, region: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>> {
        // Nova takes a regular expression, blind to case, so the exact match is ours to make.
        let is_literal = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let pattern = filter
            .name
            .map(|name| format!("^{}$", name.replace(|c| !is_literal(c), ".")));
        let since = filter
            .changed_since
            .and_then(|at| jiff::Timestamp::from_second((at / 1000).try_into().ok()?).ok());
        let since = since.map(|time| time.to_string());
        let query = [("name", &pattern), ("changes-since", &since)];
        let query: Vec<_> = query
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
            .collect();

        let mut microversion = None;
        if filter.is_whole
            && self.transport.newest_microversion(region).await?
                >= Some(servers::DOWN_CELL_MICROVERSION)
        {
            microversion = Some(servers::DOWN_CELL_MICROVERSION);
        }
        let path = &["servers", "detail"];
        let listing = Listing {
            service: Service::Compute,
            path,
            field: "servers",
            query: &query,
            microversion,
        };
        let listed = self
            .all_pages(region, listing, |it: &NovaServer| &it.id)
            .await?;
        if filter.is_whole && listed.iter().any(NovaServer::is_in_down_cell) {
            let cause = format!(
                "a cell of Nova in {region} is down, so some of its servers cannot be seen"
            );
            return Err(Fault::transient(Code::CloudUnavailable, cause));
        }
        let servers = listed.into_iter().map(|server| self.server(server));
        Ok(servers
            .filter(|server| filter.name.is_none_or(|name| server.name == name))
            .collect())
    }

    async fn wake(&self, region: &Region, id: &ServerId, how: Wake) -> Outcome {
        let action = match how {
            Wake::Start => "os-start",
            Wake::Unpause => "unpause",
            Wake::Resume => "resume",
            Wake::Unshelve => "unshelve",
        };
        self.act(region, id, json!({ action: null })).await?.check()
    }

    async fn pin_host_key(
        &self,
        region: &Region,
        id: &ServerId,
        old: &HostKey,
        new: &HostKey,
    ) -> Outcome {
        self.set_metadata(region, id, metadata::of_new_host_key(old, new))
            .await
    }

    async fn stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.set_metadata(region, id, metadata::of_stamp(stamp))
            .await
    }

    async fn clear_stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        let reply = self
            .nova(
                region,
                Method::DELETE,
                &["servers", id.as_str(), "metadata", metadata::CLUSTER],
                None,
            )
            .await?;
        // A 404 is for the stamp or for the server, and only a read tells which.
        let was_cleared = reply.status == StatusCode::NOT_FOUND
            && self
                .read(region, id)
                .await?
                .is_some_and(|it| it.stamp.is_none());
        if !was_cleared {
            reply.check()?;
        }
        self.set_metadata(region, id, metadata::of_drain(stamp))
            .await
    }

    async fn delete(&self, region: &Region, permit: Permit) -> Outcome<Deletion> {
        let reply = self
            .nova(
                region,
                Method::DELETE,
                &["servers", permit.server().as_str()],
                None,
            )
            .await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(Deletion::NotFound);
        }
        reply.check().map(|()| Deletion::Begun)
    }

    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome {
        self.send_rebuild(rebuild, permit.server()).await
    }

    async fn console_log(&self, region: &Region, id: &ServerId) -> Outcome<String> {
        let reply = self
            .act(
                region,
                id,
                json!({ "os-getConsoleOutput": { "length": 200 } }),
            )
            .await?;
        // A server that never reached a host has no console.
        if matches!(reply.status.as_u16(), 404 | 409 | 501) {
            return Ok(String::new());
        }
        Ok(text::tail(
            &reply.part::<Option<String>>("output")?.unwrap_or_default(),
            40,
        ))
    }

    async fn quota(&self, region: &Region) -> Outcome<Quota> {
        let limits: Value = self
            .nova(region, Method::GET, &["limits"], None)
            .await?
            .part("limits")?;
        // A limit of -1 means none.
        let number = |name: &str| limits["absolute"][name].as_u64();
        let left = |most, used| Some(number(most)?.saturating_sub(number(used).unwrap_or(0)));
        Ok(Quota {
            instances: left("maxTotalInstances", "totalInstancesUsed"),
            cores: left("maxTotalCores", "totalCoresUsed"),
            ram_mib: left("maxTotalRAMSize", "totalRAMUsed"),
            servers_in_use: number("totalInstancesUsed").unwrap_or(0),
        })
    }

    async fn sizes(&self, region: &Region) -> Outcome<BTreeMap<String, Size>> {
        let flavors = self.named(ResourceKind::Flavor, region, &[]).await?;
        let sized = flavors.iter().filter(|flavor| flavor.size().vcpus > 0);
        Ok(sized
            .map(|flavor| (flavor.label().to_lowercase(), flavor.size()))
            .collect())
    }
}
