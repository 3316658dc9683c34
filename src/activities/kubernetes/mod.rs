//! Readiness and drains, judged by what the cluster itself says.
//!
//! A cluster is reached through its API if we have its kubeconfig, and through
//! `kubectl` on the node otherwise. The judgement is the same either way.

mod api;
mod connector;
mod eviction;
mod exit_status_only;
mod kubeconfig;
mod kubeconfigs;
mod kubectl;
mod nodes;
mod pods;
mod tokens;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use self::{api::ClusterApi, eviction::EvictionAnswer, kubeconfigs::Kubeconfigs, kubectl::Kubectl};
pub use self::{exit_status_only::ExitStatusOnly, kubeconfigs::check_kubeconfigs};
use super::{Clusters, Eviction, Hosts, Member, Outcome, Progress, ReadyNode, Route, Target};
use crate::domain::{
    code::Code,
    fault::Fault,
    ids::{ClusterId, MachineId},
    join_token::{Discovery, JoinToken},
    node::{self, NodeFacts},
};

/// One way to reach one cluster.
#[async_trait]
trait ClusterAccess: Send + Sync {
    fn route(&self) -> Route;
    async fn node(&self, name: &str) -> Outcome<Option<Node>>;
    /// Names that the Node may have, if it lacks the one expected.
    async fn other_names(&self, expected: &str) -> Outcome<Vec<String>>;
    /// Applies a JSON merge patch.
    async fn patch_node(&self, node: &str, patch: &Value) -> Outcome;
    async fn pods(&self, node: &str) -> Outcome<Vec<Pod>>;
    async fn budgets(&self, namespace: &str) -> Outcome<Vec<PodDisruptionBudget>>;
    async fn evict(&self, pod: &Pod, grace_seconds: i64) -> Outcome<EvictionAnswer>;
    async fn volume_attachments(&self, node: &str) -> Outcome<Vec<VolumeAttachment>>;
    async fn delete_node(&self, node: &Node) -> Outcome;
}

pub struct Kubernetes {
    kubeconfigs: Kubeconfigs,
    hosts: Arc<dyn Hosts>,
}

enum Search {
    Found(Box<Node>),
    /// What was found instead, for a person to read.
    Missing(String),
}

impl Kubernetes {
    pub fn new(kubeconfig_dir: Option<PathBuf>, hosts: Arc<dyn Hosts>) -> Self {
        Self {
            kubeconfigs: Kubeconfigs::new(kubeconfig_dir),
            hosts,
        }
    }

    async fn way<'a>(&'a self, member: Member<'a>) -> Outcome<Box<dyn ClusterAccess + 'a>> {
        Ok(match self.kubeconfigs.api(member.cluster).await? {
            Some(api) => Box::new(api),
            None => Box::new(Kubectl {
                hosts: &*self.hosts,
                target: member.target,
            }),
        })
    }

    /// For a cluster that had a kubeconfig when its token was minted.
    async fn api_for_tokens(&self, cluster: &ClusterId) -> Outcome<ClusterApi> {
        let is_missing = || {
            Fault::transient(
                Code::ClusterUnavailable,
                "this worker has no kubeconfig for the cluster",
            )
        };
        self.kubeconfigs.api(cluster).await?.ok_or_else(is_missing)
    }
}

/// Looks for this server's Node, passing over any that an earlier server of its name left behind.
async fn search(way: &dyn ClusterAccess, member: Member<'_>) -> Outcome<Search> {
    let Target { machine, host, .. } = member.target;
    let expected = node::name(machine, Some(host));
    let mut missing = format!("no Node named {expected} has registered");
    let mut names = vec![expected.clone()];
    let mut has_widened = false;
    while let Some(name) = names.pop() {
        match way.node(&name).await? {
            Some(node) if nodes::is_of(&node, host) => return Ok(Search::Found(node.into())),
            Some(_) => {
                missing =
                    format!("Node {name} is another server's, and this one has not registered")
            }
            None => {}
        }
        if !std::mem::replace(&mut has_widened, true) {
            names = way
                .other_names(&node::hostname(machine, Some(host)))
                .await?;
            names.retain(|name| *name != expected);
            names.dedup();
        }
    }
    Ok(Search::Missing(missing))
}

