//! A first offerings file, from what the project really has.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;

use crate::{
    activities::{Cloud, files::write_new, openstack::OpenStack},
    cli::output::{say, table},
    config::{
        flags::{Backend, ProviderFlags},
        offerings,
    },
    domain::{
        flavor::Size,
        ids::Region,
        offering::{CloudFacts, OfferingSpec, Price},
        supply::Quota,
        text,
    },
};

/// General, compute and memory flavors of the current generation, and then of the one before.
const PREFERRED: [&str; 8] = [
    "b3-8", "b3-16", "c3-8", "r3-16", "b2-7", "b2-15", "c2-7", "c2-15",
];
const FLAVORS_CHOSEN: usize = 4;
const MOST_SLOTS_EACH: u32 = 50;

pub struct Choice {
    pub flavor: String,
    size: Size,
    usd_per_hour: f64,
    count: u32,
}

/// The cheapest first, and never none.
pub async fn choose(
    flags: &ProviderFlags,
    flavors: &[String],
    cloud: &OpenStack,
    region: &Region,
) -> Result<Vec<Choice>> {
    let sizes = cloud.sizes(region).await?;
    let quota = cloud.quota(region).await?;
    let mut live = None;
    let mut exchange = flags.offerings.fixed_exchange();
    if let Some(source) = flags.offerings.price_source(Backend::Ovh, Some(region)) {
        let prices;
        (prices, exchange) = source.fetch().await;
        live = prices
            .inspect_err(|why| {
                say!("Live prices could not be had, so these are the built-in ones: {why}\n")
            })
            .ok();
    }
    let any_shape = OfferingSpec::plain("", region.clone(), Price::Fixed(1.0))
        .machine_spec(&CloudFacts::default());
    let is_public = cloud
        .exposure(&any_shape)
        .await
        .ok()
        .is_none_or(|exposure| exposure.is_public);
    let choose = |flavor: &str| {
        let size = *sizes.get(flavor).ok_or_else(|| {
            anyhow!(
                "unknown flavor {flavor:?} in {region}{}",
                text::near_matches(flavor, sizes.keys().map(String::as_str))
            )
        })?;
        let live = live.as_ref().and_then(|prices| {
            prices.usd_per_hour(flavor, region, size.disk_gb, is_public, &exchange)
        });
        let usd_per_hour = match offerings::known_price(&flags.offerings, flavor, &exchange) {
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
        })
    };
    let mut names: Vec<_> = flavors
        .iter()
        .map(|name| name.trim().to_lowercase())
        .collect();
    names.sort();
    names.dedup();
    let mut choices: Vec<_> = names
        .iter()
        .map(|name| choose(name))
        .collect::<Result<_>>()?;
    if choices.is_empty() {
        choices = PREFERRED
            .into_iter()
            .filter_map(|name| choose(name).ok())
            .take(FLAVORS_CHOSEN)
            .collect();
    }
    if choices.is_empty() {
        bail!(
            "{region} has none of the usual flavors; choose with --flavors from: {}",
            text::some_of(&sizes.keys().collect::<Vec<_>>(), 40)
        );
    }
    choices.sort_by(|a, b| a.usd_per_hour.total_cmp(&b.usd_per_hour));
    share_quota(&mut choices, quota);
    choices.retain(|choice| choice.count > 0);
    if choices.is_empty() {
        bail!(
            "the quota in {region} has no room for one more of these servers; raise it, or choose another --region"
        );
    }
    Ok(choices)
}

pub fn write(
    path: &Path,
    region: &Region,
    choices: &[Choice],
    security_group: Option<&str>,
) -> Result<()> {
    let entry = |choice: &Choice| {
        let mut entry = json!({ "flavor": choice.flavor, "region": region, "count": choice.count });
        if let Some(name) = security_group {
            entry["security_groups"] = json!([name]);
        }
        entry
    };
    let entries: Vec<_> = choices.iter().map(entry).collect();
    write_new(
        path,
        (serde_json::to_string_pretty(&entries)? + "\n").as_bytes(),
        0o644,
    )?;
    say!();
    table(
        "",
        ["FLAVOR", ">VCPUS", ">RAM (MiB)", ">PRICE/H", ">SLOTS"],
        choices.iter().map(|it| {
            [
                it.flavor.clone(),
                it.size.vcpus.to_string(),
                it.size.ram_mib.to_string(),
                text::usd(it.usd_per_hour),
                it.count.to_string(),
            ]
        }),
    );
    let most: f64 = choices
        .iter()
        .map(|choice| choice.usd_per_hour * f64::from(choice.count))
        .sum();
    say!(
        "\nWrote {0}. It fits the quota in {region}, and costs {1} an hour when every slot is in use.",
        path.display(),
        text::usd(most)
    );
    Ok(())
}

/// One slot to each in turn, the cheapest first, until no more fit.
fn share_quota(choices: &mut [Choice], mut left: Quota) {
    for _ in 0..MOST_SLOTS_EACH {
        for choice in &mut *choices {
            if left.servers_that_fit(choice.size) != Some(0) {
                choice.count += 1;
                for (left, used) in [
                    (&mut left.instances, 1),
                    (&mut left.cores, choice.size.vcpus),
                    (&mut left.ram_mib, choice.size.ram_mib),
                ] {
                    *left = left.map(|left| left - u64::from(used));
                }
            }
        }
    }
}
