//! The fields of an offering, and what each field sets.
//!
//! To add a field, add a variant to the enum for its form. The compiler then asks for its arm in
//! `Draft`. A test requires the field in `deploy/offerings.schema.json` and
//! `docs/configuration.md` too.

use std::{collections::BTreeMap, path::Path, time::Duration};

use strum::{EnumString, VariantNames};

use super::rules;
use crate::{
    config::{
        go_style::positive_duration,
        values::{region, ssh_user, usd},
    },
    domain::{
        Millis,
        ids::Region,
        millis,
        offering::{BootVolume, LaunchOptions, MAX_SLOTS},
        pairs::Pairs,
    },
};

const MAX_BOOT_VOLUME_GB: u32 = 100_000;
/// With `--roll=outdated`, a `6m` that was meant as months would replace a fleet without end.
const MIN_MAX_AGE: Duration = Duration::from_hours(1);

/// A field that takes one value.
#[derive(Clone, Copy, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum TextField {
    Name,
    Flavor,
    Region,
    CapacityType,
    Count,
    Price,
    Warm,
    Image,
    SshNetwork,
    AvailabilityZone,
    Zone,
    ServerGroup,
    UserData,
    SshUser,
    CreateTimeout,
    MaxAge,
}

/// A field that takes a list of names.
#[derive(Clone, Copy, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum ListField {
    AvailabilityZones,
    Networks,
    SecurityGroups,
    StartupTaints,
}

/// A field that takes names, each with one value.
#[derive(Clone, Copy, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum MapField {
    Resources,
    Reserved,
    Allocatable,
    Labels,
    BootVolume,
}

pub fn field_names() -> Vec<&'static str> {
    [TextField::VARIANTS, ListField::VARIANTS, MapField::VARIANTS].concat()
}

/// An offering as its file gives it.
#[derive(Clone, Default)]
pub struct Draft {
    pub line: u64,
    /// The line of each field that is given.
    pub lines: BTreeMap<String, u64>,
    pub flavor: Option<String>,
    pub region: Option<Region>,
    pub count: Option<u32>,
    pub name: Option<String>,
    pub is_reserved: bool,
    pub usd_per_hour: Option<f64>,
    pub warm: u32,
    pub max_age_ms: Option<Millis>,
    pub availability_zones: Vec<String>,
    pub resources: Pairs,
    pub reserved: Pairs,
    pub allocatable: Pairs,
    pub labels: Pairs,
    pub zone: Option<String>,
    pub startup_taints: Vec<String>,
    pub launch_options: LaunchOptions,
}

impl Draft {
    /// Begins with the field's line, or with the offering's if the field is not given.
    pub fn problem(&self, field: &str, why: &str) -> String {
        let line = self.lines.get(field).unwrap_or(&self.line);
        format!("line {line}: {field}: {why}")
    }

    /// One draft for each of its `availability_zones`, named for the zone.
    pub fn split_by_zone(self) -> Vec<Self> {
        if self.availability_zones.is_empty() {
            return vec![self];
        }
        let in_zone = |zone: &String| {
            let mut draft = self.clone();
            let prefix = self.name.as_ref().map(|name| format!("{name}-"));
            draft.name = Some(prefix.unwrap_or_default() + &zone.to_lowercase());
            draft.launch_options.availability_zone = Some(zone.clone());
            draft
        };
        self.availability_zones.iter().map(in_zone).collect()
    }

    /// A relative path starts at `folder`, which holds the offerings file.
    pub fn set_text(&mut self, field: TextField, value: &str, folder: &Path) -> Result<(), String> {
        let launch = &mut self.launch_options;
        match field {
            TextField::Flavor => self.flavor = Some(rules::parse_flavor(value)?),
            TextField::Region => self.region = Some(region(value)?),
            TextField::Name => {
                rules::check_name(value)?;
                self.name = Some(value.to_lowercase());
            }
            TextField::CapacityType => self.is_reserved = rules::parse_is_reserved(value)?,
            TextField::Price => self.usd_per_hour = Some(usd(value)?),
            TextField::Warm => self.warm = rules::parse_whole_number(value, MAX_SLOTS)?,
            TextField::MaxAge => self.max_age_ms = Some(millis(parse_max_age(value)?)),
            TextField::Count => self.count = Some(rules::parse_whole_number(value, MAX_SLOTS)?),
            TextField::Image => launch.image = Some(value.into()),
            TextField::SshNetwork => launch.ssh_network = Some(value.into()),
            TextField::AvailabilityZone => launch.availability_zone = Some(value.into()),
            TextField::Zone => {
                rules::check_label_value(value)?;
                self.zone = Some(value.into());
            }
            TextField::ServerGroup => launch.server_group = Some(value.into()),
            TextField::UserData => {
                rules::check_is_path(value)?;
                launch.user_data = Some(folder.join(value));
            }
            TextField::SshUser => launch.ssh_user = Some(ssh_user(value)?),
            TextField::CreateTimeout => {
                launch.create_timeout_ms = Some(millis(positive_duration(value)?));
            }
        }
        Ok(())
    }

    pub fn set_list(&mut self, field: ListField, names: Vec<String>) -> Result<(), String> {
        match field {
            ListField::AvailabilityZones => self.availability_zones = rules::parse_zones(&names)?,
            ListField::Networks => self.launch_options.networks = Some(names),
            ListField::SecurityGroups => self.launch_options.security_groups = names,
            ListField::StartupTaints => {
                for taint in &names {
                    self.startup_taints.push(rules::parse_taint_key(taint)?);
                }
            }
        }
        Ok(())
    }

    pub fn set_pair(&mut self, field: MapField, name: &str, value: &str) -> Result<(), String> {
        match field {
            MapField::Resources => {
                rules::check_resource(name, value)?;
                self.resources.insert(name.into(), value.into());
            }
            MapField::Reserved => {
                rules::check_reserved(name, value)?;
                self.reserved.insert(name.into(), value.into());
            }
            MapField::Allocatable => {
                rules::check_resource(name, value)?;
                self.allocatable.insert(name.into(), value.into());
            }
            MapField::Labels => {
                rules::check_label(name, value)?;
                self.labels.insert(name.into(), value.into());
            }
            MapField::BootVolume => self.set_boot_volume(name, value)?,
        }
        Ok(())
    }

    fn set_boot_volume(&mut self, name: &str, value: &str) -> Result<(), String> {
        let volume = self.launch_options.boot_volume.get_or_insert(BootVolume {
            size_gb: 0,
            kind: None,
        });
        match name {
            "size_gb" => volume.size_gb = rules::parse_whole_number(value, MAX_BOOT_VOLUME_GB)?,
            "type" if value.is_empty() => volume.kind = None,
            "type" => volume.kind = Some(value.into()),
            _ => return Err("a boot volume has only size_gb and type".into()),
        }
        Ok(())
    }
}

fn parse_max_age(text: &str) -> Result<Duration, String> {
    let age = positive_duration(text)
        .ok()
        .filter(|age| *age >= MIN_MAX_AGE);
    age.ok_or_else(|| {
        "write an hour or more, with its unit, such as 30d or 12h; m means minutes".into()
    })
}
