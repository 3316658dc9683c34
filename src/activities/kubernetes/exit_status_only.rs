//! `--readiness=hook`: believes exit statuses, and acts on nothing that `kubectl` prints.

use std::sync::Arc;

use async_trait::async_trait;

use super::kubectl::Kubectl;
use crate::{
    activities::{Clusters, Eviction, Hosts, Member, Outcome, Progress, ReadyNode, Route, probes},
    domain::{
        code::Code,
        fault::{Class, Fault},
        node, text,
    },
};

pub struct ExitStatusOnly(pub Arc<dyn Hosts>);

impl ExitStatusOnly {
    fn kubectl<'a>(&'a self, member: Member<'a>) -> Kubectl<'a> {
        Kubectl {
            hosts: &*self.0,
            target: member.target,
        }
    }

    /// Runs `kubectl <verb> <node>` under each name that the Node may have, and gives the one that worked.
    async fn on_node(&self, member: Member<'_>, verb: &str) -> Outcome<String> {
        let kubectl = self.kubectl(member);
        let target = member.target;
        let expected = node::name(target.machine, Some(target.host));
        let fault = match kubectl.run(&[verb, &expected]).await {
            Err(fault) if fault.code == Code::KubectlFailed => fault,
            other => return other.map(|_| expected),
        };
        for name in probes::names(&*self.0, target).await? {
            if name != expected && kubectl.run(&[verb, &name]).await.is_ok() {
                return Ok(name);
            }
        }
        Err(fault)
    }
}

fn believed(fault: Fault) -> Fault {
    if fault.code == Code::KubectlFailed {
        fault.classed(Class::Rejected)
    } else {
        fault
    }
}

#[async_trait]
impl Clusters for ExitStatusOnly {
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>> {
        let host = member.target.host;
        // Here a Node's name is known only from a drain, which left it cordoned.
        let was_drained = host.node.is_some() || host.last_drained.is_some();
        if !was_drained && !host.was_found {
            return Ok(Progress::Done(ReadyNode::default()));
        }
        match self.on_node(member, "uncordon").await {
            Ok(name) => Ok(Progress::Done(ReadyNode {
                name: Some(name),
                facts: None,
            })),
            // For all we know this is its first life, in which it needs no kubectl.
            Err(fault) if fault.code == Code::KubectlFailed && !was_drained => {
                Ok(Progress::Done(ReadyNode::default()))
            }
            // This is tried until the deadline, since a Node that joins anew may not have registered yet.
            Err(fault) => Err(fault),
        }
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        self.on_node(member, "cordon").await.map_err(believed)
    }

    async fn evict(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<Progress<()>> {
        Ok(
            match self
                .kubectl(member)
                .drain(eviction)
                .await
                .map_err(believed)?
            {
                None => Progress::Done(()),
                Some(output) if output.is_empty() => {
                    Progress::Pending("kubectl drain is running".into())
                }
                Some(output) => Progress::Pending(format!(
                    "kubectl drain is running: {}",
                    text::tail(&output, 1)
                )),
            },
        )
    }

    /// An exit status cannot say whether there are pods, only that there are none any more.
    async fn confirm_empty(
        &self,
        member: Member<'_>,
        eviction: Eviction<'_>,
    ) -> Outcome<Progress<()>> {
        let node = self.cordon(member).await?;
        self.evict(
            member,
            Eviction {
                node: &node,
                ..eviction
            },
        )
        .await
    }

    async fn remove_node(&self, _: Member<'_>, _: Route) -> Outcome {
        Ok(())
    }

    async fn conditions(&self, _: Member<'_>) -> Outcome<Option<String>> {
        Ok(None)
    }
}
