//! Keeps the offerings' prices in line with OVHcloud's catalogue.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use crate::{
    activities::{
        Outcome,
        observed::{Meter, Op},
        prices::{PriceSource, Prices},
    },
    domain::text,
    store::offerings::Tuning,
    workflows::World,
};

pub struct PriceFeed {
    source: PriceSource,
    interval: Duration,
    meter: Arc<Meter>,
    /// When the next fetch is due, and the last good prices. They outlast a term as leader.
    state: Mutex<(Instant, Option<Prices>)>,
}

impl PriceFeed {
    pub fn new(source: PriceSource, interval: Duration, meter: Arc<Meter>) -> Self {
        Self { source, interval, meter, state: Mutex::new((Instant::now(), None)) }
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    /// Fetches the catalogue if that is due, and prices every offering that it has.
    pub(super) async fn refresh(&self, world: &World) -> Outcome {
        let (due, prices) = &mut *self.state.lock().await;
        if Instant::now() >= *due {
            let began = Instant::now();
            let fetched = self.source.fetch().await;
            self.meter.count(Op::Catalog, began.elapsed(), fetched.is_ok());
            world.metrics.refreshed_prices(fetched.is_ok());
            *due = Instant::now()
                + if fetched.is_ok() { self.interval } else { self.interval.min(world.timing.poll * 300) };
            match fetched {
                Ok(fetched) => *prices = Some(fetched),
                Err(error) => tracing::warn!(error = text::scrub(&error), "prices stay as they are"),
            }
        }
        let Some(prices) = prices else { return Ok(()) };
        for published in world.store.offerings().await? {
            let (shape, disk_gb) = (&published.shape, published.learnt.size.map_or(0, |size| size.disk_gb));
            let is_public = shape.setup.networks.as_ref().is_none_or(|all| all.iter().any(|name| name == "Ext-Net"));
            if let Some(usd) = prices.usd_per_hour(&shape.flavor, &shape.region, disk_gb, is_public)
                && Some(usd) != published.learnt.usd_per_hour
            {
                world.store.tune(&published, &[Tuning::Price(usd)]).await?;
            }
        }
        Ok(())
    }
}
