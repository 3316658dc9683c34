//! Finds the mistakes in an installation's settings before any machine meets them. It changes nothing.

use std::collections::BTreeSet;

use reqwest::StatusCode;
use serde_json::Value;

use super::{OpenStack, Service, UserData, servers::VOLUME_TYPE_MICROVERSION};
use crate::{
    activities::Outcome,
    domain::{
        fault::{Code, Fault},
        ids::Region,
        shape::Shape,
        text,
    },
};

impl OpenStack {
    /// The regions of the project that have compute. It proves the credentials too.
    pub async fn regions(&self) -> Outcome<Vec<Region>> {
        Ok(self.transport.token().await?.compute_regions().into_iter().map(Region::new).collect())
    }

    /// Every fault that a Create of one of these shapes would meet. `public_key` is `--ssh-key`'s, if that can be read.
    pub async fn check(&self, shapes: &[Shape], public_key: Option<&str>) -> Vec<Fault> {
        if let Err(fault) = self.regions().await {
            return vec![fault];
        }
        let regions: BTreeSet<_> = shapes.iter().map(|shape| &shape.region).collect();
        let checks = regions.into_iter().map(|region| self.check_region(region, shapes, public_key));
        let mut faults = futures::future::join_all(checks).await.concat();
        let paths = shapes.iter().filter_map(|shape| shape.setup.user_data.as_ref());
        faults.extend(
            paths.filter_map(|path| UserData::read(path).err()).map(|why| Fault::rejected(Code::BadUserData, why)),
        );
        let mut seen = BTreeSet::new();
        faults.retain(|fault| seen.insert(fault.cause().to_owned()));
        faults
    }

    async fn check_region(&self, region: &Region, shapes: &[Shape], public_key: Option<&str>) -> Vec<Fault> {
        let newest = match self.transport.newest_microversion(region).await {
            Ok(newest) => newest,
            Err(fault) => return vec![fault],
        };
        let mut faults = Vec::new();
        for shape in shapes.iter().filter(|shape| shape.region == *region) {
            faults.extend(self.recipe(shape).await.err().into_iter().flatten());
            let names_volume_type = shape.setup.boot_volume.as_ref().is_some_and(|volume| volume.kind.is_some());
            if names_volume_type && newest < Some(VOLUME_TYPE_MICROVERSION) {
                let cause = format!("a boot volume's type needs microversion 2.67, which Nova in {region} lacks");
                faults.push(Fault::rejected(Code::CloudRefused, cause));
            }
            for group in &shape.setup.security_groups {
                faults.extend(self.check_security_group(region, group).await.err());
            }
        }
        if let Some(name) = &self.defaults.key_name {
            faults.extend(self.check_key_pair(region, name, public_key).await.err());
        }
        faults
    }

    async fn check_security_group(&self, region: &Region, wanted: &str) -> Outcome {
        let reply = self.transport.get(Service::Network, region, &["security-groups"], &[]).await?;
        let groups: Vec<Value> = reply.part("security_groups")?;
        if groups.iter().any(|group| group["name"] == wanted || group["id"] == wanted) {
            return Ok(());
        }
        let near = text::near_matches(wanted, groups.iter().filter_map(|group| group["name"].as_str()));
        Err(Fault::rejected(Code::CloudRefused, format!("security group {wanted:?} not found in {region}{near}")))
    }

    async fn check_key_pair(&self, region: &Region, name: &str, public_key: Option<&str>) -> Outcome {
        let reply = self.transport.get(Service::Compute, region, &["os-keypairs", name], &[]).await?;
        let cause = if reply.status == StatusCode::NOT_FOUND {
            let all: Vec<Value> =
                self.transport.get(Service::Compute, region, &["os-keypairs"], &[]).await?.part("keypairs")?;
            let near = text::near_matches(name, all.iter().filter_map(|pair| pair["keypair"]["name"].as_str()));
            format!("key pair {name:?} not found in {region}, among those of this OpenStack user{near}")
        } else {
            let pair: Value = reply.part("keypair")?;
            let ours = public_key.and_then(|key| key.split_whitespace().nth(1));
            if ours.is_none_or(|ours| {
                pair["public_key"].as_str().unwrap_or_default().split_whitespace().any(|word| word == ours)
            }) {
                return Ok(());
            }
            format!("key pair {name:?} in {region} does not match --ssh-key, so no server would let us in")
        };
        Err(Fault::rejected(Code::UnknownKeyPair, cause))
    }
}
