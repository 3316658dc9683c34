//! What the shard is told about a machine, made from its offering and from what has been learnt.

use serde::{Deserialize, Serialize};

use super::{
    allocatable::{self, Sizing},
    flavor::{self, SMALLEST_DISK_GB, Size},
    ids::{OfferingId, Region},
    offering::{CloudFacts, LaunchOptions, Offering, OfferingSpec, Price},
    pairs::{Pairs, pairs},
    quantity,
};

pub const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Above the daily movement of an exchange rate.
const NOTABLE_PRICE_CHANGE: f64 = 0.03;
/// Above the difference between two Nodes of one flavor.
const NOTABLE_SIZE_CHANGE_PERCENT: i128 = 1;

/// What a machine is in every state. While the machine has a server, only the machine's own Node
/// changes its size, and only a Savings Plan its price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineSpec {
    pub flavor: String,
    pub region: Region,
    pub usd_per_hour: f64,
    pub resources: Pairs,
    pub allocatable: Pairs,
    pub labels: Pairs,
    #[serde(default, skip_serializing_if = "LaunchOptions::is_plain")]
    #[serde(rename = "setup")]
    pub launch_options: LaunchOptions,
    /// Absent if the zone is the region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<String>,
    /// The part of `allocatable` that the offering gives outright.
    #[serde(default, skip_serializing_if = "Pairs::is_empty")]
    pub declared: Pairs,
    /// The maximum to list of each resource that the offering reserves some of.
    #[serde(default, skip_serializing_if = "Pairs::is_empty")]
    pub ceilings: Pairs,
    /// That of the machine's offering.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id_suffix: Option<String>,
    /// A Savings Plan pays for the server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reserved: bool,
    /// We launched the server to wait for demand, and no cluster has had it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_warm: bool,
}

impl OfferingSpec {
    pub fn machine_spec(&self, facts: &CloudFacts) -> MachineSpec {
        let listed_size = flavor::listed(&self.flavor).map(|listed| listed.size);
        let size = facts.size.or(listed_size);
        let allocatable = self.first_allocatable(size);
        let mut ceilings = size
            .map(|size| Sizing::Nominal.cpu_and_memory(size, &self.reserved))
            .unwrap_or_default();
        ceilings.retain(|name, _| self.reserved.contains_key(name));
        let usd_per_hour = match self.price {
            Price::Fixed(usd) => usd,
            Price::Fallback(usd) => facts.usd_per_hour.unwrap_or(usd),
        };
        let resources = if self.resources.is_empty() {
            allocatable.clone()
        } else {
            self.resources.clone()
        };
        let availability_zone = self.launch_options.availability_zone.clone();
        let machine_spec = MachineSpec {
            flavor: self.flavor.clone(),
            region: self.region.clone(),
            usd_per_hour,
            resources,
            allocatable,
            labels: self.all_labels(),
            launch_options: self.launch_options.clone(),
            zone: self.zone.clone().or(availability_zone),
            startup_taints: self.startup_taints.clone(),
            declared: self.allocatable.clone(),
            ceilings,
            id_suffix: self.id_suffix.clone(),
            is_reserved: self.is_reserved,
            is_warm: false,
        };
        match self.current_measurement(facts) {
            Some(measured) => machine_spec.with_measured(measured),
            None => machine_spec,
        }
    }

    /// Returns `None` until the offering's image is known.
    pub fn measurement_source(&self, facts: &CloudFacts) -> Option<String> {
        let image = facts.image.as_ref()?;
        Some(self.launch_options.measurement_source(image))
    }

