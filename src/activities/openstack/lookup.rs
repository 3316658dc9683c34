//! Turns the names of flavors, images, networks and groups into ids.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use moka::future::Cache;
use reqwest::StatusCode;
use serde::Deserialize;
use uuid::Uuid;

use super::{OpenStack, Service, pages::Listing, security_groups::Rule, transport::SILENCE};
use crate::{
    activities::Outcome,
    domain::{
        code::Code, fault::Fault, flavor::Size, ids::Region, machine_spec::MachineSpec,
        server::ResolvedIds, text,
    },
};

/// Long enough for a burst of Creates to share a lookup. Flavors come out of Nova's budget, and seldom change.
const FLAVORS_LAST: Duration = Duration::from_mins(1);
const OTHERS_LAST: Duration = Duration::from_secs(1);

/// Any of the sorts. Each fills the fields that it has.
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
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ResourceKind {
    Flavor,
    Image,
    Network,
    ServerGroup,
    SecurityGroup,
}

impl ResourceKind {
    fn service(self) -> Service {
        match self {
            Self::Flavor | Self::ServerGroup => Service::Compute,
            Self::Image => Service::Image,
            Self::Network | Self::SecurityGroup => Service::Network,
        }
    }
}

type Key = (ResourceKind, Region, Vec<(&'static str, String)>);

pub struct Lookups {
    flavors: Cache<Key, Vec<CloudResource>>,
    others: Cache<Key, Vec<CloudResource>>,
    /// The id that each network's name first stood for, which holds through a renaming.
    network_ids: Mutex<HashMap<(Region, String), String>>,
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            flavors: Cache::builder().time_to_live(FLAVORS_LAST).build(),
            others: Cache::builder().time_to_live(OTHERS_LAST).build(),
            network_ids: Mutex::default(),
        }
    }
}

impl Lookups {
    fn network_ids(&self) -> MutexGuard<'_, HashMap<(Region, String), String>> {
        self.network_ids
            .lock()
            .expect("no holder of this lock panics")
    }

    pub fn forget(&self) {
        self.flavors.invalidate_all();
        self.others.invalidate_all();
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

    /// That an image needs.
    pub fn least_disk_gb(&self) -> u64 {
        let bytes = self.disk_bytes.max(self.file_bytes).unwrap_or(0);
        bytes.div_ceil(1 << 30).max(self.min_disk.unwrap_or(0))
    }
}

impl OpenStack {
    /// Every fault that the offering has, and not just the first.
    pub(super) async fn resolved_ids(&self, spec: &MachineSpec) -> Result<ResolvedIds, Vec<Fault>> {
        let region = &spec.region;
        let launch_options = &spec.launch_options;
        let mut faults = Vec::new();
        let mut found = |outcome: Outcome<CloudResource>| {
            outcome
                .map_err(|fault| faults.push(fault))
                .unwrap_or_default()
        };
        let mut resolved_ids = ResolvedIds {
            flavor: found(self.find(ResourceKind::Flavor, region, &spec.flavor).await).id,
            image: found(self.image_of(spec).await).id,
            ..ResolvedIds::default()
        };
        let networks = self.network_names(spec);
        for name in networks {
            let network = found(self.find(ResourceKind::Network, region, name).await);
            if Some(name) == launch_options.ssh_network.as_ref().or(networks.first()) {
                (resolved_ids.ssh_network, resolved_ids.ssh_network_id) =
                    (network.name, Some(network.id.clone()));
            }
            resolved_ids.networks.push(network.id);
        }
        if let Some(group) = &launch_options.server_group {
            resolved_ids.server_group =
                Some(found(self.find(ResourceKind::ServerGroup, region, group).await).id);
        }
        if faults.is_empty() {
            Ok(resolved_ids)
        } else {
            Err(faults)
        }
    }

    pub(super) async fn image_of(&self, spec: &MachineSpec) -> Outcome<CloudResource> {
        let unnamed = || {
            Fault::rejected(
                Code::UnknownImage,
                "neither --image nor the offering names an image",
            )
        };
        let name = spec
            .launch_options
            .image
            .as_ref()
            .or(self.defaults.image.as_ref())
            .ok_or_else(unnamed)?;
        self.find(ResourceKind::Image, &spec.region, name).await
    }

    pub(super) async fn find(
        &self,
        kind: ResourceKind,
        region: &Region,
        wanted: &str,
    ) -> Outcome<CloudResource> {
        let mut found = match kind {
            ResourceKind::Image => self.images(region, wanted).await?,
            ResourceKind::Network => self.networks(region, wanted).await?,
            _ => self.among_all(kind, region, wanted).await?,
        };
        if found.len() == 1 {
            return Ok(found.remove(0));
        }
        let (code, noun) = match kind {
            ResourceKind::Flavor => (Code::UnknownFlavor, "flavor"),
            ResourceKind::Image => (Code::UnknownImage, "image"),
            ResourceKind::Network => (Code::UnknownNetwork, "network"),
            ResourceKind::ServerGroup => (Code::CloudRefused, "server group"),
            ResourceKind::SecurityGroup => (Code::CloudRefused, "security group"),
        };
        let cause = if found.is_empty() {
            let all = self.named(kind, region, &[]).await.unwrap_or_default();
            let near = text::near_matches(wanted, all.iter().map(CloudResource::label));
            match kind {
                ResourceKind::Flavor => format!("unknown flavor {wanted:?} in {region}{near}"),
                _ => format!("{noun} {wanted:?} not found in {region}{near}"),
            }
        } else {
            let ids = text::some_of(&found.iter().map(|it| &it.id).collect::<Vec<_>>(), 5);
            format!(
                "{} {noun}s in {region} are named {wanted:?}, so give an id: {ids}",
                found.len()
            )
        };
        Err(Fault::rejected(code, cause))
    }

