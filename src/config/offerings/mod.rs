//! The offerings, from their file or from the defaults, each with a price.

mod document;
mod entry;
pub mod warnings;

use std::{path::Path, time::UNIX_EPOCH};

use self::entry::Draft;
pub use self::warnings::warnings;
use super::flags::{Backend, OfferingFlags, ProviderFlags};
use crate::{
    activities::{files, prices::Prices},
    domain::{
        allocatable::Sizing,
        exchange::Exchange,
        flavor,
        ids::{OfferingId, Region},
        millis,
        offering::{CloudFacts, MAX_SLOTS, Offering, OfferingSet, OfferingSpec, Price},
        pairs::pairs,
        text,
    },
};

/// They are published in one script.
const MAX_OFFERINGS: usize = 1000;
const FAKE_SEED_COUNT: u32 = 32;

/// Every problem, and not just the first.
pub async fn load(flags: &ProviderFlags, backend: Backend) -> Result<OfferingSet, Vec<String>> {
    let path = flags.offerings.offerings.as_deref();
    let (drafts, mut problems) = match path {
        Some(path) => read(path).map_err(|why| vec![why])?,
        None => (
            defaults(flags, backend).map_err(|why| vec![why])?,
            Vec::new(),
        ),
    };
    let fixed = flags.offerings.fixed_exchange();
    let is_unpriced = |draft: &Draft| {
        draft
            .flavor
            .as_ref()
            .is_some_and(|flavor| known_price(&flags.offerings, flavor, &fixed).is_none())
    };
    let source = flags
        .offerings
        .price_source(backend, flags.cloud.region.as_ref());
    let mut live = None;
    if let Some(source) = source.filter(|_| drafts.iter().any(is_unpriced)) {
        let (prices, exchange) = source.fetch().await;
        live = prices.ok().map(|prices| (prices, exchange));
    }

    let mut offerings: Vec<(u64, Offering)> = Vec::new();
    for draft in drafts {
        let line = draft.line;
        match complete(draft, flags, backend, live.as_ref()) {
            Ok(offering) => match offerings.iter().find(|(_, earlier)| earlier.id == offering.id) {
                Some((first, _)) => problems.push(format!(
                    "line {line}: flavor: {} in {} is already offered at line {first}; make them one offering",
                    offering.spec.flavor, offering.spec.region
                )),
                None => offerings.push((line, offering)),
            },
            Err(why) => problems.push(format!("line {line}: {why}")),
        }
    }
    let slots: u64 = offerings
        .iter()
        .map(|(_, offering)| u64::from(offering.count))
        .sum();
    if slots > MAX_SLOTS.into() {
        problems.push(format!("has {slots} slots in all; the most is {MAX_SLOTS}"));
    }
    if !problems.is_empty() {
        return Err(problems
            .iter()
            .map(|why| {
                format!(
                    "{} {why}",
                    path.unwrap_or("the default offerings".as_ref()).display()
                )
            })
            .collect());
    }

    let written = path.and_then(|path| {
        path.metadata()
            .ok()?
            .modified()
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()
    });
    // No other process shares an embedded store, so its own offerings are always the right ones.
    let waits = flags
        .storage
        .redis_url
        .is_some()
        .then(|| (flags.timing.timing().lease, flags.timing.rollback_after));
    let (brief_wait, long_wait) = waits.unwrap_or_default();
    let offerings = offerings
        .into_iter()
        .map(|(_, offering)| offering)
        .collect();
    Ok(OfferingSet {
        offerings,
        written_at: written.map_or(0, millis),
        brief_wait,
        long_wait,
    })
}

/// The entries that are sound, and what is wrong with the others.
fn read(path: &Path) -> Result<(Vec<Draft>, Vec<String>), String> {
    let entries = document::parse(&files::text(path)?)
        .map_err(|why| format!("{} {}", path.display(), text::scrub(&why)))?;
    if entries.is_empty() || entries.len() > MAX_OFFERINGS {
        return Err(format!(
            "{} lists {} offerings, and needs 1 to {MAX_OFFERINGS}; `bigfleet-ovh init` writes one",
            path.display(),
            entries.len()
        ));
    }
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()))
        .unwrap_or_default();
    let mut drafts = Vec::new();
    let mut problems = Vec::new();
    for entry in entries {
        match entry::check(entry, &folder) {
            Ok(draft) => drafts.push(draft),
            Err(more) => problems.extend(more),
        }
    }
    Ok((drafts, problems))
}

