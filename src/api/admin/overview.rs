//! Gathers the overview of the whole fleet.

use strum::VariantArray;

use super::{
    Admin,
    views::{ExchangeRate, Overview, Process},
};
use crate::{
    domain::{cost::Rate, exchange::Exchange, lifecycle::State},
    store::{self, processes::Registry},
};

impl Admin {
    pub async fn overview(&self) -> store::Result<Overview> {
        let store = &self.api.store;
        let why_unavailable = self.api.why_unavailable();
        let registry = store.registry().await?;
        let pending = store.pending().await?;
        let offerings = if self.api.has_open_store() {
            self.offerings_with(&pending).await?
        } else {
            Vec::new()
        };
        let count = |state| {
            offerings
                .iter()
                .filter_map(|offering| offering.machines.get(state))
                .sum()
        };
        Ok(Overview {
            provider: self.api.provider.to_string(),
            now: registry.now,
            obstacle: why_unavailable,
            machines: State::VARIANTS
                .iter()
                .map(|state| (*state, count(state)))
                .collect(),
            spend_usd_per_hour: offerings
                .iter()
                .fold(0.0, |sum, offering| sum + offering.spend_usd_per_hour),
            max_spend_usd_per_hour: store.spend().await?.cap.map(Rate::usd),
            exchange_rate: Some(self.exchange_rate().await?),
            stuck: self.stuck_among(&pending, &registry).await?,
            queue: self.queue_of(&pending, registry.now).await?,
            shards: self.shard_report(&registry).await?.shards,
            outdated: store.outdated_counts().await?,
            rolls: self.rolls().await?,
            offerings,
            processes: processes(registry),
        })
    }

    async fn exchange_rate(&self) -> store::Result<ExchangeRate> {
        let exchange = Exchange {
            fixed: self.eur_usd,
            daily: self.api.store.exchange_rates().await?,
        };
        let (source, as_of) = match (exchange.fixed, &exchange.daily) {
            (Some(_), _) => ("flag", None),
            (None, Some(rates)) => ("ecb", Some(rates.day)),
            (None, None) => ("built-in", None),
        };
        Ok(ExchangeRate {
            eur_usd: exchange.eur_usd(),
            source: source.into(),
            as_of,
        })
    }

    pub async fn processes(&self) -> store::Result<Vec<Process>> {
        self.api.store.registry().await.map(processes)
    }
}

fn processes(registry: Registry) -> Vec<Process> {
    let ordered_at = registry.reauthenticate_ordered_at;
    let mut processes: Vec<_> = registry
        .processes
        .into_iter()
        .map(|process| Process {
            leads: registry.leader.as_ref() == Some(&process.id),
            uptime_ms: if process.started == 0 {
                0
            } else {
                registry.now.saturating_sub(process.started)
            },
            must_sign_in: process.backend != "fake"
                && process.is_worker()
                && ordered_at.is_some()
                && process.credentials.signed_in_at() <= ordered_at,
            signed_in_at: process.credentials.signed_in_at(),
            credential_changed_at: process
                .credentials
                .cloud
                .as_ref()
                .and_then(|cloud| cloud.changed_at),
            credential: process.credentials.cloud.map(|cloud| cloud.name),
            sign_in_error: process
                .credentials
                .sign_in_error
                .filter(|error| Some(error.ordered_at) == ordered_at)
                .map(|error| error.cause),
            id: process.id,
            role: process.role,
            version: process.version,
            backend: process.backend,
            concurrency: process.concurrency,
            running: process.running,
        })
        .collect();
    processes.sort_by(|a, b| (&a.role, &a.id).cmp(&(&b.role, &b.id)));
    processes
}