async fn node_unless_gone(
    way: &dyn ClusterAccess,
    member: Member<'_>,
) -> Outcome<Option<Box<Node>>> {
    match (search(way, member).await?, &member.target.host.node) {
        (Search::Found(node), _) => Ok(Some(node)),
        // We have seen it under that name, so it is gone and not merely named otherwise.
        (Search::Missing(_), Some(name)) if way.node(name).await?.is_none() => Ok(None),
        (Search::Missing(why), _) => Err(Fault::transient(Code::NodeNotFound, why)),
    }
}

async fn set_cordon(way: &dyn ClusterAccess, node: &str, is_cordoned: bool) -> Outcome {
    way.patch_node(node, &json!({ "spec": { "unschedulable": is_cordoned } }))
        .await
}

async fn set_listed_labels(
    way: &dyn ClusterAccess,
    name: &str,
    facts: &mut NodeFacts,
    target: Target<'_>,
) -> Outcome {
    let labels = facts.labels_to_set(&node::labels(target.spec, name));
    if labels.is_empty() {
        return Ok(());
    }
    way.patch_node(name, &json!({ "metadata": { "labels": labels } }))
        .await
        .map_err(|fault| {
            let barred: Vec<_> = labels
                .keys()
                .filter(|key| !node::kubelet_may_set(key))
                .map(String::as_str)
                .collect();
            if fault.code != Code::KubectlFailed || barred.is_empty() {
                return fault;
            }
            let cure = "give the provider a kubeconfig for this cluster";
            let cause = format!(
                "a kubelet may not give itself the label {}, so {cure}: {}",
                barred.join(", "),
                fault.cause()
            );
            Fault::transient(fault.code, cause)
        })?;
    facts.labels.extend(labels);
    Ok(())
}

#[async_trait]
impl Clusters for Kubernetes {
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>> {
        let way = self.way(member).await?;
        let node = match search(&*way, member).await? {
            Search::Found(node) => node,
            Search::Missing(why) => return Ok(Progress::Pending(why)),
        };
        let name = node.name_any();
        let mut facts = nodes::facts(&node);
        // First, since the pods that lift a taint or bring a device may select on them.
        set_listed_labels(&*way, &name, &mut facts, member.target).await?;
        if !nodes::is_ready(&node) {
            return Ok(Progress::Pending(format!(
                "Node {name} is not Ready: {}",
                nodes::readiness(&node)
            )));
        }
        let obstacles = facts.obstacles(member.target.spec);
        if !obstacles.is_empty() {
            return Ok(Progress::Pending(format!(
                "Node {name} is Ready, and waits for {}",
                obstacles.join(", and for ")
            )));
        }
        // Last, since it can be set only once and a cloud controller has the first right to.
        if !nodes::has_provider_id(&node) {
            let provider_id = format!("openstack:///{}", member.target.host.server);
            way.patch_node(&name, &json!({ "spec": { "providerID": provider_id } }))
                .await?;
        }
        if nodes::is_cordoned(&node) {
            set_cordon(&*way, &name, false).await?;
        }
        Ok(Progress::Done(ReadyNode {
            name: Some(name),
            facts: Some(facts),
        }))
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        let way = self.way(member).await?;
        let Some(node) = node_unless_gone(&*way, member).await? else {
            return Ok(node::name(member.target.machine, Some(member.target.host)));
        };
        set_cordon(&*way, &node.name_any(), true)
            .await
            .map(|()| node.name_any())
    }

