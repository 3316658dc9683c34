//! One watch on a cluster's Nodes. Only a Node that the watch leaves in doubt costs further requests.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{api::ClusterApi, health, nodes, slim_node::SlimNode};
use crate::{
    activities::{Hosts, Member, NodeWatch, Outcome},
    domain::{node, upkeep::health::ClusterHealth},
};

/// The request is renewed this often, which bounds how long a dead connection goes unnoticed.
const RENEW_AFTER_SECONDS: u32 = 60;
/// After a start, a page of every cluster is in memory at once.
const PAGE_SIZE: u32 = 20;
const READS_AT_ONCE: usize = 8;

type Events = BoxStream<'static, watcher::Result<Event<SlimNode>>>;

pub struct Watch {
    api: ClusterApi,
    hosts: Arc<dyn Hosts>,
    /// `None` once the watch has broken. So a role with no right to watch gets a list for each look.
    events: Option<Events>,
    nodes: HashMap<String, Box<Node>>,
}

impl Watch {
    pub fn new(api: ClusterApi, hosts: Arc<dyn Hosts>) -> Self {
        Self {
            api,
            hosts,
            events: None,
            nodes: HashMap::new(),
        }
    }

    async fn list_and_watch(&mut self) -> Outcome {
        let config = watcher::Config::default()
            .timeout(RENEW_AFTER_SECONDS)
            .page_size(PAGE_SIZE);
        let mut events = watcher::watcher(self.api.slim_nodes(), config).boxed();
        self.nodes.clear();
        loop {
            let next = async { events.next().await.transpose().map_err(client_error) };
            match self.api.send("list nodes", next).await? {
                Some(Event::InitDone) | None => break,
                Some(event) => self.apply(event),
            }
        }
        self.events = Some(events);
        Ok(())
    }

    fn apply(&mut self, event: Event<SlimNode>) {
        match event {
            Event::InitApply(node) | Event::Apply(node) => {
                self.nodes
                    .insert(node.name_any(), node.without_labels_and_size().into());
            }
            Event::Delete(node) => {
                self.nodes.remove(&node.name_any());
            }
            Event::Init | Event::InitDone => {}
        }
    }
}

fn client_error(error: watcher::Error) -> kube::Error {
    match error {
        watcher::Error::InitialListFailed(cause) => cause,
        other => kube::Error::Service(other.into()),
    }
}

#[async_trait]
impl NodeWatch for Watch {
    async fn follow(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while let Some(events) = &mut self.events {
            match timeout_at(end, events.next()).await {
                Ok(Some(Ok(event))) => self.apply(event),
                Ok(Some(Err(_)) | None) => self.events = None,
                Err(_) => return,
            }
        }
        sleep_until(end).await;
    }

    async fn health(
        &mut self,
        members: &[Member<'_>],
        conditions: &[String],
    ) -> Outcome<ClusterHealth> {
        if self.events.is_none() {
            self.list_and_watch().await?;
        }
        // This also shows that the API server still answers, which a quiet watch does not.
        let with_pending_pods = self.api.nodes_with_pending_pods().await?;
        let mut cluster = ClusterHealth {
            nodes: HashMap::new(),
            all_nodes: self.nodes.len(),
            all_not_ready: self
                .nodes
                .values()
                .filter(|node| !nodes::is_ready(node))
                .count(),
        };
        let (api, hosts) = (&self.api, &*self.hosts);
        let mut reads = Vec::new();
        for &member in members {
            let (id, host) = (member.target.machine, member.target.host);
            let name = node::name(id, Some(host));
            if let Some(node) = self
                .nodes
                .get(&name)
                .filter(|node| nodes::belongs_to(node, host))
            {
                let health = health::of_node_alone(node, conditions);
                let depends_on_pods = nodes::is_cordoned(node) || with_pending_pods.contains(&name);
                if health.symptom.is_some() || !depends_on_pods {
                    cluster.nodes.insert(id.clone(), health);
                    continue;
                }
            }
            reads.push(async move {
                Some((
                    id.clone(),
                    health::read(api, hosts, member, conditions).await.ok()?,
                ))
            });
        }
        let read: Vec<_> = stream::iter(reads)
            .buffer_unordered(READS_AT_ONCE)
            .collect()
            .await;
        cluster.nodes.extend(read.into_iter().flatten());
        Ok(cluster)
    }
}
