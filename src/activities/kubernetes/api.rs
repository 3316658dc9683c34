//! Reaches a cluster through its API server.

use std::{collections::HashSet, error::Error, fmt::Debug, sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview},
    core::v1::{ConfigMap, Event, Node, Pod, Secret},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        DeleteParams, ListParams, PartialObjectMeta, Patch, PatchParams, PostParams, Preconditions,
    },
};
use moka::future::Cache;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    access::{ClusterAccess, EvictionAnswer},
    eviction,
    slim_node::SlimNode,
    tokens,
};
use crate::{
    activities::{Outcome, Route},
    domain::{
        code::Code,
        fault::Fault,
        ids::MachineId,
        join_token::{Discovery, JoinToken},
    },
};

const TIMEOUT: Duration = Duration::from_secs(15);
/// Every machine that is waiting to join needs the Nodes' names, so the machines share one list.
const NAMES_TTL: Duration = Duration::from_secs(2);
const PAGE_SIZE: u32 = 250;

const UNAUTHORIZED: u16 = 401;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

#[derive(Clone)]
pub struct ClusterApi {
    client: Client,
    /// The proxy's host and port, without its password.
    proxy: Option<String>,
    names_with_domains: Cache<(), Arc<[String]>>,
}

impl ClusterApi {
    pub fn new(client: Client, proxy: Option<String>) -> Self {
        Self {
            client,
            proxy,
            names_with_domains: Cache::builder().time_to_live(NAMES_TTL).build(),
        }
    }

    pub async fn check_reachable(&self) -> Outcome {
        self.send("give its version", self.client.apiserver_version())
            .await
            .map(drop)
    }

    /// Any user may ask this, and the cluster stores nothing.
    pub async fn is_allowed(&self, right: &ResourceAttributes) -> Outcome<bool> {
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(right.clone());
        let reviews = Api::<SelfSubjectAccessReview>::all(self.client.clone());
        let params = PostParams::default();
        let answer = self
            .send("say what we may do", reviews.create(&params, &review))
            .await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    pub fn slim_nodes(&self) -> Api<SlimNode> {
        Api::all(self.client.clone())
    }

    fn tokens(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), tokens::NAMESPACE)
    }

    /// Lists page by page, and keeps only what `keep` makes of each object. The whole objects of a
    /// large cluster would not fit in memory.
    pub async fn list_all<K, T>(
        &self,
        action: &str,
        keep: impl Fn(K) -> Option<T>,
    ) -> Outcome<Vec<T>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let api = Api::<K>::all(self.client.clone());
        let mut page = ListParams::default().limit(PAGE_SIZE);
        let mut kept = Vec::new();
        loop {
            let list = self.send(action, api.list(&page)).await?;
            kept.extend(list.items.into_iter().filter_map(&keep));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    /// The names of the Nodes that have a pod which has yet to start. The API server's cache answers.
    pub async fn nodes_with_pending_pods(&self) -> Outcome<HashSet<String>> {
        let api = Api::<Pod>::all(self.client.clone());
        let placed = ListParams::default()
            .fields("status.phase=Pending,spec.nodeName!=")
            .match_any();
        let pods = self.send("list pending pods", api.list(&placed)).await?;
        Ok(pods
            .into_iter()
            .filter_map(|pod| pod.spec?.node_name)
            .collect())
    }

    pub async fn discovery(&self) -> Outcome<Discovery> {
        let public = Api::<ConfigMap>::namespaced(self.client.clone(), "kube-public");
        let action =
            "show kube-public/cluster-info, which minting needs (see deploy/rbac/join-tokens.yaml)";
        let cluster_info = self.send(action, public.get("cluster-info")).await?;
        let cause = "kube-public/cluster-info has no server and CA; \
                     --join-tokens=mint needs a kubeadm cluster";
        tokens::discovery(&cluster_info)
            .ok_or_else(|| Fault::transient(Code::ClusterUnavailable, cause))
    }

    pub async fn create_token(&self, token: &JoinToken, machine: &MachineId) -> Outcome {
        let secret = tokens::secret(token, machine);
        let created = async {
            ignore_statuses(
                &[CONFLICT],
                self.tokens().create(&PostParams::default(), &secret).await,
            )
        };
        self.send(
            "create a join token (see deploy/rbac/join-tokens.yaml)",
            created,
        )
        .await
    }

    pub async fn delete_token(&self, id: &str) -> Outcome {
        let name = tokens::secret_name(id);
        let deleted = async {
            ignore_statuses(
                &[NOT_FOUND],
                self.tokens().delete(&name, &DeleteParams::default()).await,
            )
        };
        self.send("delete the join token", deleted).await
    }

    /// Sends the request with a timeout. Even a refusal is a transient fault, since an operator can
    /// fix a kubeconfig or a role while we wait.
    pub async fn send<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Outcome<T> {
        let through = self
            .proxy
            .as_ref()
            .map(|proxy| format!(", through the proxy {proxy}"))
            .unwrap_or_default();
        let why = match tokio::time::timeout(TIMEOUT, request).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(kube::Error::Api(status))) => format!("{} {}", status.code, status.message),
            // A credential helper's error quotes what it printed.
            Ok(Err(kube::Error::Auth(_))) => "the kubeconfig's credentials cannot be had".into(),
            Ok(Err(error)) => {
                let causes =
                    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
                format!("{}{through}", causes.last().unwrap_or(&error))
            }
            Err(_) => format!("no answer{through}"),
        };
        Err(Fault::transient(
            Code::ClusterUnavailable,
            format!("the cluster would not {action}: {why}"),
        ))
    }
}

