//! What can go wrong on a node, and a record of each time that the provider takes one down.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use crate::simulator::{Cloud, Server};

/// The provider acts on a look that is a little old, and a worker's death adds to that.
const LATELY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kubelet {
    #[default]
    Works,
    /// A reboot brings it back.
    Killed,
    Broken,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PodNetwork {
    #[default]
    Works,
    /// It works, but the pod waits for its image.
    Unused,
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takedown {
    /// Of a Node that was serving.
    Cordon,
    Reboot,
}

/// A cluster just after the provider has taken one of its nodes down.
#[derive(Clone, Debug)]
pub struct Disruption {
    pub kind: Takedown,
    pub cluster: String,
    pub machine: String,
    /// The node served then, and had done so for a while.
    pub was_well: bool,

    pub serving: usize,
    /// The nodes that the test has taken down, so lately that the provider may not know it.
    pub harmed_lately: usize,
}

impl Server {
    fn cluster(&self) -> Option<&str> {
        self.guest
            .node
            .as_ref()
            .map(|(cluster, _)| cluster.as_str())
    }

    fn is_ready(&self) -> bool {
        self.guest.is_up() && self.guest.kubelet == Kubelet::Works
    }

    /// Its Node is Ready, and is not cordoned.
    pub fn is_serving(&self) -> bool {
        let node = self.guest.node.as_ref();
        self.is_ready() && node.is_some_and(|(_, node)| node["spec"]["unschedulable"] != true)
    }

    pub fn annotate(&mut self, do_not_disturb: &str) {
        let node = &mut self.guest.node.as_mut().unwrap().1;
        node["metadata"]["annotations"] = json!({ "bigfleet.io/do-not-disturb": do_not_disturb });
    }

    pub fn harm_kubelet(&mut self, kubelet: Kubelet) {
        self.guest.kubelet = kubelet;
        self.was_harmed = true;
    }

    /// As the kubelet and the node controller do between them.
    pub(in crate::simulator) fn report_readiness(&mut self) {
        let is_ready = self.is_ready();
        let Some((cluster, node)) = &mut self.guest.node else {
            return;
        };
        let status = if is_ready { "True" } else { "Unknown" };
        if node["status"]["conditions"][0]["status"] != status {
            node["status"]["conditions"][0]["status"] = json!(status);
            self.readiness_changed_at = Some(Instant::now());
            let was_serving = !is_ready && node["spec"]["unschedulable"] != true;
            self.went_down_in = was_serving.then(|| cluster.clone());
        }
    }

    fn has_changed_lately(&self) -> bool {
        self.readiness_changed_at
            .is_some_and(|at| at.elapsed() < LATELY)
    }
}

impl Cloud {
    /// The servers whose Nodes the cluster has, the newest first.
    pub fn members(&self, cluster: &str) -> impl Iterator<Item = &Server> {
        self.servers
            .iter()
            .rev()
            .filter(move |server| server.cluster() == Some(cluster))
    }

    pub fn mend_kubelets(&mut self) {
        for server in &mut self.servers {
            server.guest.kubelet = Kubelet::Works;
        }
    }

    pub fn serving(&self, cluster: &str) -> usize {
        self.members(cluster)
            .filter(|server| server.is_serving())
            .count()
    }

    /// A reboot is noted before it begins.
    pub(in crate::simulator) fn note_takedown(&mut self, id: &str, kind: Takedown) {
        self.servers.iter_mut().for_each(Server::report_readiness);
        let server = self.servers.iter().rfind(|server| server.id == id).unwrap();
        let cluster = server.cluster().unwrap_or_default();
        let is_harmed = |server: &&Server| {
            server.went_down_in.as_deref() == Some(cluster) && server.has_changed_lately()
        };
        let was_serving = kind == Takedown::Cordon || server.is_serving();
        let has_working_pods = server.guest.pod_network == PodNetwork::Works;
        self.disruptions.push(Disruption {
            kind,
            cluster: cluster.into(),
            machine: server.name.clone(),
            was_well: was_serving && has_working_pods && !server.has_changed_lately(),

            serving: self.serving(cluster),
            harmed_lately: self.servers.iter().filter(is_harmed).count(),
        });
    }
}
