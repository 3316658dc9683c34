//! Which processes are alive and which of them leads, and what they share: the store's status, its
//! cloud project and the rate budget.

mod budget;
mod heartbeat;
mod project;
pub mod questions;
pub mod status;

use redis::Cmd;
use serde::{Deserialize, Serialize};

use super::{
    Result, Store,
    fields::{Field, parse_json},
};
use crate::domain::{Millis, access::Credentials, shards::connection::ListingConnection};

/// A process, as it describes itself in the registry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub id: String,
    pub role: String,
    pub version: String,
    /// `ovh` or `fake`. A store serves one of them for good.
    pub backend: String,
    /// How many steps it can run at once; 0 for a front end alone, which never leads.
    pub concurrency: usize,
    pub running: usize,
    pub started: Millis,
    /// The digest of the offerings that it publishes.
    pub offerings: String,
    /// Whether it is a front end that tells shards apart.
    pub names_shards: bool,
    pub connections: Vec<ListingConnection>,
    pub credentials: Credentials,
}

impl Process {
    pub fn is_front_end(&self) -> bool {
        matches!(self.role.as_str(), "all" | "api")
    }

    pub fn is_worker(&self) -> bool {
        self.concurrency > 0
    }
}

pub struct Registry {
    pub now: Millis,
    pub leader: Option<String>,
    /// When an order last told the workers to sign in again.
    pub reauthenticate_ordered_at: Option<Millis>,
    pub processes: Vec<Process>,
}

impl Registry {
    pub fn has_workers(&self) -> bool {
        self.processes.iter().any(Process::is_worker)
    }
}

impl Store {
    pub async fn registry(&self) -> Result<Registry> {
        let link = self.redis.link().await?;
        let now = link.now().await?;
        let alive: Vec<String> = link
            .query(&Cmd::zrangebyscore(self.keys.alive(), now, "+inf"))
            .await?;
        let leader = link.query(&Cmd::get(self.keys.leader())).await?;
        let meta = link.fields(self.keys.meta(), &["reauthenticate"]).await?;
        let mut descriptions: Vec<Field> = Vec::new();
        if !alive.is_empty() {
            descriptions = link
                .query(&Cmd::hmget(self.keys.processes(), alive))
                .await?;
        }
        let processes = descriptions
            .iter()
            .filter_map(|json| parse_json(json.as_deref()))
            .collect();
        Ok(Registry {
            now,
            leader,
            reauthenticate_ordered_at: meta.parse("reauthenticate"),
            processes,
        })
    }

    /// The time on Redis's clock.
    pub async fn now(&self) -> Result<Millis> {
        self.redis.link().await?.now().await
    }

    /// Takes a stopping process out of the registry, and frees the leader's lease if it had it.
    pub async fn deregister(&self, process: &str) -> Result<()> {
        self.transact(|tx| async move {
            let leader: Option<String> = tx.read(Cmd::get(tx.keys.leader())).await?;
            tx.write(Cmd::zrem(tx.keys.alive(), process));
            tx.write(Cmd::hdel(tx.keys.processes(), process));
            if leader.as_deref() == Some(process) {
                tx.write(Cmd::del(tx.keys.leader()));
            }
            Ok(())
        })
        .await
    }
}
