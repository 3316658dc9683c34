//! A backend that buys nothing and reaches no network, and that fails on request.

mod cloud;
mod clusters;
mod hosts;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Activities, Outcome};
use crate::domain::{
    code::Code,
    fault::Fault,
    ids::{ClusterId, Region, ServerId},
    server::Server,
};

pub const CREATE_FAULT_LABEL: &str = "conformance.fault/create";

/// Where the fake's servers are kept, as text.
#[async_trait]
pub trait FakeServerStore: Send + Sync {
    async fn get(&self, id: &str) -> Outcome<Option<String>>;
    async fn all(&self) -> Outcome<Vec<String>>;
    /// Returns false, and changes nothing, if the entry is no longer `old`.
    async fn swap(&self, id: &str, old: Option<&str>, new: Option<&str>) -> Outcome<bool>;
}

pub struct Fake {
    servers: Arc<dyn FakeServerStore>,
    /// About how long each slow activity takes.
    pace: Duration,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Entry {
    region: Region,
    server: Server,
}

impl Fake {
    pub fn new(servers: Arc<dyn FakeServerStore>, pace: Duration) -> Self {
        Self { servers, pace }
    }

    pub fn into_activities(self) -> Activities {
        let fake = Arc::new(self);
        Activities {
            cloud: fake.clone(),
            hosts: fake.clone(),
            clusters: fake.clone(),
            exit_status_clusters: fake,
        }
    }

    /// Adds a server, unless a server with that id exists.
    pub async fn insert_server(&self, region: &Region, server: &Server) -> Outcome {
        let entry = encode(&Entry {
            region: region.clone(),
            server: server.clone(),
        });
        self.servers
            .swap(server.id.as_str(), None, Some(&entry))
            .await
            .map(drop)
    }

    async fn simulate_delay(&self) {
        if !self.pace.is_zero() {
            let jitter = rand::random_range(0.7..1.3);
            tokio::time::sleep(self.pace.mul_f64(jitter)).await;
        }
    }

    /// Replaces the server, or removes it if `change` returns `None`. Returns false if there is no
    /// such server.
    async fn replace(
        &self,
        id: &ServerId,
        change: impl Fn(Server) -> Option<Server>,
    ) -> Outcome<bool> {
        loop {
            let Some(old) = self.servers.get(id.as_str()).await? else {
                return Ok(false);
            };
            let Entry { region, server } = decode(&old)?;
            let new = change(server).map(|server| encode(&Entry { region, server }));
            if self
                .servers
                .swap(id.as_str(), Some(&old), new.as_deref())
                .await?
            {
                return Ok(true);
            }
        }
    }

    async fn update(&self, id: &ServerId, change: impl Fn(Server) -> Server) -> Outcome {
        let exists = self.replace(id, |server| Some(change(server))).await?;
        if !exists {
            return Err(Fault::transient(
                Code::ServerMissing,
                format!("there is no server {id}"),
            ));
        }
        Ok(())
    }
}

fn encode(entry: &Entry) -> String {
    serde_json::to_string(entry).expect("a server is plain data")
}

fn decode(json: &str) -> Outcome<Entry> {
    serde_json::from_str(json)
        .map_err(|_| Fault::transient(Code::Unreadable, "a fake server cannot be read"))
}

/// A cluster whose id is `fault-<fault>` requests that fault.
fn requests_fault(cluster: &ClusterId, fault: &str) -> bool {
    cluster.as_str().strip_prefix("fault-") == Some(fault)
}
