//! What is offered, and at what price.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use url::Url;

use super::Backend;
use crate::{
    activities::prices::{PriceSource, catalogue_url, exchange_rates::ECB_RATES},
    config::{
        go_style::duration,
        values::{region, usd},
    },
    domain::{cost::Rate, exchange::Exchange, ids::Region, offering::MAX_SLOTS},
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Offerings and prices")]
pub struct OfferingFlags {
    /// What to offer, in JSON or YAML; SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub offerings: Option<PathBuf>,
    /// With no offerings file: how many slots to spread over four flavors [default: 32 on the fake
    /// backend]
    #[arg(long, value_name = "N",
        value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SLOTS)))]
    pub seed_count: Option<u32>,
    /// The region of their b2-7 and c2-15 slots [default: --region, or GRA]
    #[arg(long, value_name = "REGION", value_parser = region)]
    pub region_a: Option<Region>,
    /// The region of their c2-7 and b2-15 slots [default: --region, or SBG]
    #[arg(long, value_name = "REGION", value_parser = region)]
    pub region_b: Option<Region>,
    /// Prices in USD an hour, as b2-7=0.03,custom=0.5; they win over all others
    #[arg(long, value_name = "PRICES", value_delimiter = ',', value_parser = flavor_price)]
    pub flavor_price: Vec<Option<(String, f64)>>,
    /// The most that all servers may cost, in USD an hour; front ends publish it with the offerings
    /// [default: no limit]
    #[arg(long, value_name = "USD", value_parser = max_spend)]
    pub max_spend: Option<Rate>,
    /// What a euro costs in dollars [default: the ECB's daily rate]
    #[arg(long, value_name = "RATE", value_parser = above_zero)]
    pub eur_usd: Option<f64>,
    /// How often live prices are fetched; 0 turns them off. The fake fetches only from a
    /// --price-catalog-url
    #[arg(long, default_value = "45m", value_name = "TIME", value_parser = duration)]
    pub price_refresh: Duration,
    /// The OVHcloud subsidiary whose prices apply [default: US in a US region, otherwise FR]
    #[arg(long, value_name = "CODE")]
    price_subsidiary: Option<String>,
    /// Where live prices come from [default: OVHcloud's public catalogue]
    #[arg(long, value_name = "URL")]
    price_catalog_url: Option<Url>,
    /// Where exchange rates come from, along with the prices [default: the ECB's daily file]
    #[arg(long, value_name = "URL")]
    exchange_rates_url: Option<Url>,
}

impl OfferingFlags {
    /// Returns `None` if live prices are off.
    pub fn price_source(&self, backend: Backend, region: Option<&Region>) -> Option<PriceSource> {
        if self.price_refresh.is_zero() {
            return None;
        }
        let is_american = region.is_some_and(|region| region.as_str().starts_with("US-"));
        let subsidiary = match &self.price_subsidiary {
            Some(code) => code.to_uppercase(),
            None if is_american => "US".to_owned(),
            None => "FR".to_owned(),
        };
        let is_real = backend == Backend::Ovh;
        let url = match &self.price_catalog_url {
            Some(url) => url.clone(),
            None if is_real => catalogue_url(&subsidiary),
            None => return None,
        };
        let rates_url = match &self.exchange_rates_url {
            Some(url) => Some(url.clone()),
            None if is_real => ECB_RATES.parse().ok(),
            None => None,
        };
        Some(PriceSource {
            url,
            subsidiary,
            fixed_rate: self.eur_usd,
            rates_url,
        })
    }

    /// The exchange rate to use before any rate has been fetched.
    pub fn fixed_exchange(&self) -> Exchange {
        Exchange {
            fixed: self.eur_usd,
            daily: None,
        }
    }
}

/// Returns `None` for the empty text that a stray comma leaves.
fn flavor_price(pair: &str) -> Result<Option<(String, f64)>, String> {
    match pair.split_once('=') {
        Some((flavor, usd)) if !flavor.trim().is_empty() => {
            Ok(Some((flavor.trim().to_lowercase(), above_zero(usd)?)))
        }
        _ if pair.trim().is_empty() => Ok(None),
        _ => Err("write flavor=price, such as b2-7=0.03".into()),
    }
}

fn max_spend(text: &str) -> Result<Rate, String> {
    usd(text).map(Rate::from_usd)
}

fn above_zero(number: &str) -> Result<f64, String> {
    match number.trim().parse::<f64>() {
        Ok(number) if (1e-9..1e9).contains(&number) => Ok(number),
        _ => Err("it must be a number above 0, with a point for decimals".into()),
    }
}
