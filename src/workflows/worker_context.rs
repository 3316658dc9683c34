//! What a worker process shares among all its operations and controllers.

use super::metrics::Metrics;
use crate::{
    activities::{Activities, Cloud, Clusters, Outcome},
    domain::{
        Millis, exchange::Exchange, ids::Region, operation::NodeSettings, server::Ownership,
        timing::Timing,
    },
    store::{
        self, Store,
        processes::status::{StatusReceiver, StoreState, StoreStatus, is_open},
    },
};

pub struct WorkerContext {
    pub store: Store,
    pub activities: Activities,
    pub timing: Timing,
    pub metrics: Metrics,
    /// This process's name in the registry.
    pub name: String,
    pub provider: String,
    /// Whether the store outlives this process, so that its id may be put on servers.
    pub is_durable: bool,
    /// For the operations that this process begins.
    pub settings: NodeSettings,
    /// `--eur-usd`.
    pub eur_usd: Option<f64>,
    pub status_receiver: StatusReceiver,
}

impl WorkerContext {
    pub fn cloud(&self) -> &dyn Cloud {
        &*self.activities.cloud
    }

    pub fn clusters(&self, settings: &NodeSettings) -> &dyn Clusters {
        if settings.trusts_hook {
            &*self.activities.exit_status_clusters
        } else {
            &*self.activities.clusters
        }
    }

    /// As the latest heartbeat found it.
    pub fn store_status(&self) -> store::Result<StoreStatus> {
        self.status_receiver.borrow().clone()
    }

    /// Steps read the heartbeat's status. One that ran sooner would fail for no fault of its own.
    pub async fn until_store_is_open(&self) {
        // It fails only when the heartbeat has ended, and the process then stops.
        let _ = self.status_receiver.clone().wait_for(is_open).await;
    }

    /// Redis's clock at the latest heartbeat.
    pub fn now(&self) -> Outcome<Millis> {
        Ok(self.store_status()?.now)
    }

    pub fn ownership(&self) -> Outcome<Ownership> {
        let status = self.store_status()?;
        Ok(Ownership {
            provider: self.provider.clone(),
            store: self.is_durable.then_some(status.store),
            adopted: status.adopted,
        })
    }

    /// For a step. The latest heartbeat may be from just before the store adopted its servers.
    pub fn ownership_of_open_store(&self) -> Outcome<Ownership> {
        if self.store_status()?.state != StoreState::Open {
            return Err(store::Error::Closed.into());
        }
        self.ownership()
    }

    /// False while the records may be behind, or while the region's servers look lost.
    pub async fn trusts_records(&self, region: &Region) -> Outcome<bool> {
        Ok(self.store_status()?.gap.is_none() && !self.store.report(region).await?.is_frozen())
    }

    pub async fn exchange(&self) -> store::Result<Exchange> {
        Ok(Exchange {
            fixed: self.eur_usd,
            daily: self.store.exchange_rates().await?,
        })
    }
}
