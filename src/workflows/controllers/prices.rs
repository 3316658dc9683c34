//! Keeps the offerings' prices in line with OVHcloud's catalogue and the day's exchange rates.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use crate::{
    activities::{
        Outcome,
        observed::{ApiCall, ApiMetrics},
        prices::{PriceSource, Prices},
    },
    domain::{exchange::Exchange, flavor, text, timing::ScaledDuration},
    store::offerings::{OfferingUpdate, StoredOffering},
    workflows::worker_context::WorkerContext,
};

const RETRY_FETCH_AFTER: ScaledDuration = ScaledDuration::from_mins(5);

pub struct PriceFeed {
    source: PriceSource,
    interval: Duration,
    api_metrics: Arc<ApiMetrics>,
    /// The cache outlasts a term as leader.
    cache: Mutex<Cache>,
}

struct Cache {
    next_fetch_at: Instant,
    /// From the last successful fetch.
    prices: Option<Prices>,
}

impl PriceFeed {
    pub fn new(source: PriceSource, interval: Duration, api_metrics: Arc<ApiMetrics>) -> Self {
        Self {
            source,
            interval,
            api_metrics,
            cache: Mutex::new(Cache {
                next_fetch_at: Instant::now(),
                prices: None,
            }),
        }
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    /// Fetches the catalogue and the rates if that is due, and prices every offering.
    pub async fn refresh(&self, worker: &WorkerContext) -> Outcome {
        let mut cache = self.cache.lock().await;
        if Instant::now() >= cache.next_fetch_at {
            let is_complete = self.fetch(worker, &mut cache.prices).await?;
            let wait = if is_complete {
                self.interval
            } else {
                self.interval.min(worker.timing.scale(RETRY_FETCH_AFTER))
            };
            cache.next_fetch_at = Instant::now() + wait;
        }
        let exchange = worker.exchange().await?;
        for published in worker.store.offerings().await? {
            if let Some(usd) = price_of(&published, cache.prices.as_ref(), &exchange)
                && Some(usd) != published.facts.usd_per_hour
            {
                worker
                    .store
                    .update_offering(&published, &[OfferingUpdate::Price(usd)])
                    .await?;
            }
        }
        Ok(())
    }

    /// Returns false if the catalogue or the rates could not be fetched. That part keeps its value.
    async fn fetch(&self, worker: &WorkerContext, prices: &mut Option<Prices>) -> Outcome<bool> {
        let began = Instant::now();
        let fetched = self.source.catalogue().await;
        self.api_metrics
            .count(ApiCall::Catalog, began.elapsed(), fetched.is_ok());
        let rates = self.source.rates(fetched.as_ref().ok()).await;
        match &rates {
            Ok(Some(rates)) => worker.store.save_exchange_rates(rates).await?,
            Ok(None) => {}
            Err(error) => tracing::warn!(
                error = text::scrub(error),
                "the exchange rate stays as it is"
            ),
        }
        let exchange = worker.exchange().await?;
        let fetched = fetched.and_then(|fetched| fetched.check_convertible(&exchange));
        worker.metrics.refreshed_prices(fetched.is_ok());
        let is_complete = fetched.is_ok() && rates.is_ok();
        match fetched {
            Ok(fetched) => *prices = Some(fetched),
            Err(error) => tracing::warn!(error = text::scrub(&error), "prices stay as they are"),
        }
        Ok(is_complete)
    }
}

/// With no catalogue, a stored price stays, since an earlier leader may have fetched that price.
fn price_of(
    published: &StoredOffering,
    prices: Option<&Prices>,
    exchange: &Exchange,
) -> Option<f64> {
    let spec = &published.machine_spec;
    let facts = &published.facts;
    let built_in = || Some(flavor::listed(&spec.flavor)?.eur_per_hour * exchange.eur_usd());
    let Some(prices) = prices else {
        return facts
            .usd_per_hour
            .or_else(|| exchange.daily.as_ref().and(built_in()));
    };
    let disk_gb = facts.size.map_or(0, |size| size.disk_gb);
    let is_public = !facts.is_private;
    prices
        .usd_per_hour(&spec.flavor, &spec.region, disk_gb, is_public, exchange)
        .or_else(built_in)
}