fn ignore_statuses<T>(statuses: &[u16], reply: kube::Result<T>) -> kube::Result<()> {
    match reply {
        Err(kube::Error::Api(status)) if statuses.contains(&status.code) => Ok(()),
        other => other.map(drop),
    }
}

#[async_trait]
impl ClusterAccess for ClusterApi {
    fn route(&self) -> Route {
        Route::Api
    }

    async fn node(&self, name: &str) -> Outcome<Option<Node>> {
        self.send("show the Node", self.nodes().get_opt(name)).await
    }

    async fn other_names(&self, expected: &str) -> Outcome<Vec<String>> {
        let with_domain =
            |node: PartialObjectMeta<Node>| Some(node.name_any()).filter(|name| name.contains('.'));
        let list = async {
            self.list_all("list nodes", with_domain)
                .await
                .map(Arc::from)
        };
        let names = self
            .names_with_domains
            .try_get_with((), list)
            .await
            .map_err(Arc::unwrap_or_clone)?;
        let same_host = names
            .iter()
            .filter(|name| name.split('.').next() == Some(expected));
        Ok(same_host.cloned().chain([expected.to_owned()]).collect())
    }

    async fn patch_node(&self, node: &str, patch: &Value) -> Outcome {
        let patch = Patch::Merge(patch);
        self.send(
            "change the Node",
            self.nodes().patch(node, &PatchParams::default(), &patch),
        )
        .await
        .map(drop)
    }

    async fn pods(&self, node: &str) -> Outcome<Vec<Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let api = Api::<Pod>::all(self.client.clone());
        let list = self
            .send("list the Node's pods", api.list(&on_node))
            .await?;
        Ok(list.items)
    }

    async fn has_sandbox_failed(&self, pod: &Pod) -> Outcome<bool> {
        let api =
            Api::<Event>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let uid = pod.uid().unwrap_or_default();
        let of_pod = ListParams::default().fields(&format!(
            "involvedObject.uid={uid},reason=FailedCreatePodSandBox"
        ));
        let found = async {
            match api.list(&of_pod).await {
                Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(false),
                other => other.map(|events| !events.items.is_empty()),
            }
        };
        self.send("list events", found).await
    }

    async fn budgets(&self, namespace: &str) -> Outcome<Vec<PodDisruptionBudget>> {
        let api = Api::<PodDisruptionBudget>::namespaced(self.client.clone(), namespace);
        let params = ListParams::default();
        let list = self
            .send("list disruption budgets", api.list(&params))
            .await?;
        Ok(list.items)
    }

    async fn evict(&self, pod: &Pod, grace_seconds: i64) -> Outcome<EvictionAnswer> {
        let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let name = pod.name_any();
        let request = eviction::request(pod, grace_seconds);
        let evicted = async {
            let params = PostParams::default();
            let reply = api
                .create_subresource::<Value, Value>("eviction", &name, &params, &request)
                .await;
            match reply {
                Err(kube::Error::Api(status)) => match status.code {
                    NOT_FOUND | CONFLICT => Ok(EvictionAnswer::Evicted),
                    UNAUTHORIZED => Err(kube::Error::Api(status)),
                    _ => EvictionAnswer::refusal(&status.message).ok_or(kube::Error::Api(status)),
                },
                other => other.map(|_| EvictionAnswer::Evicted),
            }
        };
        self.send(&format!("evict pod {name}"), evicted).await
    }

    async fn volume_attachments(&self, node: &str) -> Outcome<Vec<VolumeAttachment>> {
        let on_node = |attachment: VolumeAttachment| {
            (attachment.spec.node_name == node).then_some(attachment)
        };
        self.list_all("list volume attachments", on_node).await
    }

    async fn delete_node(&self, node: &Node) -> Outcome {
        // The UID spares any later Node of the same name.
        let same_uid = DeleteParams::default().preconditions(Preconditions {
            uid: node.uid(),
            resource_version: None,
        });
        let deleted = async {
            ignore_statuses(
                &[NOT_FOUND, CONFLICT],
                self.nodes().delete(&node.name_any(), &same_uid).await,
            )
        };
        self.send("delete the Node", deleted).await
    }
}
