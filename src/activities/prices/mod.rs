//! OVHcloud's public price catalogue. OVHcloud does not promise its format, so we read it
//! leniently.

mod download;
pub mod exchange_rates;

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use self::download::download;
use crate::domain::{
    exchange::{Exchange, Rates},
    ids::Region,
};

/// The subsidiaries whose accounts are with OVHcloud in Canada.
const CANADIAN_SUBSIDIARIES: [&str; 8] = ["ASIA", "AU", "CA", "IN", "QC", "SG", "WE", "WS"];
const TIMEOUT: Duration = Duration::from_mins(1);
const ADDRESS_PLAN: &str = "publicip.ip.hour.consumption";
const DISK_PLAN: &str = "instance.local-storage-gen3-gb.hour.consumption";

/// The prefixes of the flavors whose local disk is billed under `DISK_PLAN`.
const FLAVORS_WITH_BILLED_DISK: [&str; 3] = ["b3-", "c3-", "r3-"];
/// The catalogue counts in hundred-millionths of its currency.
const PRICE_SCALE: f64 = 1e8;

pub struct PriceSource {
    pub url: Url,
    pub subsidiary: String,
    /// `--eur-usd`.
    pub fixed_rate: Option<f64>,
    pub rates_url: Option<Url>,
}

pub struct Prices {
    currency: String,
    /// What an hour costs, by plan code in lower case.
    plans: HashMap<String, f64>,
}

#[derive(Deserialize)]
struct Catalogue {
    #[serde(default)]
    locale: Value,
    addons: Vec<Addon>,
}

/// Only these fields are kept, so that the rest of the catalogue costs no memory.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Addon {
    #[serde(default)]
    plan_code: Value,
    #[serde(default)]
    pricings: Value,
}

/// Each of OVHcloud's three companies has its own catalogue.
pub fn catalogue_url(subsidiary: &str) -> Url {
    let host = match subsidiary {
        "US" => "api.us.ovhcloud.com",
        other if CANADIAN_SUBSIDIARIES.contains(&other) => "ca.api.ovh.com",
        _ => "eu.api.ovh.com",
    };
    format!("https://{host}/v1/order/catalog/public/cloud")
        .parse()
        .expect("it is a URL")
}

impl PriceSource {
    pub async fn catalogue(&self) -> Result<Prices, String> {
        let mut url = self.url.clone();
        if !url.query_pairs().any(|(name, _)| name == "ovhSubsidiary") {
            url.query_pairs_mut()
                .append_pair("ovhSubsidiary", &self.subsidiary);
        }
        Prices::parse(&download(url, TIMEOUT).await?)
    }

    /// `None` if `--eur-usd` is enough for that catalogue.
    pub async fn rates(&self, prices: Option<&Prices>) -> Result<Option<Rates>, String> {
        let is_foreign = prices.is_some_and(|prices| !matches!(&*prices.currency, "EUR" | "USD"));
        let needs_rates = self.fixed_rate.is_none() || is_foreign;
        match &self.rates_url {
            Some(url) if needs_rates => exchange_rates::fetch(url).await.map(Some),
            _ => Ok(None),
        }
    }

    /// Fetches the prices and the rates, for a command that has no store to keep the rates in.
    pub async fn fetch(&self) -> (Result<Prices, String>, Exchange) {
        let prices = self.catalogue().await;
        let daily = self.rates(prices.as_ref().ok()).await.unwrap_or_default();
        let exchange = Exchange {
            fixed: self.fixed_rate,
            daily,
        };
        let prices = prices.and_then(|prices| prices.check_convertible(&exchange));
        (prices, exchange)
    }
}

impl Prices {
    fn parse(json: &[u8]) -> Result<Self, String> {
        let catalogue: Catalogue = serde_json::from_slice(json)
            .map_err(|error| format!("the catalogue has changed shape: {error}"))?;
        let priced = catalogue.addons.iter().filter_map(|addon| {
            let plan = addon.plan_code.as_str()?.to_lowercase();
            let pricings = addon.pricings.as_array()?.iter();
            let price = pricings
                .filter(|pricing| is_hourly(&plan, pricing))
                .find_map(amount)?;
            Some((plan, price / PRICE_SCALE))
        });
        let plans: HashMap<_, _> = priced.collect();
        if plans.is_empty() {
            return Err("the catalogue has changed shape: it has no hourly plan".into());
        }
        Ok(Self {
            currency: catalogue.locale["currencyCode"]
                .as_str()
                .unwrap_or("no named currency")
                .into(),
            plans,
        })
    }

    pub fn check_convertible(self, exchange: &Exchange) -> Result<Self, String> {
        if exchange.usd_for(&self.currency).is_some() {
            return Ok(self);
        }
        let currency = self.currency;
        Err(format!(
            "the catalogue is in {currency}, for which we have no rate; \
             check --exchange-rates-url, \
             or choose a --price-subsidiary that bills in EUR or USD"
        ))
    }

    /// The price of the server, with its address and its disk where the subsidiary charges for
    /// them.
    pub fn usd_per_hour(
        &self,
        flavor: &str,
        region: &Region,
        disk_gb: u32,
        is_public: bool,
        exchange: &Exchange,
    ) -> Option<f64> {
        let flavor = flavor.strip_suffix("-flex").unwrap_or(flavor);
        let price_of = |flavor: &str| self.plan_price(&format!("{flavor}.consumption"), region);
        let server = price_of(flavor).or_else(|| price_of(flavor.strip_suffix("-eph")?))?;
        let address = self.plan_price(ADDRESS_PLAN, region).filter(|_| is_public);
        let is_disk_billed = FLAVORS_WITH_BILLED_DISK
            .iter()
            .any(|prefix| flavor.starts_with(prefix));
        let disk = self
            .plan_price(DISK_PLAN, region)
            .filter(|_| is_disk_billed);
        let price = server + address.unwrap_or(0.0) + disk.unwrap_or(0.0) * f64::from(disk_gb);
        Some(price * exchange.usd_for(&self.currency)?)
    }

