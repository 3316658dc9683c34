//! Side effects, one to a method. Each classes its own faults, and none knows about the store.

pub mod fake;
pub mod files;
pub mod host_key;
pub mod kubernetes;
pub mod observed;
pub mod openstack;
pub mod prices;
pub mod probes;
pub mod ssh;
pub mod trust;
pub mod yaml;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

use self::host_key::HostKeyPair;
use crate::domain::{
    Millis,
    call::Blob,
    fault::Fault,
    flavor::Size,
    ids::{ClusterId, MachineId, OperationId, Region, ServerId},
    join_token::{Discovery, JoinCredentials, JoinToken},
    machine::Host,
    machine_spec::MachineSpec,
    node::NodeFacts,
    safety::Permit,
    server::{HostKey, Origin, ResolvedIds, Server, Stamp, Wake},
    supply::Quota,
};

pub type Outcome<T = ()> = Result<T, Fault>;

/// The real world, or the fake one.
#[derive(Clone)]
pub struct Activities {
    pub cloud: Arc<dyn Cloud>,
    pub hosts: Arc<dyn Hosts>,
    pub clusters: Arc<dyn Clusters>,
    /// For `--readiness=hook`.
    pub exit_status_clusters: Arc<dyn Clusters>,
}

#[async_trait]
pub trait Cloud: Send + Sync {
    /// The id of the project that our credentials are for.
    async fn project(&self) -> Outcome<String>;
    /// Those of the project that have compute.
    async fn regions(&self) -> Outcome<Vec<Region>>;
    /// The time on that region's own clock.
    async fn now(&self, region: &Region) -> Outcome<Millis>;
    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds>;
    async fn exposure(&self, spec: &MachineSpec) -> Outcome<Exposure>;
    /// Not safe to repeat: each call may make a server, even one that ends in `OutcomeUnknown`.
    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server>;
    /// `None` is a 404, which a cloud in trouble also gives for live servers.
    async fn read(&self, region: &Region, id: &ServerId) -> Outcome<Option<Server>>;
    /// Every page or a fault. Absence from it still proves nothing.
    async fn list(&self, region: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>>;
    async fn wake(&self, region: &Region, id: &ServerId, how: Wake) -> Outcome;
    async fn pin_host_key(
        &self,
        region: &Region,
        id: &ServerId,
        old: &HostKey,
        new: &HostKey,
    ) -> Outcome;
    /// It also says that the server has stopped showing any old host key.
    async fn stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome;
    /// Leaves a mark of the drain in its place.
    async fn clear_stamp(&self, region: &Region, id: &ServerId, stamp: &Stamp) -> Outcome;
    async fn delete(&self, region: &Region, permit: Permit) -> Outcome<Deletion>;
    /// Each call wipes the disk again.
    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome;
    async fn console_log(&self, region: &Region, id: &ServerId) -> Outcome<String>;
    async fn quota(&self, region: &Region) -> Outcome<Quota>;
    /// By flavor name, in lower case.
    async fn sizes(&self, region: &Region) -> Outcome<BTreeMap<String, Size>>;
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub spec: &'a MachineSpec,
    pub resolved_ids: &'a ResolvedIds,
    pub origin: &'a Origin,
    pub host_key: &'a HostKeyPair,
}

#[derive(Clone, Copy)]
pub struct Rebuild<'a> {
    pub spec: &'a MachineSpec,
    pub operation: &'a OperationId,
    pub host_key: &'a HostKeyPair,
}

/// Who could reach a new server of some shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exposure {
    pub is_public: bool,
    /// Why anyone could reach its kubelet, though nobody chose that.
    pub danger: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    /// Exactly this name.
    pub name: Option<&'a str>,
    /// On the cloud's clock. It brings in deleted servers too.
    pub changed_since: Option<Millis>,
    /// Fail if Nova can tell that it has left servers out, which it can only with no other filter.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Begun,
    Finished,
    NotFound,
}

