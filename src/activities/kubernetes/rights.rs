//! Asks a cluster whether a kubeconfig has the rights that `deploy/rbac/` gives.

use k8s_openapi::api::authorization::v1::ResourceAttributes;

use super::api::ClusterApi;
use crate::activities::Outcome;

/// A verb, and a resource as `kubectl auth can-i` takes it.
type Right = (&'static str, &'static str);

const FOR_NODES: [Right; 8] = [
    ("list", "nodes"),
    ("get", "nodes"),
    ("patch", "nodes"),
    ("delete", "nodes"),
    ("list", "pods"),
    ("create", "pods/eviction"),
    ("list", "poddisruptionbudgets.policy"),
    ("list", "volumeattachments.storage.k8s.io"),
];

/// Without these, Nodes are listed again and again, and a broken pod network is only reported.
const FOR_REPAIRS: [Right; 2] = [("watch", "nodes"), ("list", "events")];

/// A sentence for each file of `deploy/rbac/` whose rights the kubeconfig lacks.
pub async fn missing(api: &ClusterApi, mints_tokens: bool) -> Outcome<Vec<String>> {
    let mut needs = vec![("provider.yaml", FOR_NODES.map(attributes).to_vec())];
    if mints_tokens {
        needs.push(("join-tokens.yaml", for_join_tokens()));
    }
    let mut sentences = Vec::new();
    for (file, rights) in needs {
        sentences.extend(denied(api, file, rights).await?);
    }
    Ok(sentences)
}

/// As `missing`, for the rights that the provider can do without.
pub async fn missing_for_repairs(api: &ClusterApi) -> Outcome<Option<String>> {
    denied(api, "provider.yaml", FOR_REPAIRS.map(attributes).to_vec()).await
}

async fn denied(
    api: &ClusterApi,
    file: &str,
    rights: Vec<ResourceAttributes>,
) -> Outcome<Option<String>> {
    let mut denied = Vec::new();
    for right in rights {
        if !api.is_allowed(&right).await? {
            denied.push(in_words(right));
        }
    }
    Ok((!denied.is_empty())
        .then(|| format!("may not {}; apply deploy/rbac/{file}", denied.join(", "))))
}

fn for_join_tokens() -> Vec<ResourceAttributes> {
    let within = |namespace: &str, right| ResourceAttributes {
        namespace: Some(namespace.into()),
        ..attributes(right)
    };
    vec![
        within("kube-system", ("create", "secrets")),
        within("kube-system", ("delete", "secrets")),
        ResourceAttributes {
            name: Some("cluster-info".into()),
            ..within("kube-public", ("get", "configmaps"))
        },
    ]
}

fn attributes((verb, resource): Right) -> ResourceAttributes {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let mut parts = resource.split('/').map(String::from);
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: parts.next(),
        subresource: parts.next(),
        ..ResourceAttributes::default()
    }
}

fn in_words(right: ResourceAttributes) -> String {
    let subresource = right.subresource.map(|name| format!("/{name}"));
    let namespace = right.namespace.map(|name| format!(" in {name}"));
    let parts = [
        right.verb,
        Some(" ".into()),
        right.resource,
        subresource,
        namespace,
    ];
    parts.into_iter().flatten().collect()
}