    async fn among_all(
        &self,
        kind: ResourceKind,
        region: &Region,
        wanted: &str,
    ) -> Outcome<Vec<CloudResource>> {
        let project = Some(self.transport.token().await?.project.clone());
        let mut found = self.named(kind, region, &[]).await?;
        let is_name = |name: &str| {
            name == wanted || (kind == ResourceKind::Flavor && name.eq_ignore_ascii_case(wanted))
        };
        found.retain(|it| it.id == wanted || is_name(it.label()));
        // An administrator sees every project's security groups.
        if found.iter().any(|it| it.project_id == project) {
            found.retain(|it| it.project_id == project);
        }
        Ok(found)
    }

    /// A name never finds a community image, since anyone may publish one under any name.
    async fn images(&self, region: &Region, wanted: &str) -> Outcome<Vec<CloudResource>> {
        // Glance would take what stands before a colon in the name for an operator.
        let exactly = format!("eq:{wanted}");
        let by_id = [("id", wanted)];
        let listed = [("name", &*exactly)];
        let hidden = [("name", &*exactly), ("os_hidden", "true")];
        let by_id = Uuid::parse_str(wanted).is_ok().then_some(&by_id[..]);
        for query in by_id.into_iter().chain([&listed[..], &hidden]) {
            let mut found = self.named(ResourceKind::Image, region, query).await?;
            found.retain(|it| it.id == wanted || it.label() == wanted);
            found.retain(|it| it.status.as_deref().is_none_or(|status| status == "active"));
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    async fn networks(&self, region: &Region, wanted: &str) -> Outcome<Vec<CloudResource>> {
        let key = (region.clone(), wanted.to_owned());
        let known = self.lookups.network_ids().get(&key).cloned();
        if let Some(id) = known.or_else(|| Uuid::parse_str(wanted).is_ok().then(|| wanted.into())) {
            let mut found = self
                .named(ResourceKind::Network, region, &[("id", &id)])
                .await?;
            found.retain(|it| it.id == id);
            if !found.is_empty() {
                return Ok(found);
            }
        }
        let mut found = self
            .named(ResourceKind::Network, region, &[("name", wanted)])
            .await?;
        found.retain(|it| it.label() == wanted);
        if let [only] = &found[..] {
            self.lookups.network_ids().insert(key, only.id.clone());
        }
        Ok(found)
    }

    /// Callers that ask at once share one request.
    pub(super) async fn named(
        &self,
        kind: ResourceKind,
        region: &Region,
        query: &[(&'static str, &str)],
    ) -> Outcome<Vec<CloudResource>> {
        let cache = match kind {
            ResourceKind::Flavor => &self.lookups.flavors,
            _ => &self.lookups.others,
        };
        let owned_query = query
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()));
        let key = (kind, region.clone(), owned_query.collect());
        // Workers that queued behind a request that hangs would be lost to every other region.
        if self.transport.is_silent(kind.service(), region) && !cache.contains_key(&key) {
            return self.fetch_named(kind, region, query).await;
        }

        let is_own_request = AtomicBool::new(false);
        let fetch = Box::pin(async {
            is_own_request.store(true, Ordering::Relaxed);
            self.fetch_named(kind, region, query).await
        });
        let mut answer = Box::pin(cache.try_get_with(key, fetch));
        let answer = match tokio::time::timeout(SILENCE, &mut answer).await {
            Ok(answer) => answer,
            Err(_) if is_own_request.load(Ordering::Relaxed) => answer.await,
            Err(_) => {
                let cause = format!("a lookup in {region} has not been answered");
                return Err(Fault::transient(Code::CloudUnavailable, cause));
            }
        };
        answer.map_err(Arc::unwrap_or_clone)
    }

    async fn fetch_named(
        &self,
        kind: ResourceKind,
        region: &Region,
        query: &[(&str, &str)],
    ) -> Outcome<Vec<CloudResource>> {
        let (path, field): (&[&str], _) = match (kind, query) {
            (ResourceKind::Image, [("id", id)]) => return self.image_by_id(region, id).await,
            (ResourceKind::Image, _) => (&["images"], "images"),
            (ResourceKind::Flavor, _) => (&["flavors", "detail"], "flavors"),
            (ResourceKind::Network, _) => (&["networks"], "networks"),
            (ResourceKind::ServerGroup, _) => (&["os-server-groups"], "server_groups"),
            (ResourceKind::SecurityGroup, _) => (&["security-groups"], "security_groups"),
        };
        let query: Vec<_> = query
            .iter()
            .copied()
            .chain((kind == ResourceKind::Image).then_some(("limit", "1000")))
            .collect();
        let listing = Listing {
            service: kind.service(),
            path,
            field,
            query: &query,
            microversion: None,
        };
        let mut all = self
            .all_pages(region, listing, |it: &CloudResource| &it.id)
            .await?;
        // The cloud's order is often that of random ids, and would change the words of a message.
        all.sort_by(|a, b| (a.label(), &a.id).cmp(&(b.label(), &b.id)));
        Ok(all)
    }

    /// No list shows a community image or a hidden one, though either can boot.
    async fn image_by_id(&self, region: &Region, id: &str) -> Outcome<Vec<CloudResource>> {
        let reply = self
            .transport
            .get(Service::Image, region, &["images", id], &[])
            .await?;
        if reply.status == StatusCode::NOT_FOUND {
            Ok(Vec::new())
        } else {
            Ok(vec![reply.json()?])
        }
    }
}
