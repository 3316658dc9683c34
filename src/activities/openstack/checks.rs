//! Finds the mistakes in an installation's settings before any machine meets them. It changes nothing.

use std::collections::BTreeSet;

use reqwest::StatusCode;
use serde_json::Value;

use super::{
    OpenStack, Service, UserData,
    lookup::{CloudResource, ResourceKind},
    servers::VOLUME_TYPE_MICROVERSION,
};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region, machine_spec::MachineSpec, text},
};

fn refused(cause: String) -> Outcome {
    Err(Fault::rejected(Code::CloudRefused, cause))
}

impl OpenStack {
    /// Every fault that a Create of one of these shapes would meet. `public_key` is `--ssh-key`'s, if that can be read.
    pub async fn check(&self, specs: &[MachineSpec], public_key: Option<&str>) -> Vec<Fault> {
        if let Err(fault) = self.transport.token().await {
            return vec![fault];
        }
        self.lookups.forget();
        let regions: BTreeSet<_> = specs.iter().map(|spec| &spec.region).collect();
        let checks = regions
            .into_iter()
            .map(|region| self.check_region(region, specs, public_key));
        let mut faults = futures::future::join_all(checks).await.concat();
        let paths = specs
            .iter()
            .filter_map(|spec| spec.launch_options.user_data.as_ref());
        faults.extend(
            paths
                .filter_map(|path| UserData::read(path).err())
                .map(|why| Fault::rejected(Code::BadUserData, why)),
        );
        let mut seen = BTreeSet::new();
        faults.retain(|fault| seen.insert(fault.cause().to_owned()));
        faults
    }

    /// What the operator should know of shapes that Nova will take.
    pub async fn cautions(&self, specs: &[MachineSpec], rebuilds: bool) -> BTreeSet<String> {
        let mut cautions = BTreeSet::new();
        for MachineSpec {
            region,
            launch_options,
            ..
        } in specs
        {
            for name in &launch_options.security_groups {
                let group = self.find(ResourceKind::SecurityGroup, region, name).await;
                cautions.extend(group.ok().and_then(|group| group.opens_to_the_world()).map(|ports| {
                    format!("security group {name:?} in {region} lets the world reach {ports}, the kubelet's included")
                }));
            }
            let lack = self
                .rebuild_microversion(region, launch_options.boot_volume.is_some())
                .await
                .err();
            cautions.extend(
                lack.filter(|fault| rebuilds && fault.is_final())
                    .as_ref()
                    .map(Fault::to_string),
            );
        }
        cautions
    }

    async fn check_region(
        &self,
        region: &Region,
        specs: &[MachineSpec],
        public_key: Option<&str>,
    ) -> Vec<Fault> {
        if let Err(fault) = self.transport.newest_microversion(region).await {
            return vec![fault];
        }
        let specs: Vec<_> = specs.iter().filter(|spec| spec.region == *region).collect();
        let mut faults = Vec::new();
        for spec in &specs {
            faults.extend(self.resolved_ids(spec).await.err().into_iter().flatten());
            faults.extend(self.check_image_fits(spec).await.err());
            faults.extend(self.check_volume_type(spec).await.err());
            faults.extend(self.check_networks(spec).await.err());
            for group in &spec.launch_options.security_groups {
                faults.extend(
                    self.find(ResourceKind::SecurityGroup, region, group)
                        .await
                        .err(),
                );
            }
        }
        for zone in specs
            .iter()
            .filter_map(|spec| spec.launch_options.availability_zone.as_ref())
            .collect::<BTreeSet<_>>()
        {
            faults.extend(self.check_zone(region, zone).await.err());
        }
        if let Some(name) = &self.defaults.key_name {
            faults.extend(self.check_key_pair(region, name, public_key).await.err());
        }
        faults
    }

    async fn check_image_fits(&self, spec: &MachineSpec) -> Outcome {
        let flavor = self
            .find(ResourceKind::Flavor, &spec.region, &spec.flavor)
            .await?
            .size();
        let image = self.image_of(spec).await?;
        let needs = format!("image {:?} in {} needs", image.label(), spec.region);
        let (disk_gb, holder) = match &spec.launch_options.boot_volume {
            Some(volume) => (volume.size_gb, "the offering's boot_volume".into()),
            None => (flavor.disk_gb, format!("flavor {}", spec.flavor)),
        };
        // A flavor's 0 stands for the image's own size.
        if disk_gb > 0 && image.least_disk_gb() > disk_gb.into() {
            return refused(format!(
                "{needs} a disk of {} GB, and {holder} has {disk_gb}",
                image.least_disk_gb()
            ));
        }
        match image.min_ram.filter(|least| *least > flavor.ram_mib) {
            Some(least) => refused(format!(
                "{needs} {least} MiB, and flavor {} has {}",
                spec.flavor, flavor.ram_mib
            )),
            None => Ok(()),
        }
    }

    async fn check_volume_type(
        &self,
        MachineSpec {
            region,
            launch_options,
            ..
        }: &MachineSpec,
    ) -> Outcome {
        let names_type = launch_options
            .boot_volume
            .as_ref()
            .is_some_and(|volume| volume.kind.is_some());
        if names_type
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
        let networks = self.networks_of(spec).await?;
        if self.network_names(spec).is_empty() && networks.len() > 1 {
            let names = text::some_of(
                &networks
                    .iter()
                    .map(CloudResource::label)
                    .collect::<Vec<_>>(),
                5,
            );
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
                    "{name} has no port security, so Nova refuses a server there that has security_groups"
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
        if wanted
            .split(':')
            .next()
            .is_some_and(|zone| zone.is_empty() || names.contains(&zone))
        {
            return Ok(());
        }
        refused(format!(
            "availability zone {wanted:?} not found in {region}, which has {}",
            text::some_of(&names, 10)
        ))
    }

    async fn check_key_pair(
        &self,
        region: &Region,
        name: &str,
        public_key: Option<&str>,
    ) -> Outcome {
        let reply = self
            .transport
            .get(Service::Compute, region, &["os-keypairs", name], &[])
            .await?;
        let cause = if reply.status == StatusCode::NOT_FOUND {
            let all: Vec<Value> = self
                .transport
                .get(Service::Compute, region, &["os-keypairs"], &[])
                .await?
                .part("keypairs")?;
            let near = text::near_matches(
                name,
                all.iter()
                    .filter_map(|pair| pair["keypair"]["name"].as_str()),
            );
            format!(
                "key pair {name:?} not found in {region}, among those of this OpenStack user{near}"
            )
        } else {
            let pair: Value = reply.part("keypair")?;
            let ours = public_key.and_then(|key| key.split_whitespace().nth(1));
            if ours.is_none_or(|ours| {
                pair["public_key"]
                    .as_str()
                    .unwrap_or_default()
                    .split_whitespace()
                    .any(|word| word == ours)
            }) {
                return Ok(());
            }
            format!(
                "key pair {name:?} in {region} does not match --ssh-key, so no server would let us in"
            )
        };
        Err(Fault::rejected(Code::UnknownKeyPair, cause))
    }
}
