//! Gives offerings their ids.
//!
//! A machine's id holds its offering's id, so an offering keeps the id that the store has for it,
//! whatever it is called later.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use super::{
    ids::{OfferingId, Region},
    offering::{Offering, OfferingSpec},
};

/// Leaves room for `-999999-g99999` within the 60 characters that BigFleet allows an id.
const MAX_ID: usize = 46;
/// A suffix gets at least this much room, and the rest of the id is cut to make it.
const MIN_SUFFIX_ROOM: usize = 8;
const MAX_STEM: usize = MAX_ID - MIN_SUFFIX_ROOM - ".".len();
const ID_HASH_BYTES: usize = 3;

impl OfferingId {
    /// A name that is too long, or that a DNS label cannot spell, ends in a
    /// hash, so that two names never share an id.
    pub fn of(provider: &str, flavor: &str, region: &Region) -> Self {
        let flavor_and_region = format!("{flavor}-{region}").to_lowercase();
        let name = format!("{provider}-{flavor_and_region}");
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let label = name.to_lowercase().replace(|c| !is_allowed(c), "-");
        let label = label.trim_start_matches('-');
        if label == name && label.len() <= MAX_ID {
            return Self::new(name);
        }
        let hash = hex::encode(&Sha256::digest(&name)[..ID_HASH_BYTES]);
        let max_kept = MAX_ID - hash.len() - "-".len();
        let kept = &label[..label.len().min(max_kept)];
        Self::new(format!("{kept}-{hash}").trim_start_matches('-'))
    }

    /// The stem, which offerings of one flavor and region share, and the suffix.
    pub fn parts(&self) -> (&str, Option<&str>) {
        match self.as_str().split_once('.') {
            Some((stem, suffix)) => (stem, Some(suffix)),
            None => (self.as_str(), None),
        }
    }

    #[must_use]
    pub fn with_suffix(self, suffix: Option<&str>) -> Self {
        let Some(suffix) = suffix else { return self };
        let (stem, _) = self.parts();
        Self::new(format!("{}.{suffix}", &stem[..stem.len().min(MAX_STEM)]))
    }
}

/// Returns `wanted` with their ids. `stored` are the offerings that they replace.
pub fn assign(provider: &str, wanted: &[Offering], stored: &[OfferingSpec]) -> Vec<Offering> {
    let mut waiting: Vec<_> = wanted.iter().collect();
    let mut unclaimed: Vec<_> = stored.iter().collect();
    let mut assigned = Vec::new();
    for is_heir in HEIRS {
        waiting.retain(|new| {
            let claims =
                |old: &&OfferingSpec| is_sibling(old, &new.spec) && is_heir(old, &new.spec);
            let Some(position) = unclaimed.iter().position(claims) else {
                return true;
            };
            let suffix = unclaimed.remove(position).id_suffix.clone();
            assigned.push(with_id(provider, new, suffix));
            false
        });
    }

    // By name, so that the order of the file decides nothing.
    waiting.sort_by_key(|new| &new.spec.name);
    let mut taken: HashSet<_> = assigned
        .iter()
        .map(|offering| offering.id.clone())
        .collect();
    for new in waiting {
        let mut attempts =
            (1..).map(|attempt| with_id(provider, new, new_suffix(provider, &new.spec, attempt)));
        assigned.extend(attempts.find(|offering| taken.insert(offering.id.clone())));
    }
    assigned
}

/// When a new offering takes a stored offering's id, from the surest rule to the least sure.
const HEIRS: [fn(&OfferingSpec, &OfferingSpec) -> bool; 6] = [
    |old, new| old.name == new.name && (old.name.is_some() || has_same_settings(old, new)),
    has_same_settings,
    |old, new| is_zone_of(old, new) || is_zone_of(new, old),
    |old, new| old.name.is_none() && new.name.is_none(),
    |old, new| {
        old.name.is_none()
            && old.launch_options.availability_zone == new.launch_options.availability_zone
    },
    |old, _| old.name.is_none(),
];

fn has_same_settings(one: &OfferingSpec, other: &OfferingSpec) -> bool {
    one.launch_options == other.launch_options
        && one.labels == other.labels
        && one.is_reserved == other.is_reserved
}

/// Whether `part` is one of the offerings that `availability_zones` would make of `whole`.
fn is_zone_of(part: &OfferingSpec, whole: &OfferingSpec) -> bool {
    let (Some(name), Some(zone)) = (&whole.name, &part.launch_options.availability_zone) else {
        return false;
    };
    part.name == Some(format!("{name}-{}", zone.to_lowercase()))
}

fn is_sibling(one: &OfferingSpec, other: &OfferingSpec) -> bool {
    one.flavor == other.flavor && one.region == other.region
}

fn with_id(provider: &str, offering: &Offering, id_suffix: Option<String>) -> Offering {
    let spec = &offering.spec;
    Offering {
        id: OfferingId::of(provider, &spec.flavor, &spec.region).with_suffix(id_suffix.as_deref()),
        count: offering.count,
        spec: OfferingSpec {
            id_suffix,
            ..spec.clone()
        },
    }
}

