//! The offerings, from their file or from the defaults, each with a price.

mod defaults;
mod document;
mod entry;
mod fields;
mod pricing;
mod rules;
pub mod warnings;

use std::{
    num::NonZeroU32,
    path::{self, Path},
    time::{Duration, UNIX_EPOCH},
};

use self::{fields::Draft, pricing::LivePrices};
pub use self::{pricing::known_price, warnings::warnings};
use super::flags::{Backend, ProviderFlags};
use crate::{
    activities::files,
    domain::{
        Millis,
        allocatable::Sizing,
        ids::OfferingId,
        millis,
        offering::{CloudFacts, MAX_SLOTS, Offering, OfferingSet, OfferingSpec},
        offering_ids, text,
    },
};

/// The store publishes all offerings in one commit.
const MAX_OFFERINGS: usize = 1000;

/// The error lists every problem, and not just the first.
pub async fn load(flags: &ProviderFlags, backend: Backend) -> Result<OfferingSet, Vec<String>> {
    let path = flags.offerings.offerings.as_deref();
    let mut problems = Vec::new();
    let drafts = match path {
        Some(path) => read_drafts(path, &mut problems),
        None => defaults::drafts(flags, backend),
    };
    let drafts = drafts.map_err(|why| vec![why])?;
    let live = pricing::fetch_if_needed(flags, backend, &drafts).await;
    let offerings = complete_all(drafts, flags, backend, live.as_ref(), &mut problems);

    if offerings.len() > MAX_OFFERINGS {
        problems.push(format!(
            "has {} offerings, with one for each zone; the most is {MAX_OFFERINGS}",
            offerings.len()
        ));
    }
    let slots: u64 = offerings
        .iter()
        .map(|offering| u64::from(offering.count))
        .sum();
    if slots > u64::from(MAX_SLOTS) {
        problems.push(format!("has {slots} slots in all; the most is {MAX_SLOTS}"));
    }
    if !problems.is_empty() {
        let source = path.unwrap_or(Path::new("the default offerings")).display();
        return Err(problems
            .iter()
            .map(|why| format!("{source} {why}"))
            .collect());
    }

    let mut offering_set = OfferingSet {
        offerings: offering_ids::assign(&flags.provider, &offerings, &[]),
        max_spend: flags.offerings.max_spend,
        written_at: path.and_then(modified_at).unwrap_or(0),
        brief_wait: Duration::ZERO,
        long_wait: Duration::ZERO,
    };
    // No other process shares an embedded store, so only a shared store needs the waits.
    if flags.storage.redis_url.is_some() {
        offering_set.brief_wait = flags.timing.timing().lease;
        offering_set.long_wait = flags.timing.rollback_after;
    }
    Ok(offering_set)
}

fn modified_at(path: &Path) -> Option<Millis> {
    let modified = path.metadata().ok()?.modified().ok()?;
    modified.duration_since(UNIX_EPOCH).ok().map(millis)
}

/// Returns the valid entries, and adds what is wrong with the other entries to `problems`.
fn read_drafts(path: &Path, problems: &mut Vec<String>) -> Result<Vec<Draft>, String> {
    let entries = document::parse(&files::read_text(path)?)
        .map_err(|why| format!("{} {}", path.display(), text::scrub(&why)))?;
    if entries.is_empty() || entries.len() > MAX_OFFERINGS {
        return Err(format!(
            "{} lists {} offerings, and needs 1 to {MAX_OFFERINGS}; `bigfleet-ovh init` writes one",
            path.display(),
            entries.len()
        ));
    }
    let absolute_path = path::absolute(path).unwrap_or_default();
    let folder = absolute_path.parent().unwrap_or(Path::new(""));
    let mut drafts = Vec::new();
    for entry in entries {
        match entry::check(entry, folder) {
            Ok(draft) => drafts.extend(draft.split_by_zone()),
            Err(more) => problems.extend(more),
        }
    }
    Ok(drafts)
}

/// Leaves out each draft that is invalid or repeats an earlier draft, and adds to `problems`.
fn complete_all(
    drafts: Vec<Draft>,
    flags: &ProviderFlags,
    backend: Backend,
    live: Option<&LivePrices>,
    problems: &mut Vec<String>,
) -> Vec<Offering> {
    let mut accepted: Vec<(u64, Offering)> = Vec::new();
    for draft in drafts {
        let line = draft.line;
        let offering = match complete(draft.clone(), flags, backend, live) {
            Ok(offering) => offering,
            Err(why) => {
                problems.push(format!("line {line}: {why}"));
                continue;
            }
        };
        let OfferingSpec {
            flavor,
            region,
            name,
            ..
        } = &offering.spec;
        let duplicate = accepted
            .iter()
            .find(|(_, earlier)| earlier.id == offering.id && earlier.spec.name == *name);
        match (duplicate, name) {
            (Some((first_line, _)), None) => problems.push(format!(
                "line {line}: flavor: {flavor} in {region} is already offered at line {first_line}; \
                 make them one offering, or give one of them a name"
            )),
            (Some((first_line, _)), Some(name)) => {
                let why = format!("{flavor} in {region} is already offered as {name:?} at line {first_line}; \
                     give one of them another name");
                problems.push(draft.problem("name", &why));
            }
            (None, _) => accepted.push((line, offering)),
        }
    }
    // Each zone of an offering repeats its problem.
    problems.dedup();
    accepted.into_iter().map(|(_, offering)| offering).collect()
}

/// Adds what the flags decide: the stem of the id, the price and the default region.
fn complete(
    draft: Draft,
    flags: &ProviderFlags,
    backend: Backend,
    live: Option<&LivePrices>,
) -> Result<Offering, String> {
    let own_price = pricing::own_price(&draft);
    let flavor = draft.flavor.unwrap_or_default();
    let region = draft
        .region
        .or(flags.cloud.region.clone())
        .ok_or("region: the offering needs one, such as GRA11, unless --region is set")?;
    let price = match own_price {
        Some(price) => price,
        None => pricing::first_price(&flags.offerings, &flavor, &region, live)?,
    };
    let id = OfferingId::of(&flags.provider, &flavor, &region);
    let on_demand_price =
        pricing::flag_price(&flags.offerings, &flavor).filter(|_| draft.is_reserved);
    let sizing = match backend {
        Backend::Fake => Sizing::Nominal,
        Backend::Ovh => Sizing::Estimated,
    };
    let spec = OfferingSpec {
        flavor,
        region,
        price,
        resources: draft.resources,
        reserved: draft.reserved,
        labels: draft.labels,
        launch_options: draft.launch_options,
        allocatable: draft.allocatable,
        zone: draft.zone,
        startup_taints: draft.startup_taints,
        name: draft.name,
        id_suffix: None,
        is_reserved: draft.is_reserved,
        on_demand_price,
        warm: NonZeroU32::new(draft.warm),
        max_age_ms: draft.max_age_ms,
        sizing,
    };
    check_reserved_leaves_some(&spec)?;
    Ok(Offering {
        id,
        count: draft.count.unwrap_or(0),
        spec,
    })
}

fn check_reserved_leaves_some(spec: &OfferingSpec) -> Result<(), String> {
    let allocatable = spec.machine_spec(&CloudFacts::default()).allocatable;
    for name in spec.reserved.keys() {
        if allocatable.get(name).is_some_and(|rest| rest == "0") {
            return Err(format!(
                "reserved.{name}: it leaves nothing of a {}; reserve less",
                spec.flavor
            ));
        }
    }
    Ok(())
}
