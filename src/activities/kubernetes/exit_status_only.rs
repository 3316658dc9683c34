//! `--readiness=hook`: trusts exit statuses, and acts on nothing that `kubectl` prints.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use super::kubectl::{DrainStatus, Kubectl};
use crate::{
    activities::{Clusters, Eviction, Hosts, Member, Outcome, Progress, ReadyNode, Route, probes},
    domain::{
        code::Code,
        fault::{Class, Fault},
        node, text,
    },
};

/// Far longer than `kubectl drain` takes over a Node that is empty.
const FOLLOW_CHECK_FOR: Duration = Duration::from_secs(20);
const POLL_CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct ExitStatusOnly(pub Arc<dyn Hosts>);

impl ExitStatusOnly {
    fn kubectl<'a>(&'a self, member: Member<'a>) -> Kubectl<'a> {
        Kubectl {
            hosts: &*self.0,
            target: member.target,
        }
    }

    async fn drain(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<DrainStatus> {
        let status = self.kubectl(member).drain(eviction).await;
        status.map_err(reject_if_kubectl_failed)
    }

    /// Runs `kubectl <verb> <node>` under each name that the Node may have, and returns the name
    /// that worked.
    async fn run_on_node(&self, member: Member<'_>, verb: &str) -> Outcome<String> {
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

fn progress_of(status: DrainStatus) -> Progress<()> {
    let detail = match status {
        DrainStatus::Succeeded => return Progress::Done(()),
        DrainStatus::Queued => ": it waits for another job on the server".into(),
        DrainStatus::Running(output) if output.is_empty() => String::new(),
        DrainStatus::Running(output) => format!(": {}", text::tail(&output, 1)),
    };
    Progress::Pending(format!("kubectl drain is running{detail}"))
}

fn reject_if_kubectl_failed(fault: Fault) -> Fault {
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
        match self.run_on_node(member, "uncordon").await {
            Ok(name) => Ok(Progress::Done(ReadyNode {
                name: Some(name),
                facts: None,
            })),
            // This may be the server's first join, which needs no kubectl.
            Err(fault) if fault.code == Code::KubectlFailed && !was_drained => {
                Ok(Progress::Done(ReadyNode::default()))
            }
            // The workflow retries until the deadline, since a Node that joins again may not have
            // registered yet.
            Err(fault) => Err(fault),
        }
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        self.run_on_node(member, "cordon")
            .await
            .map_err(reject_if_kubectl_failed)
    }

    async fn evict(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<Progress<()>> {
        self.drain(member, eviction).await.map(progress_of)
    }

    /// An exit status cannot show whether there are pods, so this drains the Node again. Pods may
    /// have landed since an earlier job ended, so only a job that ends during this call counts.
    async fn confirm_empty(
        &self,
        member: Member<'_>,
        eviction: Eviction<'_>,
    ) -> Outcome<Progress<()>> {
        let node = self.cordon(member).await?;
        let new_job = Eviction {
            node: &node,
            round: rand::random(),
            ..eviction
        };
        let began = Instant::now();
        loop {
            let status = match self.drain(member, new_job).await {
                // The cluster took the cordon, so this is no silence. A pod may refuse to go.
                Err(fault) if fault.code == Code::KubectlFailed => {
                    return Ok(Progress::Pending(fault.cause().into()));
                }
                other => other?,
            };
            if !matches!(status, DrainStatus::Running(_)) || began.elapsed() > FOLLOW_CHECK_FOR {
                return Ok(progress_of(status));
            }
            tokio::time::sleep(POLL_CHECK_EVERY).await;
        }
    }

    async fn remove_node(&self, _: Member<'_>, _: Route) -> Outcome {
        Ok(())
    }

    async fn conditions(&self, _: Member<'_>) -> Outcome<Option<String>> {
        Ok(None)
    }
}
