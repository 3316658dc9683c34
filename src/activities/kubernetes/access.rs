//! The requests that both routes to a cluster can make.

use async_trait::async_trait;
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use serde_json::Value;

use crate::activities::{Outcome, Route};

/// One way to reach one cluster.
#[async_trait]
pub trait ClusterAccess: Send + Sync {
    fn route(&self) -> Route;
    async fn node(&self, name: &str) -> Outcome<Option<Node>>;
    /// Other names that the Node may have, if no Node has the expected name.
    async fn other_names(&self, expected: &str) -> Outcome<Vec<String>>;
    /// Applies a JSON merge patch.
    async fn patch_node(&self, node: &str, patch: &Value) -> Outcome;
    async fn pods(&self, node: &str) -> Outcome<Vec<Pod>>;
    /// Whether an event says that the pod could not get its sandbox. False if we may not read events.
    async fn has_sandbox_failed(&self, _pod: &Pod) -> Outcome<bool> {
        Ok(false)
    }

    async fn budgets(&self, namespace: &str) -> Outcome<Vec<PodDisruptionBudget>>;
    async fn evict(&self, pod: &Pod, grace_seconds: i64) -> Outcome<EvictionAnswer>;
    async fn volume_attachments(&self, node: &str) -> Outcome<Vec<VolumeAttachment>>;
    async fn delete_node(&self, node: &Node) -> Outcome;
}

/// The API server's answer to an eviction that we had the right to request.
#[derive(Debug, PartialEq, Eq)]
pub enum EvictionAnswer {
    /// The pod is terminating or gone, or another pod has taken its name.
    Evicted,
    Refused(String),
}

impl EvictionAnswer {
    /// `None` if the message says that we lack the right to evict.
    pub fn refusal(message: &str) -> Option<Self> {
        (!message.contains("cannot create resource")).then(|| Self::Refused(message.into()))
    }
}
