//! The workflows, the runner that carries them, and the loops that run in the background.

pub mod adapters;
mod condemn;
mod configure;
mod create;
mod delete;
mod drain;
#[cfg(test)]
mod every_fault;
mod guard;
mod host_key;
mod join_token;
pub mod loops;
pub mod metrics;
mod node_size;
mod pacer;
mod plan;
mod project;
mod rebuild;
mod recycle;
mod retry;
mod run;
mod runner;
mod server;
pub mod worker;

use std::time::Duration;

use self::{loops::supervisor::Supervisor, metrics::Metrics, plan::Plan};
use crate::{
    activities::{Activities, Clusters},
    domain::{
        Millis,
        exchange::Exchange,
        fault::{Code, Fault},
        journal::NodeSettings,
        lifecycle::Workflow,
        server::Ownership,
    },
    store::{
        self, Store,
        presence::{Pulses, Standing},
    },
};

/// All that a worker works with.
pub struct World {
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
    pub pulses: Pulses,
}

/// `cli/flags/timing.rs` describes each.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
    /// Every other wait that has no setting of its own is a multiple of this.
    pub poll: Duration,
    pub retry_min: Duration,
    pub retry_max: Duration,
    pub launch_settle: Duration,
    pub lost_after: Duration,
    pub shard_notice: Duration,
    pub cool_down: Duration,
    pub keep_failed: Duration,
    pub forgotten_after: Duration,
    pub offering_back_off: Duration,
    pub cluster_back_off: Duration,
    /// Zero for never.
    pub reconcile_interval: Duration,
    pub create_timeout: Duration,
}

impl World {
    fn ownership(&self) -> Result<Ownership, Fault> {
        let pulse = self.pulses.borrow().clone()?;
        let store = self.is_durable.then_some(pulse.store);
        Ok(Ownership {
            provider: self.provider.clone(),
            store,
            adopted: pulse.adopted,
        })
    }

    /// For a worker, whose heartbeat may be from just before the store adopted its servers and opened.
    fn settled_ownership(&self) -> Result<Ownership, Fault> {
        if self.pulses.borrow().clone()?.standing != Standing::Open {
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
            &*self.activities.trusted_clusters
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
        Ok(self.pulses.borrow().clone()?.now)
    }
}

impl From<store::Error> for Fault {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Unreadable(why) => Self::transient(Code::Unreadable, why),
            other => Self::transient(Code::StoreUnavailable, format!("Redis: {other}")),
        }
    }
}

fn plan_of(workflow: Workflow) -> &'static Plan {
    match workflow {
        Workflow::Create => &create::PLAN,
        Workflow::Configure => &configure::PLAN,
        Workflow::Drain => &drain::PLAN,
        Workflow::Delete => &delete::PLAN,
        Workflow::Condemn => &condemn::PLAN,
        Workflow::Recycle => &recycle::PLAN,
    }
}

pub fn step_names(workflow: Workflow) -> Vec<&'static str> {
    plan_of(workflow)
        .steps
        .iter()
        .map(|step| step.name)
        .collect()
}