fn defaults(flags: &ProviderFlags, backend: Backend) -> Result<Vec<Draft>, String> {
    let OfferingFlags {
        seed_count,
        region_a,
        region_b,
        ..
    } = &flags.offerings;
    let region = |own: &Option<Region>, on_the_fake: &str| {
        let region = own
            .clone()
            .or(flags.cloud.region.clone())
            .or((backend == Backend::Fake).then(|| Region::new(on_the_fake)));
        region.ok_or("the real backend needs --region, or an offerings file that names its regions")
    };
    let a = region(region_a, "GRA")?;
    let b = region(region_b, "SBG")?;
    let seed_count = seed_count.or((backend == Backend::Fake).then_some(FAKE_SEED_COUNT)).ok_or(
        "nothing says what to offer; give --offerings, which `bigfleet-ovh init` writes from your project, or \
         --seed-count for that many slots of four usual flavors",
    )?;
    let kinds = [("b2-7", &a), ("c2-15", &a), ("c2-7", &b), ("b2-15", &b)]
        .into_iter()
        .zip(0..);
    let drafts = kinds.map(|((flavor, region), at)| Draft {
        flavor: Some(flavor.into()),
        region: Some(region.clone()),
        count: Some(seed_count / 4 + u32::from(at < seed_count % 4)),
        resources: pairs([("cpu", "1"), ("memory", "2Gi")]),
        ..Draft::default()
    });
    Ok(drafts.collect())
}

fn complete(
    draft: Draft,
    flags: &ProviderFlags,
    backend: Backend,
    live: Option<&(Prices, Exchange)>,
) -> Result<Offering, String> {
    let Draft {
        flavor,
        region,
        count,
        resources,
        reserved,
        allocatable,
        labels,
        zone,
        startup_taints,
        launch_options,
        ..
    } = draft;
    let flavor = flavor.unwrap_or_default();
    let region = region
        .or(flags.cloud.region.clone())
        .ok_or("region: the offering needs one, such as GRA11, unless --region is set")?;
    let live_price =
        |(prices, exchange): &(Prices, _)| prices.usd_per_hour(&flavor, &region, 0, true, exchange);
    // The day's rate is the leader's to apply, so that every process publishes the same offerings.
    let known = known_price(&flags.offerings, &flavor, &flags.offerings.fixed_exchange());
    let price = known.or_else(|| live.and_then(live_price).map(Price::Fallback)).ok_or_else(|| {
        let near = text::near_matches(&flavor, flavor::listed_names());
        format!(
            "flavor: unknown flavor {flavor:?} has no price, and needs one from --flavor-price={flavor}=<USD an \
         hour>{near}"
        )
    })?;
    let id = OfferingId::of(&flags.provider, &flavor, &region);
    let sizing = if backend == Backend::Fake {
        Sizing::Nominal
    } else {
        Sizing::Estimated
    };
    let spec = OfferingSpec {
        flavor,
        region,
        price,
        resources,
        reserved,
        labels,
        launch_options,
        allocatable,
        zone,
        startup_taints,
        sizing,
    };
    let allocatable = spec.machine_spec(&CloudFacts::default()).allocatable;
    if let Some(name) = spec
        .reserved
        .keys()
        .find(|name| allocatable.get(*name).is_some_and(|rest| rest == "0"))
    {
        return Err(format!(
            "reserved.{name}: it leaves nothing of a {}; reserve less",
            spec.flavor
        ));
    }
    Ok(Offering {
        id,
        count: count.unwrap_or(0),
        spec,
    })
}

pub fn known_price(flags: &OfferingFlags, flavor: &str, exchange: &Exchange) -> Option<Price> {
    let fixed = flags
        .flavor_price
        .iter()
        .flatten()
        .rfind(|(name, _)| name == flavor)
        .map(|(_, usd)| Price::Fixed(*usd));
    fixed.or_else(|| {
        flavor::listed(flavor)
            .map(|listed| Price::Fallback(listed.eur_per_hour * exchange.eur_usd()))
    })
}
