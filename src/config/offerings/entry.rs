//! Checks one entry of an offerings file, field by field and then as a whole.

use std::path::Path;

use super::{
    document::{Entry, Field, Value},
    fields::{Draft, MapField, field_names},
};
use crate::domain::{cost::Rate, node::is_label_value, text};

const MAX_PAIRS: usize = 100;

/// Each problem begins with its line and its field. `folder` holds the offerings file.
pub fn check(Entry(fields): Entry, folder: &Path) -> Result<Draft, Vec<String>> {
    let mut draft = Draft {
        line: fields.first().map_or(1, |field| field.line),
        ..Draft::default()
    };
    let mut problems = Vec::new();

    for field in fields {
        if draft.lines.contains_key(&field.name) {
            problems.push(problem(
                field.line,
                &field.name,
                "it is given twice; keep one",
            ));
            continue;
        }
        draft.lines.insert(field.name.clone(), field.line);
        set_field(&mut draft, field, folder, &mut problems);
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    check_whole(&draft).map_err(|why| vec![format!("line {}: {why}", draft.line)])?;
    check_capacity(&draft).map_err(|(field, why)| vec![draft.problem(field, why)])?;
    Ok(draft)
}

fn set_field(draft: &mut Draft, field: Field, folder: &Path, problems: &mut Vec<String>) {
    let Field { line, name, value } = field;
    let result = match value {
        Value::Absent => Ok(()),
        Value::Text(_, value) if value.trim().is_empty() => Ok(()),
        Value::Text(field, value) => draft.set_text(field, value.trim(), folder),
        Value::List(field, names) => {
            check_names(&names).and_then(|()| draft.set_list(field, names))
        }
        Value::Map(field, pairs) => {
            let size_check = check_map_size(field, pairs.len());
            if size_check.is_ok() {
                for pair in pairs {
                    if let Err(why) = draft.set_pair(field, &pair.name, pair.value.trim()) {
                        let path = format!("{name}.{}", pair.name);
                        problems.push(problem(pair.line, &path, &why));
                    }
                }
            }
            size_check
        }
        Value::UnknownField => Err(explain_unknown_field(&name)),
    };
    if let Err(why) = result {
        problems.push(problem(line, &name, &why));
    }
}

fn problem(line: u64, field: &str, why: &str) -> String {
    text::scrub(&format!("line {line}: {field}: {why}"))
}

fn check_names(names: &[String]) -> Result<(), String> {
    for (index, name) in names.iter().enumerate() {
        if name.trim().is_empty() || names[..index].contains(name) {
            return Err("a name is empty, or is given twice".into());
        }
    }
    Ok(())
}

fn check_map_size(field: MapField, size: usize) -> Result<(), String> {
    if size == 0 && field == MapField::BootVolume {
        return Err("it needs a size_gb".into());
    }
    if size > MAX_PAIRS {
        return Err(format!("keep it to {MAX_PAIRS} entries"));
    }
    Ok(())
}

fn explain_unknown_field(name: &str) -> String {
    let near_matches = text::near_matches(name, field_names());
    let hint = if near_matches.is_empty() {
        format!("; the fields are {}", field_names().join(", "))
    } else {
        near_matches
    };
    format!("an offering has no such field{hint}")
}

/// Checks for required fields, and for fields that must agree.
fn check_whole(draft: &Draft) -> Result<(), &'static str> {
    let launch = &draft.launch_options;
    if draft.flavor.is_none() {
        return Err("flavor: the offering needs one, such as b2-7");
    }
    if draft.count.is_none() {
        return Err("count: the offering needs one, which is the most servers that it may have");
    }
    let networks = launch.networks.as_deref().unwrap_or_default();
    if let Some(ssh_network) = &launch.ssh_network
        && !networks.contains(ssh_network)
    {
        return Err("ssh_network: it must be one of the offering's networks");
    }
    if let Some(volume) = &launch.boot_volume
        && volume.size_gb == 0
    {
        return Err("boot_volume: it needs a size_gb above 0");
    }
    if draft.zone.is_none()
        && let Some(zone) = &launch.availability_zone
        && !is_label_value(zone)
    {
        return Err("availability_zone: it cannot be a Node's zone label, \
            so give the offering a zone too");
    }
    Ok(())
}

/// The error has the field to correct, and why.
fn check_capacity(draft: &Draft) -> Result<(), (&'static str, &'static str)> {
    let has_one_zone = draft.zone.is_some() || draft.launch_options.availability_zone.is_some();
    if has_one_zone && !draft.availability_zones.is_empty() {
        let why = "each of them is its own zone; remove availability_zone and zone";
        return Err(("availability_zones", why));
    }
    if Some(draft.warm) > draft.count {
        return Err((
            "warm",
            "warm servers fill slots, so it cannot be above count",
        ));
    }
    if !draft.is_reserved
        && draft
            .usd_per_hour
            .is_some_and(|usd| Rate::from_usd(usd) == Rate(0))
    {
        return Err((
            "price",
            "only an offering with capacity_type: reserved may cost nothing",
        ));
    }
    Ok(())
}
