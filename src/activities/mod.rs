//! Side effects, one to a method. Each method classifies its own faults, and no method knows about
//! the store.

pub mod access;
mod cloud;
mod clusters;
pub mod expiry;
pub mod fake;
pub mod files;
pub mod host_key;
mod hosts;
pub mod kubernetes;
pub mod observed;
pub mod openstack;
pub mod prices;
pub mod probes;
pub mod ssh;
pub mod trust;
pub mod yaml;

use std::{error::Error, iter, sync::Arc};

pub use self::{
    cloud::{Cloud, Deletion, Exposure, Filter, Launch, Rebuild},
    clusters::{Clusters, Eviction, Member, NodeWatch, Progress, ReadyNode, Route},
    hosts::{Hosts, Job, JobKind, JobState, Output, Program, Target},
};
use crate::domain::fault::Fault;

pub type Outcome<T = ()> = Result<T, Fault>;

/// The side effects of one backend, which is either real or fake.
#[derive(Clone)]
pub struct Activities {
    pub cloud: Arc<dyn Cloud>,
    pub hosts: Arc<dyn Hosts>,
    pub clusters: Arc<dyn Clusters>,
    /// For `--readiness=hook`.
    pub exit_status_clusters: Arc<dyn Clusters>,
}

/// An error and its causes on one line, since libraries keep the useful part at the bottom.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<_> = iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect();
    parts.dedup_by(|cause, effect| effect.contains(cause.as_str()));
    parts.join(": ")
}
