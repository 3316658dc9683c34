//! The price with which an offering is first published.

use super::{fields::Draft, warnings::GPU_ADVICE};
use crate::{
    activities::prices::Prices,
    config::flags::{Backend, OfferingFlags, ProviderFlags},
    domain::{exchange::Exchange, flavor, ids::Region, offering::Price, text},
};

pub struct LivePrices {
    prices: Prices,
    exchange: Exchange,
}

pub fn flag_price(flags: &OfferingFlags, flavor: &str) -> Option<f64> {
    let mut given = flags.flavor_price.iter().flatten();
    given.rfind(|(name, _)| name == flavor).map(|(_, usd)| *usd)
}

/// The price from `--flavor-price`, or else from the built-in list.
pub fn known_price(flags: &OfferingFlags, flavor: &str, exchange: &Exchange) -> Option<Price> {
    if let Some(usd) = flag_price(flags, flavor) {
        return Some(Price::Fixed(usd));
    }
    let listed = flavor::listed(flavor)?;
    Some(Price::Fallback(listed.eur_per_hour * exchange.eur_usd()))
}

/// The price that the offering itself decides, which outranks every other.
pub fn own_price(draft: &Draft) -> Option<Price> {
    let of_plan = draft.is_reserved.then_some(0.0);
    draft.usd_per_hour.or(of_plan).map(Price::Fixed)
}

/// Fetches live prices only if some flavor has no known price.
pub async fn fetch_if_needed(
    flags: &ProviderFlags,
    backend: Backend,
    drafts: &[Draft],
) -> Option<LivePrices> {
    let fixed_exchange = flags.offerings.fixed_exchange();
    let are_all_known = drafts
        .iter()
        .filter(|draft| own_price(draft).is_none())
        .filter_map(|draft| draft.flavor.as_deref())
        .all(|flavor| known_price(&flags.offerings, flavor, &fixed_exchange).is_some());
    if are_all_known {
        return None;
    }
    let source = flags
        .offerings
        .price_source(backend, flags.cloud.region.as_ref())?;
    let (prices, exchange) = source.fetch().await;
    Some(LivePrices {
        prices: prices.ok()?,
        exchange,
    })
}

pub fn first_price(
    flags: &OfferingFlags,
    flavor: &str,
    region: &Region,
    live: Option<&LivePrices>,
) -> Result<Price, String> {
    // Only the leader applies the day's rate, so that every process publishes the same offerings.
    if let Some(price) = known_price(flags, flavor, &flags.fixed_exchange()) {
        return Ok(price);
    }
    if let Some(LivePrices { prices, exchange }) = live
        && let Some(usd) = prices.usd_per_hour(flavor, region, 0, true, exchange)
    {
        return Ok(Price::Fallback(usd));
    }
    let gpu_advice = if flavor::has_unknown_gpus(flavor) {
        format!("; {GPU_ADVICE}")
    } else {
        String::new()
    };
    let near_matches = text::near_matches(flavor, flavor::listed_names());
    Err(format!(
        "flavor: unknown flavor {flavor:?} has no price, \
         and needs one from --flavor-price={flavor}=<USD an hour> or a price field{gpu_advice}{near_matches}"
    ))
}
