//! The offerings of a provider that has no offerings file.

use super::fields::Draft;
use crate::{
    config::flags::{Backend, ProviderFlags},
    domain::{ids::Region, pairs::pairs},
};

const FAKE_SEED_COUNT: u32 = 32;
const FLAVOR_COUNT: u32 = 4;

/// Spreads `--seed-count` slots evenly over four flavors.
pub fn drafts(flags: &ProviderFlags, backend: Backend) -> Result<Vec<Draft>, String> {
    let is_fake = backend == Backend::Fake;
    let choose_region =
        |given: Option<&Region>, on_the_fake: &str| match given.or(flags.cloud.region.as_ref()) {
            Some(region) => Ok(region.clone()),
            None if is_fake => Ok(Region::new(on_the_fake)),
            None => Err("the real backend needs --region, \
                or an offerings file that names its regions"),
        };
    let region_a = choose_region(flags.offerings.region_a.as_ref(), "GRA")?;
    let region_b = choose_region(flags.offerings.region_b.as_ref(), "SBG")?;
    let seed_count = match flags.offerings.seed_count {
        Some(count) => count,
        None if is_fake => FAKE_SEED_COUNT,
        None => {
            return Err("nothing says what to offer; give --offerings, \
                which `bigfleet-ovh init` writes from your project, \
                or --seed-count for that many slots of four usual flavors"
                .into());
        }
    };

    let flavors = [
        ("b2-7", &region_a),
        ("c2-15", &region_a),
        ("c2-7", &region_b),
        ("b2-15", &region_b),
    ];
    let mut drafts = Vec::new();
    for (index, (flavor, region)) in (0..FLAVOR_COUNT).zip(flavors) {
        let has_extra_slot = index < seed_count % FLAVOR_COUNT;
        drafts.push(Draft {
            flavor: Some(flavor.into()),
            region: Some(region.clone()),
            count: Some(seed_count / FLAVOR_COUNT + u32::from(has_extra_slot)),
            resources: pairs([("cpu", "1"), ("memory", "2Gi")]),
            ..Draft::default()
        });
    }
    Ok(drafts)
}
