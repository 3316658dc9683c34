//! Finds the mistakes in an installation's settings before any machine meets them. It changes
//! nothing.

use std::collections::BTreeSet;

use futures::future::join_all;
use reqwest::StatusCode;
use serde_json::Value;

use super::{
    OpenStack, Service, UserData,
    launch::{VOLUME_TYPE_MICROVERSION, names_volume_type},
    resources::{CloudResource, ResourceKind},
};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region, machine_spec::MachineSpec, text},
};

const MAX_NETWORKS_SHOWN: usize = 5;
const MAX_ZONES_SHOWN: usize = 10;

fn refused(cause: String) -> Outcome {
    Err(Fault::rejected(Code::CloudRefused, cause))
}

impl OpenStack {
    /// Returns every fault that a Create of one of these machine specs would meet. `public_keys` are
    /// the public halves of each `--ssh-key`, or none if a file cannot be read.
    pub async fn check(&self, specs: &[MachineSpec], public_keys: &[String]) -> Vec<Fault> {
        if let Err(fault) = self.transport.token().await {
            return vec![fault];
        }
        self.lookup_cache.clear();
        let regions: BTreeSet<_> = specs.iter().map(|spec| &spec.region).collect();
        let checks = regions
            .into_iter()
            .map(|region| self.check_region(region, specs, public_keys));
        let mut faults = join_all(checks).await.concat();
        for spec in specs {
            if let Some(path) = &spec.launch_options.user_data
                && let Err(why) = UserData::read(path)
            {
                faults.push(Fault::rejected(Code::BadUserData, why));
            }
        }
        let mut seen = BTreeSet::new();
        faults.retain(|fault| seen.insert(fault.cause().to_owned()));
        faults
    }

