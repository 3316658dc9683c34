//! Checks one entry of an offerings file, field by field.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

use super::document::{self, Entry, Field, Value};
use crate::{
    config::{
        go_style::positive_duration,
        values::{region, ssh_user},
    },
    domain::{
        ids::Region,
        millis,
        node::{HOSTNAME_LABEL, is_label_value},
        offering::{BootVolume, LaunchOptions, MAX_SLOTS},
        pairs::Pairs,
        quantity, text,
    },
};

/// The shard reads these from the machine's own fields, and a label could only disagree.
const NEVER_LABELS: [&str; 6] = [
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
    "bigfleet.io/capacity-type",
    "karpenter.sh/capacity-type",
];
const MAX_PAIRS: usize = 100;
const NAME_RULE: &str =
    "up to 63 letters, digits, - _ and ., beginning and ending with a letter or digit";

static DOMAIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
        .expect("it is valid")
});

/// An offering as its file gives it.
#[derive(Default)]
pub struct Draft {
    pub line: u64,
    pub flavor: Option<String>,
    pub region: Option<Region>,
    pub count: Option<u32>,
    pub resources: Pairs,
    pub reserved: Pairs,
    pub allocatable: Pairs,
    pub labels: Pairs,
    pub zone: Option<String>,
    pub startup_taints: Vec<String>,
    pub launch_options: LaunchOptions,
}

/// Each problem begins with its line and its field. `folder` is the file's.
pub fn check(Entry(fields): Entry, folder: &Path) -> Result<Draft, Vec<String>> {
    let (mut draft, mut problems) = (
        Draft {
            line: fields.first().map_or(1, |field| field.line),
            ..Draft::default()
        },
        Vec::new(),
    );
    let mut seen = Vec::new();
    for Field { line, name, value } in fields {
        let mut note = |line, place: &str, checked: Result<(), String>| {
            problems.extend(
                checked
                    .err()
                    .map(|why| text::scrub(&format!("line {line}: {place}: {why}"))),
            );
        };
        match value {
            _ if seen.contains(&name) => {
                note(line, &name, Err("it is given twice; keep one".into()))
            }
            Value::Text(value) if value.trim().is_empty() => {}
            Value::Text(value) => note(line, &name, draft.set(&name, value.trim(), folder)),
            Value::List(names)
                if names
                    .iter()
                    .enumerate()
                    .any(|(at, it)| it.trim().is_empty() || names[..at].contains(it)) =>
            {
                note(
                    line,
                    &name,
                    Err("a name is empty, or is given twice".into()),
                );
            }
            Value::List(names) if name == "networks" => draft.launch_options.networks = Some(names),
            Value::List(taints) if name == "startup_taints" => {
                note(line, &name, draft.set_startup_taints(&taints))
            }
            Value::List(names) => draft.launch_options.security_groups = names,
            Value::Map(pairs) if pairs.is_empty() && name == "boot_volume" => {
                note(line, &name, Err("it needs a size_gb".into()))
            }
            Value::Map(pairs) if pairs.len() > MAX_PAIRS => {
                note(line, &name, Err(format!("keep it to {MAX_PAIRS} entries")))
            }
            Value::Map(pairs) => {
                for pair in pairs {
                    note(
                        pair.line,
                        &format!("{name}.{}", pair.name),
                        draft.set_pair(&name, &pair.name, pair.value.trim()),
                    );
                }
            }
            Value::Absent => {}
            Value::UnknownField => {
                let near = text::near_matches(&name, document::field_names());
                let fix = if near.is_empty() {
                    format!(
                        "; the fields are {}",
                        document::field_names().collect::<Vec<_>>().join(", ")
                    )
                } else {
                    near
                };
                note(
                    line,
                    &name,
                    Err(format!("an offering has no such field{fix}")),
                );
            }
        }
        seen.push(name);
    }
    if problems.is_empty() {
        problems.extend(
            draft
                .flaw()
                .map(|why| format!("line {}: {why}", draft.line)),
        );
    }
    if problems.is_empty() {
        Ok(draft)
    } else {
        Err(problems)
    }
}

impl Draft {
    fn set(&mut self, field: &str, value: &str, folder: &Path) -> Result<(), String> {
        let launch_options = &mut self.launch_options;
        match field {
            "flavor"
                if value.len() <= 100
                    && value.chars().all(|c| c.is_ascii_graphic() && c != '/') =>
            {
                self.flavor = Some(value.to_lowercase())
            }
            "flavor" => return Err(format!("{value:?} is not a flavor's name, such as b2-7")),
            "region" => self.region = Some(region(value)?),
            "count" => self.count = Some(whole_number(value, MAX_SLOTS)?),
            "capacity_type" if value.to_lowercase().replace(['_', '-', ' '], "") == "ondemand" => {}
            "capacity_type" => {
                return Err(format!(
                    "{value:?} is not offered, since these servers are sold only on demand; write on_demand"
                ));
            }
            "image" => launch_options.image = Some(value.into()),
            "ssh_network" => launch_options.ssh_network = Some(value.into()),
            "availability_zone" => launch_options.availability_zone = Some(value.into()),
            "zone" if is_label_value(value) => self.zone = Some(value.into()),
            "zone" => {
                return Err(format!(
                    "Kubernetes would refuse {value:?}; use {NAME_RULE}"
                ));
            }
            "server_group" => launch_options.server_group = Some(value.into()),
            "user_data" if value.starts_with('#') || value.contains('\n') => {
                return Err("give the path of a file, not its text".into());
            }
            "user_data" => launch_options.user_data = Some(folder.join(value)),
            "ssh_user" => launch_options.ssh_user = Some(ssh_user(value)?),
            _ => launch_options.create_timeout_ms = Some(millis(positive_duration(value)?)),
        }
        Ok(())
    }

