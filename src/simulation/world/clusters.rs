//! The clusters, as `activities/kubernetes/` would report them through a kubeconfig.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;

use super::{
    Client, Service, SimulatedServer, World,
    requests::Delivery,
    server::{Event, Node},
};
use crate::{
    activities::{Clusters, Eviction, Member, NodeWatch, Outcome, Progress, ReadyNode, Route},
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        ids::{ClusterId, ServerId},
        join_token::{Discovery, JoinToken},
        machine::RemovalReason,
        upkeep::health::{ClusterHealth, NodeHealth, Symptom},
    },
    simulation::{
        clock::now,
        report::{Promise, breach},
    },
};

/// A node that has only just died may still be counted as serving.
const JUST_DIED_MS: Millis = 30_000;
/// A roll begins with a count that may be as old as this many looks.
const LOOKS_BEFORE_A_ROLL: usize = 15;

impl Node {
    pub(super) fn set_cordon(&mut self, is_cordoned: bool) {
        self.is_cordoned = is_cordoned;
        self.has_pods |= !is_cordoned;
    }
}

impl World {
    /// The server, if it has a Node in that cluster.
    fn member(&mut self, cluster: &ClusterId, id: &ServerId) -> Option<&mut SimulatedServer> {
        let is_in_cluster = |node: &Node| node.cluster == *cluster;
        let server = self.servers.get_mut(id)?;
        server
            .node
            .as_ref()
            .is_some_and(is_in_cluster)
            .then_some(server)
    }

    fn node(&mut self, cluster: &ClusterId, id: &ServerId) -> Option<&mut Node> {
        self.member(cluster, id)?.node.as_mut()
    }

    fn health(&mut self, cluster: &ClusterId, id: &ServerId) -> NodeHealth {
        let symptom = match self.member(cluster, id) {
            None => Some(Symptom::Vanished),
            Some(server) if !server.is_ready() => {
                server.unwell_at = now();
                Some(Symptom::NotReady("Ready=Unknown".into()))
            }
            Some(server) if !server.runs_pods() => Some(Symptom::CordonedAndEmpty),
            Some(_) => None,
        };
        NodeHealth {
            is_exempt: false,
            symptom,
        }
    }

    /// Only for a cluster that has no roll just now.
    pub fn count_before_a_roll(
        &mut self,
        cluster: &ClusterId,
        is_configured: impl Fn(&str) -> bool,
    ) {
        let servers = self.servers.values();
        let serving =
            servers.filter(|server| server.is_serving(cluster) && is_configured(server.name()));
        let counts = self.served_before_roll.entry(cluster.clone()).or_default();
        counts.push_front(serving.count());
        counts.truncate(LOOKS_BEFORE_A_ROLL);
    }

    /// A roll is about to cordon this node.
    fn check_no_dip(&self, cluster: &ClusterId, leaving: &ServerId) {
        let (Some(&demand), Some(server)) =
            (self.steady_demand.get(cluster), self.servers.get(leaving))
        else {
            return;
        };
        let before = self.served_before_roll[cluster].iter().copied();
        let wanted = before.fold(demand, usize::min);
        let has_just_died = |other: &SimulatedServer| {
            let was_member = other
                .node
                .as_ref()
                .is_some_and(|node| node.cluster == *cluster);
            was_member && other.harmed_at + JUST_DIED_MS > now()
        };
        let lately_deleted = self.deleted.iter().rev().take(1000);
        let others = self.servers.values().chain(lately_deleted);
        let left = others
            .filter(|other| other.shown.id != *leaving)
            .filter(|other| other.is_serving(cluster) || has_just_died(other))
            .count();
        if server.is_serving(cluster) && left < wanted {
            let name = server.name();
            let what = format!("cordoning {name} leaves {cluster} {left} of {wanted} nodes");
            breach(Promise::NoDip, what);
        }
    }
}

/// A Node that the provider has seen is gone for certain if it is missing. Any other may be late.
fn unless_never_seen(member: Member<'_>) -> Outcome {
    match member.target.host.node {
        Some(_) => Ok(()),
        None => Err(Fault::transient(
            Code::NodeNotFound,
            "no Node has registered",
        )),
    }
}

impl Client {
    async fn ask_cluster<T: Send + 'static>(
        &self,
        member: Member<'_>,
        act: impl FnOnce(&mut World, &ClusterId, &ServerId) -> T + Send + 'static,
    ) -> Outcome<T> {
        let about = &member.target.host.server;
        let (cluster, id) = (member.cluster.clone(), about.clone());
        let service = Service::Cluster(cluster.clone());
        let act = move |world: &mut World| Ok(act(world, &cluster, &id));
        self.send(service, Delivery::Prompt, Some(about), act).await
    }
}

#[async_trait]
impl Clusters for Client {
    async fn wait_ready_and_uncordon(&self, member: Member<'_>) -> Outcome<Progress<ReadyNode>> {
        self.ask_cluster(member, |world, cluster, id| {
            let Some(server) = world.member(cluster, id).filter(|server| server.is_ready()) else {
                return Progress::Pending("its Node is not Ready".into());
            };
            server.node.as_mut().unwrap().set_cordon(false);
            Progress::Done(ReadyNode {
                name: Some(server.name().into()),
                facts: None,
            })
        })
        .await
    }