    /// Returns warnings about machine specs that Nova will accept.
    pub async fn warnings(&self, specs: &[MachineSpec], rebuilds: bool) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for spec in specs {
            let region = &spec.region;
            for name in &spec.launch_options.security_groups {
                let group = self.find(ResourceKind::SecurityGroup, region, name).await;
                if let Ok(group) = group
                    && let Some(ports) = group.dangerous_ports()
                {
                    warnings.insert(format!(
                        "security group {name:?} in {region} lets the world reach {ports}, the \
                         kubelet's included"
                    ));
                }
            }
            let has_boot_volume = spec.launch_options.boot_volume.is_some();
            let version = self.rebuild_microversion(region, has_boot_volume).await;
            if let Err(fault) = version
                && rebuilds
                && fault.is_final()
            {
                warnings.insert(fault.to_string());
            }
        }
        warnings
    }

    async fn check_region(
        &self,
        region: &Region,
        specs: &[MachineSpec],
        public_keys: &[String],
    ) -> Vec<Fault> {
        if let Err(fault) = self.transport.newest_microversion(region).await {
            return vec![fault];
        }
        let specs: Vec<_> = specs.iter().filter(|spec| spec.region == *region).collect();
        let mut faults = Vec::new();
        for spec in &specs {
            if let Err(unresolved) = self.resolve_ids(spec).await {
                faults.extend(unresolved);
            }
            faults.extend(self.check_image_fits(spec).await.err());
            faults.extend(self.check_volume_type(spec).await.err());
            faults.extend(self.check_networks(spec).await.err());
            for name in &spec.launch_options.security_groups {
                let group = self.find(ResourceKind::SecurityGroup, region, name).await;
                faults.extend(group.err());
            }
        }
        let zones: BTreeSet<_> = specs
            .iter()
            .filter_map(|spec| spec.launch_options.availability_zone.as_ref())
            .collect();
        for zone in zones {
            faults.extend(self.check_zone(region, zone).await.err());
        }
        if let Some(name) = &self.defaults.key_name {
            faults.extend(self.check_key_pair(region, name, public_keys).await.err());
        }
        faults
    }

    async fn check_image_fits(&self, spec: &MachineSpec) -> Outcome {
        let flavor = self
            .find(ResourceKind::Flavor, &spec.region, &spec.flavor)
            .await?
            .size();
        let image = self.find_image(spec).await?;
        let needs = format!("image {:?} in {} needs", image.label(), spec.region);
        let (disk_gb, holder) = match &spec.launch_options.boot_volume {
            Some(volume) => (volume.size_gb, "the offering's boot_volume".into()),
            None => (flavor.disk_gb, format!("flavor {}", spec.flavor)),
        };
        // A flavor's 0 stands for the image's own size.
        if disk_gb > 0 && image.min_disk_gb() > disk_gb.into() {
            return refused(format!(
                "{needs} a disk of {} GB, and {holder} has {disk_gb}",
                image.min_disk_gb()
            ));
        }
        match image.min_ram.filter(|min_ram| *min_ram > flavor.ram_mib) {
            Some(min_ram) => refused(format!(
                "{needs} {min_ram} MiB, and flavor {} has {}",
                spec.flavor, flavor.ram_mib
            )),
            None => Ok(()),
        }
    }

    async fn check_volume_type(&self, spec: &MachineSpec) -> Outcome {
        let region = &spec.region;
        if names_volume_type(spec)
            && self.transport.newest_microversion(region).await? < Some(VOLUME_TYPE_MICROVERSION)
        {
            return refused(format!(
                "a boot volume's type needs microversion 2.67, which Nova in {region} lacks"
            ));
        }
        Ok(())
    }

    async fn check_networks(&self, spec: &MachineSpec) -> Outcome {
        let region = &spec.region;
        let networks = self.find_networks(spec).await?;
        if self.network_names(spec).is_empty() && networks.len() > 1 {
            let names: Vec<_> = networks.iter().map(CloudResource::label).collect();
            let names = text::list_up_to(&names, MAX_NETWORKS_SHOWN);
            let cause = format!(
                "no network is named, and Nova will not choose among those in {region}: {names}"
            );
            return Err(Fault::rejected(Code::UnknownNetwork, cause));
        }
        for network in networks {
            let name = format!("network {:?} in {region}", network.label());
            if network.subnets.is_some_and(|subnets| subnets.is_empty()) {
                return refused(format!(
                    "{name} has no subnet, so Nova puts no server on it"
                ));
            }
            if network.port_security_enabled == Some(false)
                && !spec.launch_options.security_groups.is_empty()
            {
                return refused(format!(
                    "{name} has no port security, so Nova refuses a server there that has \
                     security_groups"
                ));
            }
        }
        Ok(())
    }

    /// An administrator may write `zone:host`.
    async fn check_zone(&self, region: &Region, wanted: &str) -> Outcome {
        let reply = self
            .transport
            .get(Service::Compute, region, &["os-availability-zone"], &[])
            .await?;
        let zones: Vec<Value> = reply.part("availabilityZoneInfo")?;
        let mut names: Vec<_> = zones
            .iter()
            .filter_map(|zone| zone["zoneName"].as_str())
            .collect();
        names.sort_unstable();
        let zone = wanted.split(':').next().unwrap_or_default();
        if zone.is_empty() || names.contains(&zone) {
            return Ok(());
        }
        refused(format!(
            "availability zone {wanted:?} not found in {region}, which has {}",
            text::list_up_to(&names, MAX_ZONES_SHOWN)
        ))
    }

    async fn check_key_pair(&self, region: &Region, name: &str, public_keys: &[String]) -> Outcome {
        let reply = self
            .transport
            .get(Service::Compute, region, &["os-keypairs", name], &[])
            .await?;
        if reply.status == StatusCode::NOT_FOUND {
            let names = self.fetch_key_pair_names(region).await?;
            let near = text::near_matches(name, names.iter().map(String::as_str));
            let cause = format!(
                "key pair {name:?} not found in {region}, among those of this OpenStack user{near}"
            );
            return Err(Fault::rejected(Code::UnknownKeyPair, cause));
        }
        let pair: Value = reply.part("keypair")?;
        let uploaded = pair["public_key"].as_str().unwrap_or_default();
        // A public key's words are its type, its base64 text and a comment.
        let mut ours = public_keys
            .iter()
            .filter_map(|key| key.split_whitespace().nth(1));
        if public_keys.is_empty()
            || ours.any(|key| uploaded.split_whitespace().any(|word| word == key))
        {
            return Ok(());
        }
        let cause = format!(
            "key pair {name:?} in {region} does not match --ssh-key, so no server would let us in"
        );
        Err(Fault::rejected(Code::UnknownKeyPair, cause))
    }

    async fn fetch_key_pair_names(&self, region: &Region) -> Outcome<Vec<String>> {
        let reply = self
            .transport
            .get(Service::Compute, region, &["os-keypairs"], &[])
            .await?;
        let pairs: Vec<Value> = reply.part("keypairs")?;
        let names = pairs
            .iter()
            .filter_map(|pair| pair["keypair"]["name"].as_str());
        Ok(names.map(String::from).collect())
    }
}
