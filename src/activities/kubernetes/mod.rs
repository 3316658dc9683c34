//! Readiness and drains, judged by what the cluster itself reports.
//!
//! A cluster is reached through its API if we have its kubeconfig, and through
//! `kubectl` on the node otherwise. The judgement is the same either way.

mod access;
mod api;
mod connector;
mod eviction;
mod exit_status_only;
mod health;
mod kubeconfig;
mod kubeconfigs;
mod kubectl;
mod nodes;
mod pods;
mod rights;
mod search;
mod slim_node;
mod tokens;
mod watch;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use k8s_openapi::api::{core::v1::Pod, storage::v1::VolumeAttachment};
use kube::ResourceExt;
use serde_json::json;

use self::{
    access::ClusterAccess,
    api::ClusterApi,
    kubeconfigs::Kubeconfigs,
    kubectl::Kubectl,
    search::{Search, find_node, find_node_unless_gone},
    slim_node::SlimNode,
};
pub use self::{
    exit_status_only::ExitStatusOnly,
    kubeconfigs::{check_kubeconfigs, kubeconfig_expiries},
};
use super::{
    Clusters, Eviction, Hosts, Member, NodeWatch, Outcome, Progress, ReadyNode, Route, Target,
};
use crate::domain::{
    code::Code,
    fault::Fault,
    ids::{ClusterId, MachineId},
    join_token::{Discovery, JoinToken},
    node::{self, NodeFacts},
    upkeep::health::NodeHealth,
};

pub struct Kubernetes {
    kubeconfigs: Kubeconfigs,
    hosts: Arc<dyn Hosts>,
}

impl Kubernetes {
    pub fn new(kubeconfig_dir: Option<PathBuf>, hosts: Arc<dyn Hosts>) -> Self {
        Self {
            kubeconfigs: Kubeconfigs::new(kubeconfig_dir),
            hosts,
        }
    }

    async fn access<'a>(&'a self, member: Member<'a>) -> Outcome<Box<dyn ClusterAccess + 'a>> {
        Ok(match self.kubeconfigs.api(member.cluster).await? {
            Some(api) => Box::new(api),
            None => Box::new(Kubectl {
                hosts: &*self.hosts,
                target: member.target,
            }),
        })
    }

    /// The API of a cluster that had a kubeconfig when its token was minted.
    async fn api_for_tokens(&self, cluster: &ClusterId) -> Outcome<ClusterApi> {
        let no_kubeconfig = || {
            Fault::transient(
                Code::ClusterUnavailable,
                "this worker has no kubeconfig for the cluster",
            )
        };
        self.kubeconfigs
            .api(cluster)
            .await?
            .ok_or_else(no_kubeconfig)
    }
}

async fn set_cordon(access: &dyn ClusterAccess, node: &str, is_cordoned: bool) -> Outcome {
    access
        .patch_node(node, &json!({ "spec": { "unschedulable": is_cordoned } }))
        .await
}

async fn set_listed_labels(
    access: &dyn ClusterAccess,
    name: &str,
    facts: &mut NodeFacts,
    target: Target<'_>,
) -> Outcome {
    let labels = facts.labels_to_set(&node::labels(target.spec, name));
    if labels.is_empty() {
        return Ok(());
    }
    let patch = json!({ "metadata": { "labels": labels } });
    if let Err(fault) = access.patch_node(name, &patch).await {
        let forbidden: Vec<_> = labels
            .keys()
            .filter(|key| !node::kubelet_may_set(key))
            .map(String::as_str)
            .collect();
        return Err(explain_forbidden_labels(fault, &forbidden));
    }
    facts.labels.extend(labels);
    Ok(())
}

/// `kubectl` on a node may have only the kubelet's credentials, which cannot set some labels.
fn explain_forbidden_labels(fault: Fault, forbidden: &[&str]) -> Fault {
    if fault.code != Code::KubectlFailed || forbidden.is_empty() {
        return fault;
    }
    let cause = format!(
        "a kubelet may not give itself the label {}, \
         so give the provider a kubeconfig for this cluster: {}",
        forbidden.join(", "),
        fault.cause()
    );
    Fault::transient(fault.code, cause)
}

#[async_trait]
impl Clusters for Kubernetes {
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>> {
        let access = self.access(member).await?;
        let node = match find_node(&*access, member).await? {
            Search::Found(node) => node,
            Search::Missing(why) => return Ok(Progress::Pending(why)),
        };
        let name = node.name_any();
        let mut facts = nodes::facts(&node);
        // The labels come first, since the pods that lift a taint or bring a device may select on
        // them.
        set_listed_labels(&*access, &name, &mut facts, member.target).await?;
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
        // The provider id comes last. It can be set only once, and a cloud controller has the first
        // right to set it.
        if !nodes::has_provider_id(&node) {
            let provider_id = format!("openstack:///{}", member.target.host.server);
            access
                .patch_node(&name, &json!({ "spec": { "providerID": provider_id } }))
                .await?;
        }
        if nodes::is_cordoned(&node) {
            set_cordon(&*access, &name, false).await?;
        }
        Ok(Progress::Done(ReadyNode {
            name: Some(name),
            facts: Some(facts),
        }))
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        let access = self.access(member).await?;
        let Some(node) = find_node_unless_gone(&*access, member).await? else {
            return Ok(node::name(member.target.machine, Some(member.target.host)));
        };
        let name = node.name_any();
        set_cordon(&*access, &name, true).await?;
        Ok(name)
    }

