//! Turns the names of flavors, images, networks and groups into ids.

use uuid::Uuid;

use super::{
    OpenStack,
    resources::{CloudResource, ResourceKind},
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code, fault::Fault, ids::Region, machine_spec::MachineSpec, server::ResolvedIds, text,
    },
};

const MAX_IDS_SHOWN: usize = 5;

impl OpenStack {
    /// The error has every fault of the machine spec, and not just the first.
    pub(super) async fn resolve_ids(&self, spec: &MachineSpec) -> Result<ResolvedIds, Vec<Fault>> {
        let region = &spec.region;
        let options = &spec.launch_options;
        let mut faults = Vec::new();
        let mut or_record_fault = |outcome: Outcome<CloudResource>| match outcome {
            Ok(resource) => resource,
            Err(fault) => {
                faults.push(fault);
                CloudResource::default()
            }
        };
        let flavor = self.find(ResourceKind::Flavor, region, &spec.flavor).await;
        let image = self.find_image(spec).await;
        let flavor = or_record_fault(flavor);
        let image = or_record_fault(image);
        let mut ids = ResolvedIds {
            flavor: flavor.id,
            image: image.id,
            image_name: image.name,
            ..ResolvedIds::default()
        };
        let networks = self.network_names(spec);
        let ssh_network = options.ssh_network.as_ref().or(networks.first());
        for name in networks {
            let network = or_record_fault(self.find(ResourceKind::Network, region, name).await);
            if Some(name) == ssh_network {
                ids.ssh_network = network.name;
                ids.ssh_network_id = Some(network.id.clone());
            }
            ids.networks.push(network.id);
        }
        if let Some(name) = &options.server_group {
            let group = self.find(ResourceKind::ServerGroup, region, name).await;
            ids.server_group = Some(or_record_fault(group).id);
        }
        if faults.is_empty() {
            Ok(ids)
        } else {
            Err(faults)
        }
    }

    pub(super) async fn find_image(&self, spec: &MachineSpec) -> Outcome<CloudResource> {
        let own_image = spec.launch_options.image.as_ref();
        let Some(name) = own_image.or(self.defaults.image.as_ref()) else {
            let cause = "neither --image nor the offering names an image";
            return Err(Fault::rejected(Code::UnknownImage, cause));
        };
        self.find(ResourceKind::Image, &spec.region, name).await
    }

    /// Finds the one resource whose name or id is `wanted`.
    pub(super) async fn find(
        &self,
        kind: ResourceKind,
        region: &Region,
        wanted: &str,
    ) -> Outcome<CloudResource> {
        let mut found = match kind {
            ResourceKind::Image => self.matching_images(region, wanted).await?,
            ResourceKind::Network => self.matching_networks(region, wanted).await?,
            _ => self.matching_resources(kind, region, wanted).await?,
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
            ResourceKind::KeyPair => (Code::UnknownKeyPair, "key pair"),
        };
        let cause = if found.is_empty() {
            let all = self
                .list_resources(kind, region, &[])
                .await
                .unwrap_or_default();
            let near = text::near_matches(wanted, all.iter().map(CloudResource::label));
            match kind {
                ResourceKind::Flavor => format!("unknown flavor {wanted:?} in {region}{near}"),
                _ => format!("{noun} {wanted:?} not found in {region}{near}"),
            }
        } else {
            let ids: Vec<_> = found.iter().map(|resource| &resource.id).collect();
            let ids = text::list_up_to(&ids, MAX_IDS_SHOWN);
            format!(
                "{} {noun}s in {region} are named {wanted:?}, so give an id: {ids}",
                found.len()
            )
        };
        Err(Fault::rejected(code, cause))
    }

    async fn matching_resources(
        &self,
        kind: ResourceKind,
        region: &Region,
        wanted: &str,
    ) -> Outcome<Vec<CloudResource>> {
        let project = Some(self.transport.token().await?.project.clone());
        let mut found = self.list_resources(kind, region, &[]).await?;
        let is_name = |name: &str| {
            name == wanted || (kind == ResourceKind::Flavor && name.eq_ignore_ascii_case(wanted))
        };
        found.retain(|resource| resource.id == wanted || is_name(resource.label()));
        // An administrator sees every project's security groups.
        if found.iter().any(|resource| resource.project_id == project) {
            found.retain(|resource| resource.project_id == project);
        }
        Ok(found)
    }

    /// A name never finds a community image, since anyone may publish such an image under any name.
    async fn matching_images(&self, region: &Region, wanted: &str) -> Outcome<Vec<CloudResource>> {
        // Glance would take what stands before a colon in the name for an operator.
        let exact_name = format!("eq:{wanted}");
        let by_id = [("id", wanted)];
        let by_name = [("name", exact_name.as_str())];
        let hidden_by_name = [("name", exact_name.as_str()), ("os_hidden", "true")];
        let mut queries = vec![&by_name[..], &hidden_by_name[..]];
        if Uuid::parse_str(wanted).is_ok() {
            queries.insert(0, &by_id[..]);
        }
        for query in queries {
            let mut found = self
                .list_resources(ResourceKind::Image, region, query)
                .await?;
            found.retain(|image| image.id == wanted || image.label() == wanted);
            found.retain(CloudResource::is_active);
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    async fn matching_networks(
        &self,
        region: &Region,
        wanted: &str,
    ) -> Outcome<Vec<CloudResource>> {
        let key = (region.clone(), wanted.to_owned());
        let mut known_id = self.lookup_cache.network_ids().get(&key).cloned();
        if known_id.is_none() && Uuid::parse_str(wanted).is_ok() {
            known_id = Some(wanted.to_owned());
        }
        if let Some(id) = known_id {
            let mut found = self
                .list_resources(ResourceKind::Network, region, &[("id", &id)])
                .await?;
            found.retain(|network| network.id == id);
            if !found.is_empty() {
                return Ok(found);
            }
        }
        let mut found = self
            .list_resources(ResourceKind::Network, region, &[("name", wanted)])
            .await?;
        found.retain(|network| network.label() == wanted);
        if let [only] = &found[..] {
            self.lookup_cache.network_ids().insert(key, only.id.clone());
        }
        Ok(found)
    }
}