    /// The price of the region's own variant of a plan, or else of the base plan.
    fn plan_price(&self, base_plan: &str, region: &Region) -> Option<f64> {
        let regional_price = if region.is_local_zone() {
            self.local_zone_price(base_plan, region)
        } else if !region.availability_zones().is_empty() {
            self.plans.get(&format!("{base_plan}.3az")).copied()
        } else {
            None
        };
        regional_price.or_else(|| self.plans.get(base_plan).copied())
    }

    fn local_zone_price(&self, base_plan: &str, region: &Region) -> Option<f64> {
        let prefix = format!("{base_plan}.lz");
        let continent = region.as_str().split('-').next()?.to_lowercase();
        let dearest = |prefix: &str| {
            let plans = self
                .plans
                .iter()
                .filter(|(plan, _)| plan.starts_with(prefix));
            plans.map(|(_, price)| *price).reduce(f64::max)
        };
        // Europe has the plans EU and EUROZONE, and OVHcloud does not say which zone has which. The
        // highest price that may apply is never too low.
        dearest(&format!("{prefix}.{continent}")).or_else(|| dearest(&prefix))
    }
}

fn is_hourly(plan: &str, pricing: &Value) -> bool {
    let is_consumption = pricing["capacities"]
        .as_array()
        .is_none_or(|capacities| capacities.iter().any(|capacity| capacity == "consumption"));
    let unit = pricing["intervalUnit"].as_str();
    is_consumption && (unit == Some("hour") || (unit == Some("none") && plan.contains(".hour.")))
}

/// Never returns 0, since a free machine would always be chosen.
fn amount(pricing: &Value) -> Option<f64> {
    let price = pricing["price"]
        .as_f64()
        .or_else(|| pricing["price"].as_str()?.parse().ok())?;
    (price.is_finite() && price > 0.0).then_some(price)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FIXED: Exchange = Exchange {
        fixed: Some(2.0),
        daily: None,
    };

    fn prices(currency: &str, plans: &[(&str, &str, u64)]) -> Result<Prices, String> {
        let addon = |(plan, unit, price): &(&str, &str, u64)| {
            let installation =
                json!({ "price": 999, "intervalUnit": "none", "capacities": ["installation"] });
            let usage =
                json!({ "price": price, "intervalUnit": unit, "capacities": ["consumption"] });
            json!({ "planCode": plan, "pricings": [installation, usage] })
        };
        let addons: Vec<_> = plans
            .iter()
            .map(addon)
            .chain([json!({ "planCode": 7, "pricings": null })])
            .collect();
        Prices::parse(
            json!({ "locale": { "currencyCode": currency }, "addons": addons })
                .to_string()
                .as_bytes(),
        )?
        .check_convertible(&FIXED)
    }

    #[test]
    fn each_kind_of_region_pays_its_own_plan_and_the_extras() {
        let plans = [
            ("b3-8.consumption", "hour", 5_000_000),
            ("b3-8.consumption.3AZ", "hour", 6_000_000),
            ("b3-8.consumption.LZ.EU", "hour", 7_000_000),
            ("b3-8.consumption.LZ.AF", "hour", 9_000_000),
            ("b3-8.consumption.LZ.EUROZONE", "hour", 8_000_000),
            ("b2-7.consumption", "hour", 8_000_000),
            ("c2-7.consumption", "hour", 0),
            (ADDRESS_PLAN, "none", 200_000),
            (DISK_PLAN, "hour", 10_000),
        ];
        let prices = prices("EUR", &plans).unwrap();
        let usd = |flavor, region: &str, is_public| {
            prices
                .usd_per_hour(flavor, &Region::new(region), 50, is_public, &FIXED)
                .map(|usd| format!("{usd:.3}"))
        };
        assert_eq!(usd("b3-8", "GRA11", true).unwrap(), "0.114");
        assert_eq!(usd("b3-8", "EU-WEST-PAR", false).unwrap(), "0.130");
        assert_eq!(usd("b3-8", "EU-WEST-LZ-MRS-A", false).unwrap(), "0.170");
        assert_eq!(usd("b3-8", "AF-NORTH-LZ-RBA-A", false).unwrap(), "0.190");
        assert_eq!(usd("b3-8", "US-EAST-LZ-NYC-A", false).unwrap(), "0.190");
        assert_eq!(usd("b2-7-flex", "EU-WEST-PAR", true).unwrap(), "0.164");
        assert_eq!(usd("c2-7", "GRA11", true), None);
    }

    #[test]
    fn each_subsidiary_is_asked_at_its_own_companys_host() {
        let hosts = ["FR", "US", "CA", "WE"].map(|code| catalogue_url(code).authority().to_owned());
        assert_eq!(
            hosts,
            [
                "eu.api.ovh.com",
                "api.us.ovhcloud.com",
                "ca.api.ovh.com",
                "ca.api.ovh.com"
            ]
        );
    }

    #[test]
    fn a_catalogue_that_we_cannot_convert_or_read_is_refused() {
        assert!(
            prices("PLN", &[("b2-7.consumption", "hour", 1)])
                .err()
                .unwrap()
                .contains("PLN")
        );
        assert!(
            prices("EUR", &[("b2-7.monthly", "month", 1)])
                .err()
                .unwrap()
                .contains("changed shape")
        );
        assert!(
            Prices::parse(b"<html>")
                .err()
                .unwrap()
                .contains("changed shape")
        );
    }
}
