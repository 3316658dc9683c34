//! Reaches a cluster through `kubectl` on the node itself.

use async_trait::async_trait;
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::ResourceExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    access::{ClusterAccess, EvictionAnswer},
    eviction,
};
use crate::{
    activities::{Eviction, Hosts, Job, JobState, Outcome, Program, Route, Target, probes},
    domain::{code::Code, fault::Fault, text},
};

/// kubectl has no verb for one eviction. This script's arguments are the request and its path.
const POST_SCRIPT: &str =
    r#"printf %s "$1" | kubectl create --raw "$2" --filename=- --request-timeout=20s"#;

/// How much of kubectl's output a fault quotes.
const MAX_QUOTED_CHARS: usize = 600;

pub enum DrainStatus {
    Succeeded,
    /// It has not started, since another job runs on the server.
    Queued,
    /// The text is the end of the output so far.
    Running(String),
}

#[derive(Clone, Copy)]
pub struct Kubectl<'a> {
    pub hosts: &'a dyn Hosts,
    pub target: Target<'a>,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

impl Kubectl<'_> {
    /// Returns what kubectl printed, if kubectl succeeded.
    pub async fn run(&self, arguments: &[&str]) -> Outcome<String> {
        let output = self
            .hosts
            .run(self.target, &[&["kubectl"], arguments].concat())
            .await?;
        if output.status != 0 {
            return Err(exited(arguments[0], output.status, &output.stderr));
        }
        Ok(output.stdout)
    }

    /// Starts `kubectl drain` as a job, unless this round's job has started, and returns its state.
    pub async fn drain(&self, eviction: Eviction<'_>) -> Outcome<DrainStatus> {
        let Eviction {
            operation,
            node,
            grace_seconds,
            hook,
            round,
            limit,
            ..
        } = eviction;
        let job = Job {
            operation,
            hook,
            program: Program::Drain {
                node,
                grace_seconds,
                round,
            },
            limit,
        };
        match self.hosts.start(self.target, job).await? {
            JobState::Exited(0, _) => Ok(DrainStatus::Succeeded),
            JobState::Running(output) => Ok(DrainStatus::Running(output)),
            JobState::Queued => Ok(DrainStatus::Queued),
            JobState::Exited(status, output) => Err(exited("drain", status, &output)),
            JobState::Interrupted(output) => Err(failed("drain", "was interrupted", &output)),
            JobState::Absent => Err(failed("drain", "did not start", "")),
        }
    }

    async fn get<T: DeserializeOwned>(&self, arguments: &[&str]) -> Outcome<Option<T>> {
        let json = self
            .run(&[&["get"], arguments, &["--output=json"]].concat())
            .await?;
        let unreadable = |_| {
            Fault::transient(
                Code::NodeCommandFailed,
                "kubectl get printed something other than JSON",
            )
        };
        let json = json.trim();
        if json.is_empty() {
            return Ok(None);
        }
        serde_json::from_str::<T>(json)
            .map(Some)
            .map_err(unreadable)
    }

    /// Empty output must not pass for an empty list.
    async fn list<T: DeserializeOwned>(&self, arguments: &[&str]) -> Outcome<Vec<T>> {
        let list: Option<List<T>> = self.get(arguments).await?;
        match list {
            Some(list) => Ok(list.items),
            None => Err(Fault::transient(
                Code::NodeCommandFailed,
                "kubectl get printed nothing",
            )),
        }
    }
}

fn failed(verb: &str, how: &str, output: &str) -> Fault {
    Fault::transient(
        Code::KubectlFailed,
        format!(
            "kubectl {verb} {how}: {}",
            text::last_lines(output, MAX_QUOTED_CHARS)
        ),
    )
}

fn exited(verb: &str, status: i32, output: &str) -> Fault {
    failed(verb, &format!("exited with status {status}"), output)
}

/// Parses `Error from server (Reason): message`, where the reason may be missing.
fn parse_eviction_error(stderr: &str) -> Option<EvictionAnswer> {
    let (_, error) = stderr.split_once("Error from server")?;
    let (reason, message) = error.split_once(": ")?;
    match reason.trim() {
        "(NotFound)" | "(Conflict)" => Some(EvictionAnswer::Evicted),
        _ => EvictionAnswer::refusal(message.trim()),
    }
}

#[async_trait]
impl ClusterAccess for Kubectl<'_> {
    fn route(&self) -> Route {
        Route::Host
    }

    async fn node(&self, name: &str) -> Outcome<Option<Node>> {
        match self.get(&["node", name, "--ignore-not-found"]).await {
            // A kubelet's own credentials may read no Node but its own.
            Err(fault) if fault.cause().contains("only its own Node") => Ok(None),
            other => other,
        }
    }

    async fn other_names(&self, expected: &str) -> Outcome<Vec<String>> {
        let mut names = probes::names(self.hosts, self.target).await?;
        // The node's credentials may not allow a list, and the host's own names are usually enough.
        let listed = self
            .run(&["get", "nodes", "--output=name"])
            .await
            .unwrap_or_default();
        let listed = listed.lines().filter_map(|line| line.strip_prefix("node/"));
        let is_same_host =
            |name: &&str| name.split('.').next() == Some(expected) && probes::is_node_name(name);
        names.extend(listed.filter(is_same_host).map(Into::into));
        Ok(names)
    }

    async fn patch_node(&self, node: &str, patch: &Value) -> Outcome {
        self.run(&[
            "patch",
            "node",
            node,
            "--type=merge",
            &format!("--patch={patch}"),
        ])
        .await
        .map(drop)
    }

    async fn pods(&self, node: &str) -> Outcome<Vec<Pod>> {
        self.list(&[
            "pods",
            "--all-namespaces",
            &format!("--field-selector=spec.nodeName={node}"),
        ])
        .await
    }

    async fn budgets(&self, namespace: &str) -> Outcome<Vec<PodDisruptionBudget>> {
        self.list(&["poddisruptionbudgets", &format!("--namespace={namespace}")])
            .await
    }

    async fn evict(&self, pod: &Pod, grace_seconds: i64) -> Outcome<EvictionAnswer> {
        let request = eviction::request(pod, grace_seconds).to_string();
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/eviction",
            pod.namespace().unwrap_or_default(),
            pod.name_any()
        );
        let output = self
            .hosts
            .run(
                self.target,
                &["sh", "-c", POST_SCRIPT, "evict", &request, &path],
            )
            .await?;
        if output.status == 0 {
            return Ok(EvictionAnswer::Evicted);
        }
        parse_eviction_error(&output.stderr)
            .ok_or_else(|| exited("create eviction", output.status, &output.stderr))
    }

    async fn volume_attachments(&self, node: &str) -> Outcome<Vec<VolumeAttachment>> {
        let mut attachments: Vec<VolumeAttachment> = self.list(&["volumeattachments"]).await?;
        attachments.retain(|attachment| attachment.spec.node_name == node);
        Ok(attachments)
    }

    async fn delete_node(&self, node: &Node) -> Outcome {
        self.run(&[
            "delete",
            "node",
            &node.name_any(),
            "--ignore-not-found",
            "--wait=false",
        ])
        .await
        .map(drop)
    }
}
