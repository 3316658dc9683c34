//! The rules for single values in an offerings file.

use std::sync::LazyLock;

use regex::Regex;

use crate::domain::{
    node::{HOSTNAME_LABEL, is_label_value},
    quantity,
};

/// The shard reads these labels from the machine's own fields, so a label could only disagree.
const FORBIDDEN_LABELS: [&str; 6] = [
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
    "bigfleet.io/capacity-type",
    "karpenter.sh/capacity-type",
];
const NAME_RULE: &str =
    "up to 63 letters, digits, - _ and ., beginning and ending with a letter or digit";
const MAX_ZONES: usize = 20;
const MAX_FLAVOR_LENGTH: usize = 100;
const MAX_DOMAIN_LENGTH: usize = 253;
/// `quantity::parse` counts in thousandths.
const MEGABYTE: i128 = 1_000_000_000;

static DOMAIN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
        .expect("it is valid")
});

pub fn parse_flavor(value: &str) -> Result<String, String> {
    let has_valid_characters = value.chars().all(|c| c.is_ascii_graphic() && c != '/');
    if value.len() > MAX_FLAVOR_LENGTH || !has_valid_characters {
        return Err(format!("{value:?} is not a flavor's name, such as b2-7"));
    }
    Ok(value.to_lowercase())
}

pub fn parse_whole_number(text: &str, max: u32) -> Result<u32, String> {
    let digits = text.strip_suffix(".0").unwrap_or(text);
    match digits.parse::<u32>() {
        Ok(number) if number <= max => Ok(number),
        _ => Err(format!("{text:?} is not a whole number from 0 to {max}")),
    }
}

/// Only a taint's key counts, but people write `key=value:Effect`, as kubectl takes it.
pub fn parse_taint_key(taint: &str) -> Result<String, String> {
    let key = taint.trim().split(['=', ':']).next().unwrap_or_default();
    check_key(key).map_err(|why| format!("{taint:?}: {why}"))?;
    Ok(key.into())
}

pub fn parse_is_reserved(capacity_type: &str) -> Result<bool, String> {
    match &*capacity_type.to_lowercase().replace(['_', '-', ' '], "") {
        "ondemand" => Ok(false),
        "reserved" => Ok(true),
        _ => Err(format!(
            "{capacity_type:?} is not offered; write on_demand, or reserved for a Savings Plan"
        )),
    }
}

pub fn check_name(value: &str) -> Result<(), String> {
    if !is_label_value(value) {
        return Err(format!(
            "{value:?} cannot name an offering; use {NAME_RULE}"
        ));
    }
    Ok(())
}

/// Each zone becomes a Node's label, and part of an offering's name.
pub fn parse_zones(names: &[String]) -> Result<Vec<String>, String> {
    if !(1..=MAX_ZONES).contains(&names.len()) {
        return Err(format!(
            "list 1 to {MAX_ZONES} zones, or leave the field out"
        ));
    }
    let mut zones: Vec<String> = Vec::new();
    for zone in names.iter().map(|name| name.trim()) {
        check_label_value(zone)?;
        if zones
            .iter()
            .any(|earlier| earlier.eq_ignore_ascii_case(zone))
        {
            return Err(format!("{zone:?} is given twice"));
        }
        zones.push(zone.into());
    }
    Ok(zones)
}

pub fn check_is_path(value: &str) -> Result<(), String> {
    if value.starts_with('#') || value.contains('\n') {
        return Err("give the path of a file, not its text".into());
    }
    Ok(())
}

pub fn check_label(name: &str, value: &str) -> Result<(), String> {
    check_key(name)?;
    if FORBIDDEN_LABELS.contains(&name) {
        return Err("the shard takes this from the offering itself; remove it".into());
    }
    if name == HOSTNAME_LABEL {
        return Err("each machine has its own; remove it".into());
    }
    if value.is_empty() {
        return Ok(());
    }
    check_label_value(value)
}

pub fn check_label_value(value: &str) -> Result<(), String> {
    if !is_label_value(value) {
        return Err(format!(
            "Kubernetes would refuse {value:?}; use {NAME_RULE}"
        ));
    }
    Ok(())
}

pub fn check_resource(name: &str, value: &str) -> Result<(), String> {
    check_key(name)?;
    let is_standard = ["cpu", "memory", "pods", "ephemeral-storage"].contains(&name)
        || name.starts_with("hugepages-");
    if !name.contains('/') && !is_standard {
        return Err(
            "Kubernetes has no such resource; use cpu, memory, ephemeral-storage, \
            or a name like nvidia.com/gpu"
                .into(),
        );
    }
    let Some(amount) = quantity::parse(value) else {
        return Err(format!(
            "{value:?} is not a quantity, such as 2, 500m or 4Gi"
        ));
    };
    let is_in_bytes = ["memory", "ephemeral-storage"].contains(&name);
    if is_in_bytes && (1..MEGABYTE).contains(&amount) {
        return Err(format!(
            "{value:?} is under a megabyte; give its unit, as in 512Mi or 2Gi"
        ));
    }
    Ok(())
}

pub fn check_reserved(name: &str, value: &str) -> Result<(), String> {
    check_resource(name, value)?;
    if !["cpu", "memory"].contains(&name) {
        return Err("only cpu and memory can be reserved".into());
    }
    Ok(())
}

/// Checks the key of a label, a resource or a taint.
fn check_key(key: &str) -> Result<(), String> {
    let is_valid = match key.split_once('/') {
        Some((domain, name)) => {
            is_label_value(name) && domain.len() <= MAX_DOMAIN_LENGTH && DOMAIN.is_match(domain)
        }
        None => is_label_value(key),
    };
    if !is_valid {
        return Err(format!(
            "Kubernetes would refuse this name; use {NAME_RULE}, after any lower-case domain and /"
        ));
    }
    Ok(())
}
