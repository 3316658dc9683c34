//! A watch on a cluster's Nodes. A resource version is a time.

use std::{collections::HashMap, time::Duration};

use axum::body::Body;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::simulator::{Cloud, Server, Shared};

const SEND_EVERY: Duration = Duration::from_millis(50);

pub fn version_now() -> String {
    Timestamp::now().as_microsecond().to_string()
}

struct Watch {
    cluster: String,
    /// What the client may have, by name.
    sent: HashMap<String, Value>,
}

/// It begins by saying of every server's Node that it is there or gone. So a client misses nothing
/// that happened since its list. It ends in an outage.
pub fn stream(cloud: Shared, cluster: &str) -> Body {
    let mut sent = HashMap::new();
    for Server { name, .. } in &cloud.lock().unwrap().servers {
        sent.insert(name.clone(), json!({ "metadata": { "name": name } }));
    }
    let watch = Watch {
        cluster: cluster.into(),
        sent,
    };
    Body::from_stream(futures::stream::unfold(
        (cloud, watch),
        async |(cloud, mut watch)| {
            tokio::time::sleep(SEND_EVERY).await;
            let lines = watch.changes(&cloud.lock().unwrap())?;
            Some((Ok::<_, std::io::Error>(lines), (cloud, watch)))
        },
    ))
}

impl Watch {
    fn changes(&mut self, cloud: &Cloud) -> Option<String> {
        if cloud.clusters_away.contains(&self.cluster) {
            return None;
        }
        let mut nodes = HashMap::new();
        for server in cloud.members(&self.cluster) {
            nodes
                .entry(&server.name)
                .or_insert(&server.guest.node.as_ref()?.1);
        }
        let mut lines = Vec::new();
        let mut send = |kind: &str, node: &Value| {
            let mut node = node.clone();
            node["metadata"]["resourceVersion"] = version_now().into();
            lines.push(json!({ "type": kind, "object": node }).to_string() + "\n");
        };
        for (_, node) in self.sent.extract_if(|name, _| !nodes.contains_key(name)) {
            send("DELETED", &node);
        }
        for (name, node) in nodes {
            if self.sent.get(name) != Some(node) {
                send("MODIFIED", node);
                self.sent.insert(name.clone(), node.clone());
            }
        }
        Some(lines.concat())
    }
}