/// A server's operating system. Nothing is sent before its host key has matched the pin.
#[async_trait]
pub trait Hosts: Send + Sync {
    /// Signs in, and nothing more.
    async fn check_ssh(&self, target: Target<'_>) -> Outcome;
    /// Has the server make a host key, once. It goes on showing the old one.
    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey>;
    /// Has its sshd show that key from now on.
    async fn use_host_key(&self, target: Target<'_>) -> Outcome;
    /// Runs a short command as root.
    async fn run(&self, target: Target<'_>, command: &[&str]) -> Outcome<Output>;
    /// Starts a job unless one of that name has ever started there or another is running, and says how it stands.
    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState>;
    /// Says how a job stands, and never starts it.
    async fn poll(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState>;
}

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub machine: &'a MachineId,
    pub spec: &'a MachineSpec,
    pub host: &'a Host,
}

#[derive(Debug, Default)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A long command, which outlives the connection and the worker that started it.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub operation: &'a OperationId,
    /// The hook's path, beside which every job keeps its record.
    pub hook: &'a str,
    pub program: Program<'a>,
    pub limit: Duration,
}

#[derive(Clone, Copy)]
pub enum Program<'a> {
    Hook {
        cluster: &'a ClusterId,
        blob: &'a Blob,
        join_credentials: Option<&'a JoinCredentials>,
    },
    Reset {
        cluster: &'a ClusterId,
    },
    /// For `--readiness=hook`. Each round is a new job.
    Drain {
        node: &'a str,
        grace_seconds: Option<i64>,
        round: u32,
    },
}

/// The text is the end of the job's output, without what it repeated from the blob or the token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It has not started; for a reset, the image has no such program.
    Absent,
    /// It has not started, since another job is running on the server.
    Queued,
    Running(String),
    Exited(i32, String),
    /// It started and left no exit status, as when the server restarts.
    Interrupted(String),
}

/// The Kubernetes clusters that machines join. The defaults are for those that read no cluster.
#[async_trait]
pub trait Clusters: Send + Sync {
    /// Done once a pod can land on this server's Node. It sets the labels that we list, and lifts any cordon.
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>>;
    /// Gives the Node's name.
    async fn cordon(&self, member: Member<'_>) -> Outcome<String>;
    /// The UIDs of those of the Node's pods that a cordon would not keep from coming back.
    async fn tolerating_pods(&self, _member: Member<'_>, _node: &str) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }
    /// Done once the Node holds no pod that a drain should move.
    async fn evict(&self, member: Member<'_>, eviction: Eviction<'_>) -> Outcome<Progress<()>>;
    /// Done if a drained server's Node is gone, or is empty and cordoned. Blocked, with their names, if it has pods.
    async fn confirm_empty(
        &self,
        member: Member<'_>,
        eviction: Eviction<'_>,
    ) -> Outcome<Progress<()>>;
    /// The names of the volumes that are attached to the Node, or are being detached.
    async fn attached_volumes(&self, _member: Member<'_>, _node: &str) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }
    /// Removes this server's Node if the cluster is reached by that route, and does nothing otherwise.
    async fn remove_node(&self, member: Member<'_>, route: Route) -> Outcome;
    /// The Node's conditions, for a person to read.
    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>>;
    /// The Nodes of these machines, as far as a kubeconfig of ours shows them.
    async fn read_nodes(
        &self,
        _cluster: &ClusterId,
        _targets: &[Target<'_>],
    ) -> Outcome<HashMap<MachineId, NodeFacts>> {
        Ok(HashMap::new())
    }
    /// `None` if we have no kubeconfig, and so can make no token.
    async fn discovery(&self, _member: Member<'_>) -> Outcome<Option<Discovery>> {
        Ok(None)
    }
    /// Does nothing if the token exists.
    async fn create_token(&self, _member: Member<'_>, _token: &JoinToken) -> Outcome {
        Ok(())
    }
    async fn delete_token(&self, _member: Member<'_>, _id: &str) -> Outcome {
        Ok(())
    }
}

/// As much of a Node as was seen: `--readiness=hook` reads none, and knows a name only from a drain.
#[derive(Clone, Debug, Default)]
pub struct ReadyNode {
    pub name: Option<String>,
    pub facts: Option<NodeFacts>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub target: Target<'a>,
    pub cluster: &'a ClusterId,
}

#[derive(Clone, Copy)]
pub struct Eviction<'a> {
    pub operation: &'a OperationId,
    pub node: &'a str,
    /// The most that a pod gets; `None` gives each its own.
    pub grace_seconds: Option<i64>,
    /// As they were when eviction began.
    pub tolerating_pods: &'a [String],
    /// As in a `Job`.
    pub hook: &'a str,
    /// How many runs of `kubectl drain` came before.
    pub round: u32,
    pub limit: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// With a kubeconfig of ours, which works when the server is dead.
    Api,
    /// With `kubectl` on the server.
    Host,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress<T> {
    Done(T),
    /// Not yet, and why.
    Pending(String),
    /// Not yet, and it may take a person to change that.
    Blocked(String),
}

impl Job<'_> {
    pub fn name(&self) -> String {
        match self.program {
            Program::Hook { .. } => format!("{}-hook", self.operation),
            Program::Reset { .. } => format!("{}-reset", self.operation),
            Program::Drain { round, .. } => format!("{}-drain-{round}", self.operation),
        }
    }
}

/// An error and its causes on one line, since libraries keep the useful part at the bottom.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<_> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect();
    parts.dedup_by(|cause, effect| effect.contains(cause.as_str()));
    parts.join(": ")
}
