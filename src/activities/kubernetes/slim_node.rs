//! A Node that is parsed without its images and managed fields, which are most of its size.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::{
    ClusterResourceScope,
    api::core::v1::{Node, NodeCondition, NodeSpec, NodeStatus, NodeSystemInfo},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use crate::domain::upkeep::health::EXEMPT_ANNOTATION;

/// It has what shows the Node's health, its labels and size, and whose Node it is.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Fields")]
pub struct SlimNode(pub Node);

impl SlimNode {
    /// For a Node that stays in memory.
    pub fn without_labels_and_size(self) -> Node {
        let mut node = self.0;
        node.metadata.labels = None;
        if let Some(status) = &mut node.status {
            status.allocatable = None;
        }
        node
    }
}

#[derive(Deserialize)]
struct Fields {
    metadata: Metadata,
    spec: Option<NodeSpec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    allocatable: Option<BTreeMap<String, Quantity>>,
    conditions: Option<Vec<NodeCondition>>,
    node_info: Option<NodeSystemInfo>,
}

impl From<Fields> for SlimNode {
    fn from(
        Fields {
            metadata,
            spec,
            status,
        }: Fields,
    ) -> Self {
        let exemption = metadata
            .annotations
            .and_then(|mut all| all.remove_entry(EXEMPT_ANNOTATION));
        Self(Node {
            metadata: ObjectMeta {
                name: metadata.name,
                resource_version: metadata.resource_version,
                labels: metadata.labels,
                annotations: exemption.map(|entry| [entry].into()),
                ..ObjectMeta::default()
            },
            spec,
            status: status.map(|status| NodeStatus {
                allocatable: status.allocatable,
                conditions: status.conditions,
                node_info: status.node_info,
                ..NodeStatus::default()
            }),
        })
    }
}

impl Resource for SlimNode {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(kind: &()) -> Cow<'_, str> {
        Node::kind(kind)
    }

    fn group(kind: &()) -> Cow<'_, str> {
        Node::group(kind)
    }

    fn version(kind: &()) -> Cow<'_, str> {
        Node::version(kind)
    }

    fn plural(kind: &()) -> Cow<'_, str> {
        Node::plural(kind)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}
