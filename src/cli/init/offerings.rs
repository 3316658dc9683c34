//! A first offerings file, from what the project really has.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::folder::PUBLIC_FILE;
use crate::{
    activities::{Cloud, files::write_new, openstack::OpenStack, prices::Prices},
    cli::output::{say, table},
    config::{
        flags::{Backend, OfferingFlags, ProviderFlags},
        offerings,
    },
    domain::{
        exchange::Exchange,
        flavor::Size,
        ids::{MachineId, OfferingId, Region},
        offering::{CloudFacts, OfferingSpec, Price},
        slot::{FIRST_GENERATION, Slot},
        supply::Quota,
        text,
    },
};

/// General, compute and memory flavors of the current generation, and then of the one before.
const PREFERRED: [&str; 8] = [
    "b3-8", "b3-16", "c3-8", "r3-16", "b2-7", "b2-15", "c2-7", "c2-15",
];
const MAX_DEFAULT_FLAVORS: usize = 4;
const MAX_SLOTS_EACH: u32 = 50;
const MAX_SUGGESTED_FLAVORS: usize = 40;

pub struct Choice {
    flavor: String,
    size: Size,
    usd_per_hour: f64,
    /// In all its zones together.
    count: u32,
    zones: Vec<String>,
}

impl Choice {
    /// A choice with too few slots for that leaves the zone to Nova.
    fn spread_over(&mut self, zones: Vec<String>) {
        if zones.len() <= self.count as usize {
            self.zones = zones;
            self.count -= self.count % self.zone_count();
        }
    }

    fn zone_count(&self) -> u32 {
        u32::try_from(self.zones.len()).unwrap_or(u32::MAX).max(1)
    }

    pub fn first_machine(&self, provider: &str, region: &Region) -> MachineId {
        let suffix = self.zones.first().and_then(|zone| zone.rsplit('-').next());
        let offering = OfferingId::of(provider, &self.flavor, region).with_suffix(suffix);
        Slot { offering, index: 0 }.machine_id(FIRST_GENERATION)
    }
}

/// The flavors of one region, and what is needed to price them.
struct Catalogue<'a> {
    flags: &'a OfferingFlags,
    region: &'a Region,
    sizes: BTreeMap<String, Size>,
    live_prices: Option<Prices>,
    exchange: Exchange,
    has_public_address: bool,
}

impl Catalogue<'_> {
    /// The choice has no slots yet.
    fn choice(&self, flavor: &str) -> Result<Choice> {
        let region = self.region;
        let Some(&size) = self.sizes.get(flavor) else {
            let near_matches = text::near_matches(flavor, self.sizes.keys().map(String::as_str));
            bail!("unknown flavor {flavor:?} in {region}{near_matches}");
        };
        let live = self.live_prices.as_ref().and_then(|prices| {
            let is_public = self.has_public_address;
            prices.usd_per_hour(flavor, region, size.disk_gb, is_public, &self.exchange)
        });
        let usd_per_hour = match offerings::known_price(self.flags, flavor, &self.exchange) {
            Some(Price::Fixed(usd)) => usd,
            Some(Price::Fallback(usd)) => live.unwrap_or(usd),
            None => live.with_context(|| {
                format!("{flavor} has no known price; give one with --flavor-price")
            })?,
        };
        Ok(Choice {
            flavor: flavor.into(),
            size,
            usd_per_hour,
            count: 0,
            zones: Vec::new(),
        })
    }

    fn named_choices(&self, flavors: &[String]) -> Result<Vec<Choice>> {
        let mut names: Vec<_> = flavors
            .iter()
            .map(|name| name.trim().to_lowercase())
            .collect();
        names.sort();
        names.dedup();
        names.iter().map(|name| self.choice(name)).collect()
    }

    fn default_choices(&self) -> Result<Vec<Choice>> {
        let choices: Vec<_> = PREFERRED
            .into_iter()
            .filter_map(|name| self.choice(name).ok())
            .take(MAX_DEFAULT_FLAVORS)
            .collect();
        if choices.is_empty() {
            let names: Vec<_> = self.sizes.keys().collect();
            bail!(
                "{} has none of the usual flavors; choose with --flavors from: {}",
                self.region,
                text::list_up_to(&names, MAX_SUGGESTED_FLAVORS)
            );
        }
        Ok(choices)
    }
}

