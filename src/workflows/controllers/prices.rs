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
    /// When the next fetch is due, and the last good prices. They outlast a term as leader.
    state: Mutex<(Instant, Option<Prices>)>,
}

impl PriceFeed {
    pub fn new(source: PriceSource, interval: Duration, api_metrics: Arc<ApiMetrics>) -> Self {
        Self {
            source,
            interval,
            api_metrics,
            state: Mutex::new((Instant::now(), None)),
        }
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    /// Fetches the catalogue and the rates if that is due, and prices every offering.
    pub async fn refresh(&self, worker: &WorkerContext) -> Outcome {
        let (due, prices) = &mut *self.state.lock().await;
        if Instant::now() >= *due {
            let is_whole = self.fetch(worker, prices).await?;
            *due = Instant::now()
                + if is_whole {
                    self.interval
                } else {
                    self.interval.min(worker.timing.scale(RETRY_FETCH_AFTER))
                };
        }
        let exchange = worker.exchange().await?;
        for published in worker.store.offerings().await? {
            if let Some(usd) = price_of(&published, prices.as_ref(), &exchange)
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

    /// False if a part could not be had, and stays as it was.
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
        let fetched = fetched.and_then(|fetched| fetched.if_convertible(&exchange));
        worker.metrics.refreshed_prices(fetched.is_ok());
        let is_whole = fetched.is_ok() && rates.is_ok();
        match fetched {
            Ok(fetched) => *prices = Some(fetched),
            Err(error) => tracing::warn!(error = text::scrub(&error), "prices stay as they are"),
        }
        Ok(is_whole)
    }
}

/// With no catalogue, a price that is stored already stays, since it may be an earlier leader's live one.
fn price_of(
    published: &StoredOffering,
    prices: Option<&Prices>,
    exchange: &Exchange,
) -> Option<f64> {
    let StoredOffering {
        machine_spec: spec,
        facts,
        ..
    } = published;
    let built_in = || Some(flavor::listed(&spec.flavor)?.eur_per_hour * exchange.eur_usd());
    let Some(prices) = prices else {
        return facts
            .usd_per_hour
            .or_else(|| exchange.daily.as_ref().and(built_in()));
    };
    let disk_gb = facts.size.map_or(0, |size| size.disk_gb);
    prices
        .usd_per_hour(
            &spec.flavor,
            &spec.region,
            disk_gb,
            !facts.is_private,
            exchange,
        )
        .or_else(built_in)
}