    async fn confirm_empty(
        &self,
        member: Member<'_>,
        eviction: Eviction<'_>,
    ) -> Outcome<Progress<()>> {
        let way = self.way(member).await?;
        let Some(node) = node_unless_gone(&*way, member).await? else {
            return Ok(Progress::Done(()));
        };
        let name = node.name_any();
        // Once the cordon has been lifted, even a pod that tolerates it may be there on purpose.
        let tolerating = if nodes::is_cordoned(&node) {
            Vec::new()
        } else {
            self.tolerating_pods(member, &name).await?
        };
        let eviction = Eviction {
            node: &name,
            tolerating_pods: &tolerating,
            ..eviction
        };
        let found = eviction::find_pods(&*way, eviction).await?;
        // A Node that someone is using is left as it is.
        if found != Progress::Done(()) || nodes::is_cordoned(&node) {
            return Ok(found);
        }
        set_cordon(&*way, &name, true).await?;
        eviction::find_pods(&*way, eviction).await
    }

    async fn tolerating_pods(&self, member: Member<'_>, node: &str) -> Outcome<Vec<String>> {
        let pods = self.way(member).await?.pods(node).await?;
        Ok(pods
            .iter()
            .filter(|pod| pods::must_leave(pod) && pods::tolerates_cordon(pod))
            .filter_map(Pod::uid)
            .collect())
    }

    async fn evict(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<Progress<()>> {
        eviction::evict_all(&*self.way(member).await?, eviction).await
    }

    /// A Node stops listing a volume as its detaching begins, so the VolumeAttachments have the last word.
    /// They cannot be listed by Node, which makes them the dearer read.
    async fn attached_volumes(&self, member: Member<'_>, node: &str) -> Outcome<Vec<String>> {
        let way = self.way(member).await?;
        let attached = way
            .node(node)
            .await?
            .as_ref()
            .map(nodes::attached_volumes)
            .unwrap_or_default();
        if !attached.is_empty() {
            return Ok(attached);
        }
        let attachments = match way.volume_attachments(node).await {
            // The role may not allow it, and then the Node's word must do.
            Err(fault) if fault.cause().contains("cannot list resource") => Vec::new(),
            other => other?,
        };
        let volume = |attachment: &VolumeAttachment| {
            attachment
                .spec
                .source
                .persistent_volume_name
                .clone()
                .unwrap_or_else(|| attachment.name_any())
        };
        Ok(attachments.iter().map(volume).collect())
    }

    async fn remove_node(&self, member: Member<'_>, route: Route) -> Outcome {
        let way = self.way(member).await?;
        if way.route() == route
            && let Search::Found(node) = search(&*way, member).await?
        {
            way.delete_node(&node).await?;
        }
        Ok(())
    }

    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>> {
        Ok(Some(
            match search(&*self.way(member).await?, member).await? {
                Search::Found(node) => nodes::conditions(&node),
                Search::Missing(why) => why,
            },
        ))
    }

    async fn read_nodes(
        &self,
        cluster: &ClusterId,
        targets: &[Target<'_>],
    ) -> Outcome<HashMap<MachineId, NodeFacts>> {
        let Some(api) = self.kubeconfigs.api(cluster).await? else {
            return Ok(HashMap::new());
        };
        let by_name: HashMap<_, _> = targets
            .iter()
            .map(|target| (node::name(target.machine, Some(target.host)), target))
            .collect();
        let of_a_machine = |node: Node| {
            let target = by_name
                .get(&node.name_any())
                .filter(|target| nodes::is_of(&node, target.host))?;
            Some((target.machine.clone(), nodes::facts(&node)))
        };
        Ok(api
            .list_all("list nodes", of_a_machine)
            .await?
            .into_iter()
            .collect())
    }

    async fn discovery(&self, member: Member<'_>) -> Outcome<Option<Discovery>> {
        let Some(api) = self.kubeconfigs.api(member.cluster).await? else {
            return Ok(None);
        };
        api.discovery().await.map(Some)
    }

    async fn create_token(&self, member: Member<'_>, token: &JoinToken) -> Outcome {
        self.api_for_tokens(member.cluster)
            .await?
            .create_token(token, member.target.machine)
            .await
    }

    async fn delete_token(&self, member: Member<'_>, id: &str) -> Outcome {
        self.api_for_tokens(member.cluster)
            .await?
            .delete_token(id)
            .await
    }
}