    /// Returns `None` if no Node has been seen since the offering's image or disk last changed.
    pub fn current_measurement<'a>(&self, facts: &'a CloudFacts) -> Option<&'a Pairs> {
        let measurement = facts.measurement.as_ref()?;
        let source = self.measurement_source(facts)?;
        (measurement.source == source).then_some(&measurement.allocatable)
    }

    /// The figures to list before any Node has been seen. A flavor of unknown size is taken to hold
    /// one replica.
    fn first_allocatable(&self, size: Option<Size>) -> Pairs {
        let flavor_disk_gb = size.map(|size| size.disk_gb).filter(|disk_gb| *disk_gb > 0);
        let disk_gb = match &self.launch_options.boot_volume {
            Some(volume) => volume.size_gb,
            None => flavor_disk_gb.unwrap_or(SMALLEST_DISK_GB),
        };
        let mut figures = self.sizing.disk_and_pods(disk_gb);
        figures.extend(match size {
            Some(size) => self.sizing.cpu_and_memory(size, &self.reserved),
            None => allocatable::subtract(&self.resources, &self.reserved),
        });
        // The kubelet takes huge pages out of memory.
        for (name, amount) in &self.allocatable {
            if name.starts_with("hugepages-") {
                figures = allocatable::subtract(&figures, &pairs([("memory", amount)]));
            }
        }
        if let Some(listed) = flavor::listed(&self.flavor).filter(|listed| listed.gpus > 0) {
            figures.insert("nvidia.com/gpu".into(), listed.gpus.to_string());
        }
        figures.extend(self.allocatable.clone());
        // A declared 0 takes a resource off the list. The shard divides by what is there.
        figures.retain(|name, amount| {
            !self.allocatable.contains_key(name) || quantity::is_positive(amount)
        });
        figures
    }

    fn all_labels(&self) -> Pairs {
        let mut labels = pairs([
            ("kubernetes.io/arch", "amd64"),
            ("kubernetes.io/os", "linux"),
            (REGION_LABEL, self.region.as_str()),
        ]);
        if let Some(accelerator) = flavor::accelerator(&self.flavor) {
            labels.insert("bigfleet.io/accelerator".into(), accelerator.into());
        }
        labels.extend(self.labels.clone());
        labels
    }
}

impl MachineSpec {
    pub fn offering(&self, provider: &str) -> OfferingId {
        OfferingId::of(provider, &self.flavor, &self.region).with_suffix(self.id_suffix.as_deref())
    }

    /// Tells its offering from the provider's others, where the provider's name is not at hand.
    pub fn offering_key(&self) -> String {
        let suffix = self.id_suffix.as_deref().unwrap_or_default();
        format!("{} {} {suffix}", self.flavor, self.region)
    }

    /// The shard never deletes a machine that is listed as RESERVED. It would delete a warm machine
    /// after ten minutes, so that is listed so too.
    pub fn is_listed_as_reserved(&self) -> bool {
        self.is_reserved || self.is_warm
    }

    pub fn zone(&self) -> &str {
        self.zone.as_deref().unwrap_or(self.region.as_str())
    }

    /// Whether a shard that knew `other` could decide differently.
    pub fn differs_for_shard(&self, other: &Self) -> bool {
        let price_change = (self.usd_per_hour - other.usd_per_hour).abs();
        price_change > other.usd_per_hour * NOTABLE_PRICE_CHANGE
            || self.labels != other.labels
            || self.is_reserved != other.is_reserved
            || self.zone() != other.zone()
            || differs_in_size(&self.allocatable, &other.allocatable)
            || differs_in_size(&self.resources, &other.resources)
    }

    /// Puts a Node's figures in place of ours, except where the offering declares or caps a figure.
    #[must_use]
    pub fn with_measured(&self, measured: &Pairs) -> Self {
        let mut machine_spec = self.clone();
        // A spec that does not list `pods` is of an older format. Such a spec has no ceilings, and
        // lists its flavor's size less `reserved`.
        if !self.allocatable.contains_key("pods") {
            machine_spec.ceilings.clone_from(&self.allocatable);
        }
        let mut figures = allocatable::min_of_each(measured, &machine_spec.ceilings);
        figures.retain(|name, _| measured.contains_key(name) && !self.declared.contains_key(name));
        machine_spec.allocatable.extend(figures);
        // One replica fills the machine, whatever its size.
        if self.resources == self.allocatable {
            machine_spec.resources = machine_spec.allocatable.clone();
        }
        machine_spec
    }
}

fn differs_in_size(ours: &Pairs, theirs: &Pairs) -> bool {
    let differs = |(ours, theirs): (&String, &String)| {
        let ours = quantity::parse(ours).unwrap_or(0);
        let theirs = quantity::parse(theirs).unwrap_or(0);
        (ours - theirs).abs() * 100 > theirs * NOTABLE_SIZE_CHANGE_PERCENT
    };
    !ours.keys().eq(theirs.keys()) || ours.values().zip(theirs.values()).any(differs)
}