/// Returns at least one choice, with the cheapest first.
pub async fn choose(
    flags: &ProviderFlags,
    flavors: &[String],
    cloud: &OpenStack,
    region: &Region,
) -> Result<Vec<Choice>> {
    let sizes = cloud.sizes(region).await?;
    let quota = cloud.quota(region).await?;
    let (live_prices, exchange) = fetch_prices(&flags.offerings, region).await;
    let catalogue = Catalogue {
        flags: &flags.offerings,
        region,
        sizes,
        live_prices,
        exchange,
        has_public_address: has_public_address(cloud, region).await,
    };
    let mut choices = if flavors.is_empty() {
        catalogue.default_choices()?
    } else {
        catalogue.named_choices(flavors)?
    };
    choices.sort_by(|a, b| a.usd_per_hour.total_cmp(&b.usd_per_hour));
    share_quota(&mut choices, quota);
    choices.retain(|choice| choice.count > 0);
    for choice in &mut choices {
        choice.spread_over(region.availability_zones());
    }
    if choices.is_empty() {
        bail!(
            "the quota in {region} has no room for one more of these servers; raise it, \
             or choose another --region"
        );
    }
    Ok(choices)
}

async fn fetch_prices(flags: &OfferingFlags, region: &Region) -> (Option<Prices>, Exchange) {
    let Some(source) = flags.price_source(Backend::Ovh, Some(region)) else {
        return (None, flags.fixed_exchange());
    };
    let (prices, exchange) = source.fetch().await;
    if let Err(why) = &prices {
        say!("Live prices could not be had, so these are the built-in ones: {why}\n");
    }
    (prices.ok(), exchange)
}

/// If the cloud cannot tell, a server is taken to have a public address.
async fn has_public_address(cloud: &OpenStack, region: &Region) -> bool {
    let any_offering = OfferingSpec::plain("", region.clone(), Price::Fixed(1.0));
    let spec = any_offering.machine_spec(&CloudFacts::default());
    let exposure = cloud.exposure(&spec).await.ok();
    exposure.is_none_or(|exposure| exposure.is_public)
}

pub fn write(
    path: &Path,
    region: &Region,
    choices: &[Choice],
    security_group: Option<&str>,
) -> Result<()> {
    let entry = |choice: &Choice| {
        let count = choice.count / choice.zone_count();
        let mut entry = json!({ "flavor": choice.flavor, "region": region, "count": count });
        if !choice.zones.is_empty() {
            entry["availability_zones"] = json!(choice.zones);
        }
        if let Some(name) = security_group {
            entry["security_groups"] = json!([name]);
        }
        entry
    };
    let entries: Vec<_> = choices.iter().map(entry).collect();
    let json = serde_json::to_string_pretty(&entries)? + "\n";
    write_new(path, json.as_bytes(), PUBLIC_FILE)?;
    say!();
    table(
        "",
        ["FLAVOR", ">VCPUS", ">RAM (MiB)", ">PRICE/H", ">SLOTS"],
        choices.iter().map(|choice| {
            [
                choice.flavor.clone(),
                choice.size.vcpus.to_string(),
                choice.size.ram_mib.to_string(),
                text::usd(choice.usd_per_hour),
                choice.count.to_string(),
            ]
        }),
    );
    let max_usd_per_hour: f64 = choices
        .iter()
        .map(|choice| choice.usd_per_hour * f64::from(choice.count))
        .sum();
    say!(
        "\nWrote {0}. It fits the quota in {region}, \
         and costs {1} an hour when every slot is in use; \
         --max-spend sets a lower limit.",
        path.display(),
        text::usd(max_usd_per_hour)
    );
    Ok(())
}

/// Gives one slot to each choice in turn, the cheapest first, until no more fit.
fn share_quota(choices: &mut [Choice], mut left: Quota) {
    for _ in 0..MAX_SLOTS_EACH {
        for choice in &mut *choices {
            if left.servers_that_fit(choice.size) != Some(0) {
                choice.count += 1;
                left.instances = left.instances.map(|instances| instances - 1);
                left.cores = left.cores.map(|cores| cores - u64::from(choice.size.vcpus));
                left.ram_mib = left.ram_mib.map(|ram| ram - u64::from(choice.size.ram_mib));
            }
        }
    }
}
