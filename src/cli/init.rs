//! `init`: a first offerings file, from what the project really has.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use serde_json::json;

use super::{
    backend,
    checkup::Checkup,
    flags::{Backend, CloudFlags, OfferingFlags},
    offerings,
    output::{say, table, write_new},
};
use crate::{
    activities::Cloud,
    domain::{flavor::Size, offering::Price, supply::Quota, text},
    workflows::adapters::NoPool,
};

/// General, compute and memory flavors of the current generation, and then of the one before.
const PREFERRED: [&str; 8] = ["b3-8", "b3-16", "c3-8", "r3-16", "b2-7", "b2-15", "c2-7", "c2-15"];
const FLAVORS_CHOSEN: usize = 4;
const MOST_SLOTS_EACH: u32 = 50;

#[derive(Args)]
pub struct InitFlags {
    /// The file to write, which must not exist yet
    #[arg(long, short, default_value = "offerings.json", value_name = "FILE")]
    output: PathBuf,
    /// The flavors to offer [default: up to four general ones]
    #[arg(long, value_delimiter = ',')]
    flavors: Vec<String>,
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    offerings: OfferingFlags,
}

struct Choice {
    flavor: String,
    size: Size,
    usd_per_hour: f64,
    count: u32,
}

pub async fn run(flags: InitFlags) -> Result<()> {
    let mut checkup = Checkup::default();
    let cloud = backend::cloud(&flags.cloud, Arc::new(NoPool), &mut checkup);
    checkup.verdict()?;
    let cloud = cloud.context("there is no cloud")?;
    let regions = cloud.regions().await?;
    let from_openrc = std::env::var("OS_REGION_NAME").ok().and_then(|name| offerings::region(&name).ok());
    let region = flags
        .cloud
        .region
        .clone()
        .or(from_openrc.filter(|it| regions.contains(it)))
        .or(regions.first().filter(|_| regions.len() == 1).cloned());
    let names: Vec<_> = regions.iter().map(ToString::to_string).collect();
    let region =
        region.with_context(|| format!("choose a region with --region; these have compute: {}", names.join(", ")))?;

    let (sizes, quota) = (cloud.sizes(&region).await?, cloud.quota(&region).await?);
    let mut live = None;
    if let Some(source) = flags.offerings.price_source(Backend::Ovh) {
        live = source
            .fetch()
            .await
            .inspect_err(|why| say!("Live prices could not be had, so these are the built-in ones: {why}\n"))
            .ok();
    }
    let choose = |flavor: &str| {
        let size = *sizes.get(flavor).ok_or_else(|| {
            anyhow!(
                "unknown flavor {flavor:?} in {region}{}",
                text::near_matches(flavor, sizes.keys().map(String::as_str))
            )
        })?;
        let live = live.as_ref().and_then(|prices| prices.usd_per_hour(flavor, &region, size.disk_gb, true));
        let usd_per_hour = match offerings::known_price(&flags.offerings, flavor) {
            Some(Price::Fixed(usd)) => usd,
            Some(Price::Fallback(usd)) => live.unwrap_or(usd),
            None => live.with_context(|| format!("{flavor} has no known price; give one with --flavor-price"))?,
        };
        Ok(Choice { flavor: flavor.into(), size, usd_per_hour, count: 0 })
    };
    let mut names: Vec<_> = flags.flavors.iter().map(|name| name.trim().to_lowercase()).collect();
    names.sort();
    names.dedup();
    let mut choices: Vec<_> = names.iter().map(|name| choose(name)).collect::<Result<_>>()?;
    if choices.is_empty() {
        choices = PREFERRED.into_iter().filter_map(|name| choose(name).ok()).take(FLAVORS_CHOSEN).collect();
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
        bail!("the quota in {region} has no room for one more of these servers; raise it, or choose another --region");
    }

    let entries = choices.iter().map(|it| json!({ "flavor": it.flavor, "region": region, "count": it.count }));
    write_new(&flags.output, (serde_json::to_string_pretty(&entries.collect::<Vec<_>>())? + "\n").as_bytes(), 0o644)?;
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
    let most: f64 = choices.iter().map(|choice| choice.usd_per_hour * f64::from(choice.count)).sum();
    say!(
        "\nWrote {0}. It fits the quota in {region}, and costs {1} an hour when every slot is in use.",
        flags.output.display(),
        text::usd(most)
    );
    say!(
        "Next: bigfleet-ovh doctor --region {region} --offerings {} --image … --key-name … --ssh-key …",
        flags.output.display()
    );
    Ok(())
}

/// One slot to each in turn, the cheapest first, until no more fit.
fn share_quota(choices: &mut [Choice], mut left: Quota) {
    for _ in 0..MOST_SLOTS_EACH {
        for choice in &mut *choices {
            if left.room(choice.size) != Some(0) {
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
