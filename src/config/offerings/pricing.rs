//! The price with which an offering is first published.

use super::fields::Draft;
use crate::{
    activities::prices::Prices,
    config::flags::{Backend, OfferingFlags, ProviderFlags},
    domain::{exchange::Exchange, flavor, ids::Region, offering::Price, text},
};

pub struct LivePrices {
    prices: Prices,
    exchange: Exchange,
}

/// The price from `--flavor-price`, or else from the built-in list.
pub fn known_price(flags: &OfferingFlags, flavor: &str, exchange: &Exchange) -> Option<Price> {
    let mut given = flags.flavor_price.iter().flatten();
    if let Some((_, usd)) = given.rfind(|(name, _)| name == flavor) {
        return Some(Price::Fixed(*usd));
    }
    let listed = flavor::listed(flavor)?;
    Some(Price::Fallback(listed.eur_per_hour * exchange.eur_usd()))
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
    let near_matches = text::near_matches(flavor, flavor::listed_names());
    Err(format!(
        "flavor: unknown flavor {flavor:?} has no price, \
         and needs one from --flavor-price={flavor}=<USD an hour>{near_matches}"
    ))
}
