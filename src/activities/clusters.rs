//! What a workflow can do in a Kubernetes cluster.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;

use super::{Outcome, hosts::Target};
use crate::domain::{
    ids::{ClusterId, MachineId, OperationId},
    join_token::{Discovery, JoinToken},
    node::NodeFacts,
    upkeep::health::{ClusterHealth, NodeHealth},
};

/// The Kubernetes clusters that machines join. The default methods are for implementations that
/// read no cluster.
#[async_trait]
pub trait Clusters: Send + Sync {
    /// Done once a pod can land on this server's Node. Also sets the labels that we list, and lifts
    /// any cordon.
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>>;
    /// Returns the Node's name.
    async fn cordon(&self, member: Member<'_>) -> Outcome<String>;
    /// `kubectl drain` need not know: it waits only for the pods that it found.
    async fn is_cordon_lifted(&self, _member: Member<'_>) -> Outcome<bool> {
        Ok(false)
    }
    /// The UIDs of the Node's pods that a cordon would not keep from coming back.
    async fn tolerating_pods(&self, _member: Member<'_>, _node: &str) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }
    /// Done once the Node holds no pod that a drain should move.
    async fn evict(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<Progress<()>>;
    /// Done if a drained server's Node is gone, or is empty and cordoned. Blocked, with the pods'
    /// names, if the Node has pods.
    async fn confirm_empty(
        &self,
        member: Member<'_>,
        eviction: Eviction<'_>,
    ) -> Outcome<Progress<()>>;
    /// Unlike `confirm_empty`, this changes nothing.
    async fn is_cordoned_and_empty(&self, _member: Member<'_>) -> Outcome<bool> {
        Ok(false)
    }
    /// The names of the volumes that are attached to the Node, or are being detached.
    async fn attached_volumes(&self, _member: Member<'_>, _node: &str) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }
    /// Removes this server's Node if the cluster is reached by that route, and does nothing
    /// otherwise.
    async fn remove_node(&self, member: Member<'_>, route: Route) -> Outcome;
    /// The Node's conditions, for a person to read.
    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>>;
    /// The names of the Node's pods that a drain would have to move.
    async fn pods(&self, _member: Member<'_>) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes one request that needs our credentials, and changes nothing.
    async fn check_access(&self, _member: Member<'_>) -> Outcome {
        Ok(())
    }

    /// The Nodes of these machines, as far as a kubeconfig of ours shows them.
    async fn read_nodes(
        &self,
        _cluster: &ClusterId,
        _targets: &[Target<'_>],
    ) -> Outcome<HashMap<MachineId, NodeFacts>> {
        Ok(HashMap::new())
    }
    /// Reads this one Node afresh. `conditions` are the types that are bad when they are True.
    async fn health(&self, _member: Member<'_>, _conditions: &[String]) -> Outcome<NodeHealth> {
        Ok(NodeHealth::default())
    }

    /// `None` if we have no kubeconfig for the cluster.
    async fn watch_nodes(&self, _cluster: &ClusterId) -> Outcome<Option<Box<dyn NodeWatch>>> {
        Ok(None)
    }

    /// `None` if we have no kubeconfig, and so can make no token.
    async fn discovery(&self, _member: Member<'_>) -> Outcome<Option<Discovery>> {
        Ok(None)
    }
    /// Does nothing if the token exists.
    async fn create_token(&self, _member: Member<'_>, _token: &JoinToken) -> Outcome {
        Ok(())
    }
    async fn delete_token(&self, _member: Member<'_>, _id: &str) -> Outcome {
        Ok(())
    }
}

/// One watch on all of a cluster's Nodes.
#[async_trait]
pub trait NodeWatch: Send {
    /// Takes in the Nodes' changes, for that long.
    async fn follow(&mut self, time: Duration);

    /// The health of these machines' Nodes. A watch that has broken is begun again first.
    async fn health(
        &mut self,
        members: &[Member<'_>],
        conditions: &[String],
    ) -> Outcome<ClusterHealth>;
}

/// What we have seen of a Node. `--readiness=hook` reads no Node, and knows a name only from a
/// drain.
#[derive(Clone, Debug, Default)]
pub struct ReadyNode {
    pub name: Option<String>,
    pub facts: Option<NodeFacts>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub target: Target<'a>,
    pub cluster: &'a ClusterId,
}

#[derive(Clone, Copy)]
pub struct Eviction<'a> {
    pub operation: &'a OperationId,
    pub node: &'a str,
    /// The longest grace period that a pod gets. With `None`, each pod gets its own.
    pub grace_seconds: Option<i64>,
    /// The UIDs of the pods that tolerated the cordon when eviction began.
    pub tolerating_pods: &'a [String],
    /// The hook's path, as in a `Job`.
    pub hook: &'a str,
    /// How many runs of `kubectl drain` came before.
    pub round: u32,
    pub limit: Duration,
    /// The node is being replaced as unhealthy, so it may never confirm that a pod has ended.
    pub is_node_broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// With a kubeconfig of ours, which works when the server is dead.
    Api,
    /// With `kubectl` on the server.
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress<T> {
    Done(T),
    /// Not yet, and why.
    Pending(String),
    /// Not yet, and a person may have to act.
    Blocked(String),
}
