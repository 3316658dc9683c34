//! The workflows, the runner that carries them, and the loops that run in the background.

pub mod adapters;
mod clean_up;
mod configure;
pub mod controllers;
mod create;
mod delete;
mod drain;
pub mod engine;
#[cfg(test)]
mod every_fault;
mod mark_failed;
pub mod metrics;
mod pacer;
pub mod recovery;
mod steps;

use self::{controllers::supervisor::Supervisor, engine::workflow::Plan, metrics::Metrics};
use crate::{
    activities::{Activities, Clusters},
    domain::{
        Millis, exchange::Exchange, fault::Fault, lifecycle::WorkflowKind, operation::NodeSettings,
        server::Ownership, timing::Timing,
    },
    store::{
        self, Store,
        processes::status::{StatusReceiver, StoreState},
    },
};

/// All that a worker works with.
pub struct WorkerContext {
    pub store: Store,
    pub activities: Activities,
    pub timing: Timing,
    pub metrics: Metrics,
    /// This process's name in the registry.
    pub worker: String,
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
    fn ownership(&self) -> Result<Ownership, Fault> {
        let store_status = self.status_receiver.borrow().clone()?;
        let store = self.is_durable.then_some(store_status.store);
        Ok(Ownership {
            provider: self.provider.clone(),
            store,
            adopted: store_status.adopted,
        })
    }

    /// For a worker, whose heartbeat may be from just before the store adopted its servers and opened.
    fn settled_ownership(&self) -> Result<Ownership, Fault> {
        if self.status_receiver.borrow().clone()?.state != StoreState::Open {
            return Err(store::Error::Closed.into());
        }
        self.ownership()
    }

    async fn exchange(&self) -> store::Result<Exchange> {
        Ok(Exchange {
            fixed: self.eur_usd,
            daily: self.store.exchange_rates().await?,
        })
    }

    fn clusters(&self, settings: &NodeSettings) -> &dyn Clusters {
        if settings.trusts_hook {
            &*self.activities.exit_status_clusters
        } else {
            &*self.activities.clusters
        }
    }

    fn supervisor(&self) -> Supervisor {
        Supervisor {
            store: Some(self.store.clone()),
            panics: self.metrics.panics.clone(),
        }
    }

    /// Redis's clock at the latest heartbeat.
    fn now(&self) -> Result<Millis, Fault> {
        Ok(self.status_receiver.borrow().clone()?.now)
    }
}

fn plan_of(workflow: WorkflowKind) -> &'static Plan {
    match workflow {
        WorkflowKind::Create => &create::PLAN,
        WorkflowKind::Configure => &configure::PLAN,
        WorkflowKind::Drain => &drain::PLAN,
        WorkflowKind::Delete => &delete::PLAN,
        WorkflowKind::MarkFailed => &mark_failed::PLAN,
        WorkflowKind::CleanUp => &clean_up::PLAN,
    }
}

pub fn step_names(workflow: WorkflowKind) -> Vec<&'static str> {
    plan_of(workflow)
        .steps
        .iter()
        .map(|step| step.name)
        .collect()
}
