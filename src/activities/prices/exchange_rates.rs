//! The European Central Bank's daily reference rates.

use std::{ops::Range, time::Duration};

use jiff::Timestamp;
use url::Url;

use super::download::download;
use crate::domain::exchange::Rates;

pub const ECB_RATES: &str = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-daily.xml";
const TIMEOUT: Duration = Duration::from_secs(10);
/// We ignore a rate outside this range as a mistake.
const PLAUSIBLE_RATES: Range<f64> = 1e-3..1e6;

pub async fn fetch(url: &Url) -> Result<Rates, String> {
    let body = download(url.clone(), TIMEOUT).await?;
    parse(&String::from_utf8_lossy(&body))
        .ok_or_else(|| "the rates have changed shape, or lack the dollar".into())
}

fn parse(xml: &str) -> Option<Rates> {
    let document = roxmltree::Document::parse(xml).ok()?;
    let day = document
        .descendants()
        .find(|node| node.has_attribute("time"))?;
    let rate_of = |node: roxmltree::Node<'_, '_>| {
        let rate = node
            .attribute("rate")?
            .parse::<f64>()
            .ok()
            .filter(|rate| PLAUSIBLE_RATES.contains(rate))?;
        Some((node.attribute("currency")?.to_owned(), rate))
    };
    let midnight = format!("{}T00:00Z", day.attribute("time")?)
        .parse::<Timestamp>()
        .ok()?;
    let rates = Rates {
        day: midnight.as_millisecond().try_into().ok()?,
        per_euro: day.children().filter_map(rate_of).collect(),
    };
    rates.per_euro.contains_key("USD").then_some(rates)
}
