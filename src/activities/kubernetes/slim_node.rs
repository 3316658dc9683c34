//! A Node that is parsed without its images, labels and managed fields, which are most of its size.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::{
    ClusterResourceScope,
    api::core::v1::{Node, NodeCondition, NodeSpec, NodeStatus, NodeSystemInfo},
};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use crate::domain::upkeep::health::EXEMPT_ANNOTATION;

/// It has what shows the Node's health, and whose Node it is.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Fields")]
pub struct SlimNode(pub Node);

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
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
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
                annotations: exemption.map(|entry| [entry].into()),
                ..ObjectMeta::default()
            },
            spec,
            status: status.map(|status| NodeStatus {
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