    async fn cordon(&self, member: Member<'_>) -> Outcome<String> {
        let is_for_roll = member.target.host.is_removed_for(RemovalReason::Roll);
        let cordon = move |world: &mut World, cluster: &ClusterId, id: &ServerId| {
            // A roll does not count the nodes again when it restores a cordon that someone lifted.
            let is_first_for_roll = is_for_roll
                && world
                    .node(cluster, id)
                    .is_some_and(|node| !std::mem::replace(&mut node.was_cordoned_for_roll, true));
            if is_first_for_roll {
                world.check_no_dip(cluster, id);
            }
            world.node(cluster, id).map(|node| node.set_cordon(true))
        };
        if self.ask_cluster(member, cordon).await?.is_none() {
            unless_never_seen(member)?;
        }
        Ok(member.target.machine.to_string())
    }

    async fn is_cordon_lifted(&self, member: Member<'_>) -> Outcome<bool> {
        self.ask_cluster(member, |world, cluster, id| {
            world
                .node(cluster, id)
                .is_some_and(|node| !node.is_cordoned)
        })
        .await
    }

    async fn evict(&self, member: Member<'_>, _: Eviction<'_>) -> Outcome<Progress<()>> {
        self.ask_cluster(member, |world, cluster, id| {
            let Some(node) = world.node(cluster, id).filter(|node| node.has_pods) else {
                return Progress::Done(());
            };
            if node.blocked_until > now() {
                return Progress::Blocked("a disruption budget allows 0".into());
            }
            world.plan(id, Event::PodsEnd, 0..1200);
            Progress::Pending("1 pod remains".into())
        })
        .await
    }

    async fn confirm_empty(&self, member: Member<'_>, _: Eviction<'_>) -> Outcome<Progress<()>> {
        let has_pods = |world: &mut World, cluster: &ClusterId, id: &ServerId| {
            world.node(cluster, id).map(|node| node.has_pods)
        };
        Ok(match self.ask_cluster(member, has_pods).await? {
            Some(true) => Progress::Blocked("its Node has a pod".into()),
            Some(false) => Progress::Done(()),
            None => Progress::Done(unless_never_seen(member)?),
        })
    }

    async fn is_cordoned_and_empty(&self, member: Member<'_>) -> Outcome<bool> {
        self.ask_cluster(member, |world, cluster, id| {
            world.node(cluster, id).is_some_and(|node| !node.has_pods)
        })
        .await
    }

    async fn remove_node(&self, member: Member<'_>, route: Route) -> Outcome {
        if route == Route::Host {
            return Ok(());
        }
        self.ask_cluster(member, |world, cluster, id| {
            if let Some(server) = world.member(cluster, id) {
                if server.is_ready() && server.runs_pods() {
                    let what = format!("the Node of {} was removed with its pods", server.name());
                    breach(Promise::SparesTheLiving, what);
                }
                server.node = None;
            }
        })
        .await
    }

    async fn conditions(&self, member: Member<'_>) -> Outcome<Option<String>> {
        self.ask_cluster(member, |_, _, _| None).await
    }

    async fn health(&self, member: Member<'_>, _: &[String]) -> Outcome<NodeHealth> {
        self.ask_cluster(member, World::health).await
    }

    async fn watch_nodes(&self, cluster: &ClusterId) -> Outcome<Option<Box<dyn NodeWatch>>> {
        Ok(Some(Box::new(Watch {
            client: self.clone(),
            cluster: cluster.clone(),
        })))
    }

    async fn discovery(&self, member: Member<'_>) -> Outcome<Option<Discovery>> {
        self.ask_cluster(member, |_, _, _| Some(Discovery::default()))
            .await
    }

    async fn create_token(&self, member: Member<'_>, _: &JoinToken) -> Outcome {
        self.ask_cluster(member, |_, _, _| ()).await
    }

    async fn delete_token(&self, member: Member<'_>, _: &str) -> Outcome {
        self.ask_cluster(member, |_, _, _| ()).await
    }
}

struct Watch {
    client: Client,
    cluster: ClusterId,
}

#[async_trait]
impl NodeWatch for Watch {
    async fn follow(&mut self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    async fn health(&mut self, members: &[Member<'_>], _: &[String]) -> Outcome<ClusterHealth> {
        let targets = members.iter().map(|member| member.target);
        let servers: Vec<_> = targets
            .map(|target| (target.machine.clone(), target.host.server.clone()))
            .collect();
        let cluster = self.cluster.clone();
        let look = move |world: &mut World| {
            let mut nodes = HashMap::new();
            for (machine, id) in servers {
                nodes.insert(machine, world.health(&cluster, &id));
            }
            let is_member = |node: &Node| node.cluster == cluster;
            let all = || {
                let servers = world.servers.values();
                servers.filter(|server| server.node.as_ref().is_some_and(is_member))
            };
            Ok(ClusterHealth {
                nodes,
                all_nodes: all().count(),
                all_not_ready: all().filter(|server| !server.is_ready()).count(),
            })
        };
        let service = Service::Cluster(self.cluster.clone());
        self.client
            .send(service, Delivery::Prompt, None, look)
            .await
    }
}