    /// Only a taint's key counts, but people write `key=value:Effect`, as kubectl takes it.
    fn set_startup_taints(&mut self, taints: &[String]) -> Result<(), String> {
        for taint in taints {
            let key = taint.trim().split(['=', ':']).next().unwrap_or_default();
            check_key(key).map_err(|why| format!("{taint:?}: {why}"))?;
            self.startup_taints.push(key.into());
        }
        Ok(())
    }

    fn set_pair(&mut self, field: &str, name: &str, value: &str) -> Result<(), String> {
        if field == "boot_volume" {
            let volume = self.launch_options.boot_volume.get_or_insert(BootVolume {
                size_gb: 0,
                kind: None,
            });
            match name {
                "size_gb" => volume.size_gb = whole_number(value, 100_000)?,
                "type" => volume.kind = Some(value.into()).filter(|kind: &String| !kind.is_empty()),
                _ => return Err("a boot volume has only size_gb and type".into()),
            }
            return Ok(());
        }
        check_key(name)?;
        let is_standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name)
            || name.starts_with("hugepages-");
        let pairs = match field {
            "labels" if NEVER_LABELS.contains(&name) => {
                return Err("the shard takes this from the offering itself; remove it".into());
            }
            "labels" if name == HOSTNAME_LABEL => {
                return Err("each machine has its own; remove it".into());
            }
            "labels" if !value.is_empty() && !is_label_value(value) => {
                return Err(format!(
                    "Kubernetes would refuse {value:?}; use {NAME_RULE}"
                ));
            }
            "labels" => &mut self.labels,
            _ if !name.contains('/') && !is_standard => {
                return Err("Kubernetes has no such resource; use cpu, memory, ephemeral-storage, or a name like \
                 nvidia.com/gpu"
                    .into());
            }
            _ if quantity::parse(value).is_none() => {
                return Err(format!(
                    "{value:?} is not a quantity, such as 2, 500m or 4Gi"
                ));
            }
            _ if ["memory", "ephemeral-storage"].contains(&name)
                && quantity::parse(value).is_some_and(|it| (1..1_000_000_000).contains(&it)) =>
            {
                return Err(format!(
                    "{value:?} is under a megabyte; give its unit, as in 512Mi or 2Gi"
                ));
            }
            "reserved" if !["cpu", "memory"].contains(&name) => {
                return Err("only cpu and memory can be reserved".into());
            }
            "reserved" => &mut self.reserved,
            "allocatable" => &mut self.allocatable,
            _ => &mut self.resources,
        };
        pairs.insert(name.into(), value.into());
        Ok(())
    }

    fn flaw(&self) -> Option<&'static str> {
        let LaunchOptions {
            networks,
            ssh_network,
            boot_volume,
            availability_zone,
            ..
        } = &self.launch_options;
        Some(match (&self.flavor, self.count) {
            (None, _) => "flavor: the offering needs one, such as b2-7",
            (_, None) => {
                "count: the offering needs one, which is the most servers that it may have"
            }
            _ if ssh_network
                .as_ref()
                .is_some_and(|name| !networks.iter().flatten().any(|it| it == name)) =>
            {
                "ssh_network: it must be one of the offering's networks"
            }
            _ if boot_volume
                .as_ref()
                .is_some_and(|volume| volume.size_gb == 0) =>
            {
                "boot_volume: it needs a size_gb above 0"
            }
            _ if self.zone.is_none()
                && availability_zone
                    .as_ref()
                    .is_some_and(|zone| !is_label_value(zone)) =>
            {
                "availability_zone: it cannot be a Node's zone label, so give the offering a zone too"
            }
            _ => return None,
        })
    }
}

/// The key of a label, a resource or a taint.
fn check_key(key: &str) -> Result<(), String> {
    let (domain, short) = key
        .split_once('/')
        .map_or((None, key), |(domain, short)| (Some(domain), short));
    if !is_label_value(short)
        || domain.is_some_and(|domain| domain.len() > 253 || !DOMAIN.is_match(domain))
    {
        return Err(format!(
            "Kubernetes would refuse this name; use {NAME_RULE}, after any lower-case domain and /"
        ));
    }
    Ok(())
}

fn whole_number(text: &str, most: u32) -> Result<u32, String> {
    let number = text
        .strip_suffix(".0")
        .unwrap_or(text)
        .parse()
        .ok()
        .filter(|number| *number <= most);
    number.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {most}"))
}
