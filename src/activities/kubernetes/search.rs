//! Finds the Node of a server.

use k8s_openapi::api::core::v1::Node;

use super::{access::ClusterAccess, nodes};
use crate::{
    activities::{Member, Outcome, Target},
    domain::{code::Code, fault::Fault, node},
};

pub enum Search {
    Found(Box<Node>),
    /// What was found instead, for a person to read.
    Missing(String),
}

/// Looks for this server's Node, and skips any Node that an earlier server of its name left behind.
pub async fn find_node(access: &dyn ClusterAccess, member: Member<'_>) -> Outcome<Search> {
    let Target { machine, host, .. } = member.target;
    let expected = node::name(machine, Some(host));
    let mut why_missing = match access.node(&expected).await? {
        Some(node) if nodes::belongs_to(&node, host) => return Ok(Search::Found(node.into())),
        Some(_) => name_is_taken(&expected),
        None => format!("no Node named {expected} has registered"),
    };

    let hostname = node::hostname(machine, Some(host));
    let mut other_names = access.other_names(&hostname).await?;
    other_names.retain(|name| *name != expected);
    other_names.dedup();
    while let Some(name) = other_names.pop() {
        match access.node(&name).await? {
            Some(node) if nodes::belongs_to(&node, host) => return Ok(Search::Found(node.into())),
            Some(_) => why_missing = name_is_taken(&name),
            None => {}
        }
    }
    Ok(Search::Missing(why_missing))
}

/// `None` if the Node is gone for certain. A Node that is only not found is a fault.
pub async fn find_node_unless_gone(
    access: &dyn ClusterAccess,
    member: Member<'_>,
) -> Outcome<Option<Box<Node>>> {
    let why_missing = match find_node(access, member).await? {
        Search::Found(node) => return Ok(Some(node)),
        Search::Missing(why) => why,
    };
    // We have seen the Node under this name, so the Node is gone and does not have another name.
    if let Some(name) = &member.target.host.node
        && access.node(name).await?.is_none()
    {
        return Ok(None);
    }
    Err(Fault::transient(Code::NodeNotFound, why_missing))
}

fn name_is_taken(name: &str) -> String {
    format!("Node {name} is another server's, and this one has not registered")
}