    async fn is_cordon_lifted(&self, member: Member<'_>) -> Outcome<bool> {
        let access = self.access(member).await?;
        let node = find_node_unless_gone(&*access, member).await?;
        Ok(node.is_some_and(|node| !nodes::is_cordoned(&node)))
    }

    async fn confirm_empty(
        &self,
        member: Member<'_>,
        eviction: Eviction<'_>,
    ) -> Outcome<Progress<()>> {
        let access = self.access(member).await?;
        let Some(node) = find_node_unless_gone(&*access, member).await? else {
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
        let found = eviction::find_pods(&*access, eviction).await?;
        // A Node that someone is using is left as it is.
        if found != Progress::Done(()) || nodes::is_cordoned(&node) {
            return Ok(found);
        }
        set_cordon(&*access, &name, true).await?;
        eviction::find_pods(&*access, eviction).await
    }

    async fn is_cordoned_and_empty(&self, member: Member<'_>) -> Outcome<bool> {
        let access = self.access(member).await?;
        let node = find_node_unless_gone(&*access, member).await?;
        let Some(node) = node.filter(|node| nodes::is_cordoned(node)) else {
            return Ok(false);
        };
        Ok(!access
            .pods(&node.name_any())
            .await?
            .iter()
            .any(pods::must_leave))
    }

    async fn tolerating_pods(&self, member: Member<'_>, node: &str) -> Outcome<Vec<String>> {
        let pods = self.access(member).await?.pods(node).await?;
        Ok(pods
            .iter()
            .filter(|pod| pods::must_leave(pod) && pods::tolerates_cordon(pod))
            .filter_map(Pod::uid)
            .collect())
    }

    async fn evict(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<Progress<()>> {
        let access = self.access(member).await?;
        eviction::evict_all(&*access, eviction).await
    }

    /// A Node stops listing a volume when detaching begins, so the VolumeAttachments decide.
    /// We read the Node first, since VolumeAttachments cannot be listed by Node and so cost more.
    async fn attached_volumes(&self, member: Member<'_>, node: &str) -> Outcome<Vec<String>> {
        let access = self.access(member).await?;
        let attached = access
            .node(node)
            .await?
            .as_ref()
            .map(nodes::attached_volumes)
            .unwrap_or_default();
        if !attached.is_empty() {
            return Ok(attached);
        }
        let attachments = match access.volume_attachments(node).await {
            // Our role may not allow this list. Then we rely on the Node's own list.
            Err(fault) if fault.cause().contains("cannot list resource") => Vec::new(),
            other => other?,
        };
        let volume_name = |attachment: &VolumeAttachment| {
            attachment
                .spec
                .source
                .persistent_volume_name
                .clone()
                .unwrap_or_else(|| attachment.name_any())
        };
        Ok(attachments.iter().map(volume_name).collect())
    }

    async fn remove_node(&self, member: Member<'_>, route: Route) -> Outcome {
        let access = self.access(member).await?;
        if access.route() == route
            && let Search::Found(node) = find_node(&*access, member).await?
        {
            access.delete_node(&node).await?;
        }
        Ok(())
    }

    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>> {
        let access = self.access(member).await?;
        let description = match find_node(&*access, member).await? {
            Search::Found(node) => nodes::conditions(&node),
            Search::Missing(why) => why,
        };
        Ok(Some(description))
    }

    async fn pods(&self, member: Member<'_>) -> Outcome<Vec<String>> {
        let access = self.access(member).await?;
        let Some(node) = find_node_unless_gone(&*access, member).await? else {
            return Ok(Vec::new());
        };
        let all = access.pods(&node.name_any()).await?;
        Ok(all
            .iter()
            .filter(|pod| pods::must_leave(pod))
            .map(pods::full_name)
            .collect())
    }

    async fn check_access(&self, member: Member<'_>) -> Outcome {
        let name = node::name(member.target.machine, Some(member.target.host));
        self.access(member).await?.node(&name).await.map(drop)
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
        let facts_of_machine = |SlimNode(node)| {
            let target = by_name
                .get(&node.name_any())
                .filter(|target| nodes::belongs_to(&node, target.host))?;
            Some((target.machine.clone(), nodes::facts(&node)))
        };
        let facts = api.list_all("list nodes", facts_of_machine).await?;
        Ok(facts.into_iter().collect())
    }

    async fn health(&self, member: Member<'_>, conditions: &[String]) -> Outcome<NodeHealth> {
        let access = self.access(member).await?;
        health::read(&*access, &*self.hosts, member, conditions).await
    }

    async fn watch_nodes(&self, cluster: &ClusterId) -> Outcome<Option<Box<dyn NodeWatch>>> {
        let Some(api) = self.kubeconfigs.api(cluster).await? else {
            return Ok(None);
        };
        Ok(Some(Box::new(watch::Watch::new(api, self.hosts.clone()))))
    }

    async fn discovery(&self, member: Member<'_>) -> Outcome<Option<Discovery>> {
        let Some(api) = self.kubeconfigs.api(member.cluster).await? else {
            return Ok(None);
        };
        api.discovery().await.map(Some)
    }

    async fn create_token(&self, member: Member<'_>, token: &JoinToken) -> Outcome {
        let api = self.api_for_tokens(member.cluster).await?;
        api.create_token(token, member.target.machine).await
    }

    async fn delete_token(&self, member: Member<'_>, id: &str) -> Outcome {
        let api = self.api_for_tokens(member.cluster).await?;
        api.delete_token(id).await
    }
}