/// The offerings' machine specs, before any facts have come from the cloud.
pub fn first_specs(offerings: &[Offering]) -> Vec<MachineSpec> {
    offerings
        .iter()
        .map(|offering| offering.spec.machine_spec(&CloudFacts::default()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::allocatable::Measurement;

    #[test]
    fn huge_pages_come_out_of_the_estimated_memory() {
        let mut spec = OfferingSpec::plain("b2-30", Region::new("GRA11"), Price::Fixed(1.0));
        spec.sizing = Sizing::Estimated;
        spec.allocatable = pairs([("hugepages-2Mi", "8Gi"), ("hugepages-1Gi", "1Gi")]);
        assert_eq!(
            spec.machine_spec(&CloudFacts::default()).allocatable["memory"],
            "16969Mi"
        );
    }

    #[test]
    fn a_shard_is_told_of_any_label_and_of_a_notable_change_in_price_or_size() {
        let offering = OfferingSpec::plain("b2-7", Region::new("GRA11"), Price::Fixed(1.0));
        let seen = offering.machine_spec(&CloudFacts::default());
        let differs = |change: &dyn Fn(&mut MachineSpec)| {
            let mut spec = seen.clone();
            change(&mut spec);
            spec.differs_for_shard(&seen)
        };
        assert!(!differs(&|spec| spec.usd_per_hour = 1.02));
        assert!(differs(&|spec| spec.usd_per_hour = 0.96));
        assert!(differs(&|spec| spec.labels.extend(pairs([("team", "a")]))));
        assert!(differs(&|spec| spec.zone = Some("b".into())));
        assert!(!differs(&|spec| spec
            .allocatable
            .extend(pairs([("cpu", "1990m")]))));
        assert!(differs(&|spec| spec
            .allocatable
            .extend(pairs([("cpu", "1900m")]))));
        assert!(differs(&|spec| spec
            .allocatable
            .extend(pairs([("hugepages-2Mi", "1Gi")]))));
    }

    #[test]
    fn a_machine_of_format_1_is_measured_and_keeps_its_reserve() {
        let stored = r#"{"flavor": "b2-7", "region": "GRA11", "usd_per_hour": 1,
            "resources": {"cpu": "1"},
            "allocatable": {"cpu": "1500m", "memory": "7000Mi"}, "labels": {}}"#;
        let measured = pairs([("cpu", "2"), ("memory", "6700Mi"), ("pods", "110")]);
        let machine_spec = serde_json::from_str::<MachineSpec>(stored)
            .unwrap()
            .with_measured(&measured)
            .with_measured(&measured);
        assert_eq!(
            machine_spec.allocatable,
            pairs([("cpu", "1500m"), ("memory", "6700Mi"), ("pods", "110")])
        );
    }

    #[test]
    fn a_measurement_counts_only_for_its_image_and_yields_to_the_offering() {
        let mut spec = OfferingSpec::plain("b2-7", Region::new("GRA11"), Price::Fixed(1.0));
        spec.sizing = Sizing::Estimated;
        spec.reserved = pairs([("cpu", "500m")]);
        spec.allocatable = pairs([("pods", "30"), ("ephemeral-storage", "0")]);
        let measurement = Measurement {
            source: spec.launch_options.measurement_source("old"),
            allocatable: pairs([("cpu", "2"), ("memory", "6700Mi"), ("pods", "110")]),
        };
        let figures = |image: &str| {
            let machine_spec = spec.machine_spec(&CloudFacts {
                image: Some(image.into()),
                measurement: Some(measurement.clone()),
                ..CloudFacts::default()
            });
            assert_eq!(machine_spec.resources, machine_spec.allocatable);
            assert!(!machine_spec.allocatable.contains_key("ephemeral-storage"));
            ["cpu", "memory", "pods"].map(|name| machine_spec.allocatable[name].clone())
        };
        assert_eq!(figures("old"), ["1500m", "6700Mi", "30"]);
        assert_eq!(figures("new"), ["1500m", "4910Mi", "30"]);
    }
}