/// The offering's name, as a DNS label can spell it. Later attempts end in their number.
///
/// No word of a suffix is a number, so the last number in a machine's id is always its slot.
fn new_suffix(provider: &str, spec: &OfferingSpec, attempt: u32) -> Option<String> {
    let mut name = match &spec.name {
        Some(name) => name.replace(&format!("{}-", spec.region.as_str().to_lowercase()), ""),
        None if attempt == 1 => return None,
        None => String::new(),
    };
    if attempt > 1 {
        name = format!("{name}-{attempt}");
    }
    let stem = OfferingId::of(provider, &spec.flavor, &spec.region);
    let room = MAX_ID - stem.as_str().len().min(MAX_STEM) - ".x".len();
    // The end of a name says the most: it has the zone.
    let kept = &name[name.len().saturating_sub(room)..];

    let mut suffix = String::new();
    let words = kept.split(|c: char| !c.is_ascii_alphanumeric());
    for word in words.filter(|word| !word.is_empty()) {
        let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
        suffix += match (suffix.is_empty(), is_number) {
            (true, true) => "x",
            (false, false) => "-",
            _ => "",
        };
        suffix += word;
    }
    Some(suffix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{offering::Price, slot::Slot};

    /// Each is written `name@zone`, and either part may be empty.
    fn publish(provider: &str, file: &[&str], stored: &[Offering]) -> Vec<Offering> {
        let offering = |entry: &&str| {
            let (name, zone) = entry.split_once('@').unwrap();
            let mut spec = OfferingSpec::plain("b3-8", Region::new("PAR"), Price::Fixed(1.0));
            spec.name = (!name.is_empty()).then(|| name.into());
            spec.launch_options.availability_zone = Some(zone.into());
            Offering {
                id: OfferingId::new(""),
                count: 1,
                spec,
            }
        };
        let wanted: Vec<_> = file.iter().map(offering).collect();
        let stored: Vec<_> = stored.iter().map(|old| old.spec.clone()).collect();
        assign(provider, &wanted, &stored)
    }

    #[test]
    fn an_offering_keeps_its_id_through_any_change_of_name_or_order() {
        let mut stored = Vec::new();
        for (file, expected) in [
            (vec!["@b"], vec![("", "")]),
            (vec!["new@a", "old@b"], vec![("old", ""), ("new", "new")]),
            (vec!["old@c", "new@b"], vec![("old", ""), ("new", "new")]),
            (vec!["x@b", "y@c"], vec![("x", "new"), ("y", "")]),
            (
                vec!["y@c", "x@b", "@a", "new@d"],
                vec![("y", ""), ("x", "new"), ("", "x2"), ("new", "new2")],
            ),
            (vec!["par-e@e"], vec![("par-e", "x2")]),
            (vec!["par-f@f"], vec![("par-f", "f")]),
            (
                vec!["par-f-g@g", "par-f-h@h"],
                vec![("par-f-g", "f"), ("par-f-h", "f-h")],
            ),
            (vec!["par-f@i"], vec![("par-f", "f")]),
        ] {
            stored = publish("ovh", &file, &stored);
            let mut got: Vec<_> = stored
                .iter()
                .map(|Offering { id, spec, .. }| {
                    let name = spec.name.as_deref();
                    (name.unwrap_or_default(), id.parts().1.unwrap_or_default())
                })
                .collect();
            got.sort_by_key(|pair| expected.iter().position(|wanted| wanted == pair));
            assert_eq!(got, expected, "{file:?}");
        }
    }

    #[test]
    fn an_offering_that_gets_a_name_keeps_its_id_from_a_new_one_that_has_none() {
        let stored = publish("ovh", &["@a"], &[]);
        let both = publish("ovh", &["@b", "plan@a"], &stored);
        let heir = both.iter().find(|offering| offering.id == stored[0].id);
        assert_eq!(heir.unwrap().spec.name.as_deref(), Some("plan"));
    }

    #[test]
    fn any_names_give_machines_distinct_dns_labels_that_name_their_slots() {
        let label = regex::Regex::new("^[a-z0-9][a-z0-9-]{0,58}[0-9]$").unwrap();
        let long = "x".repeat(80);
        let longer = format!("{long}y");
        let long_names = [format!("a{long}@"), format!("b{long}@")];
        let mut names = vec!["@", "1@", "a-1@", "a.1@", "a1@", "a-g1@", "24.04-1-b@"];
        names.extend(long_names.iter().map(String::as_str));
        let mut seen = HashSet::new();
        for provider in ["ovh", "OVH", "a.b", "a-b", "a_b", "-a", "é", &long, &longer] {
            let mut of_provider = HashSet::new();
            for Offering { id, .. } in publish(provider, &names, &[]) {
                assert!(id.parts().1.is_some() || seen.insert(id.clone()), "{id}");
                let slot = Slot {
                    offering: id,
                    index: 999_999,
                };
                let machine = slot.machine_id(99_999);
                assert!(label.is_match(machine.as_str()), "{machine}");
                assert_eq!(Slot::of(&machine), Some(slot));
                of_provider.insert(machine);
            }
            assert_eq!(of_provider.len(), names.len());
        }
        assert!(seen.contains(&OfferingId::new("ovh-b3-8-par")));
    }
}
