//! Which processes are alive, which of them leads, and what state the store is in.

mod budget;
mod project;

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    FORMAT, Result, Store,
    machines::record::{from_json, to_json},
    scripts,
};
use crate::domain::{
    Millis,
    ids::{StoreId, nonce},
    millis,
};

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
}

/// What a heartbeat learns.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreStatus {
    pub now: Millis,
    pub store: StoreId,
    pub store_state: StoreState,
    pub leads: bool,
    /// The digest of the current offerings.
    pub offerings: String,
    pub has_unsynced_slots: bool,
    /// Earlier stores whose servers an operator has given to this one.
    pub adopted: Vec<StoreId>,
    pub is_nearly_full: bool,
    pub gap: Option<Gap>,
}

/// Writes may have been lost, and the records have not been compared with the servers since.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// When the store was last known to be whole.
    pub since: Millis,
    /// Redis's replication id, which another restart or failover would change.
    pub history: String,
}

/// The latest heartbeat's result, for all of a process to read.
pub type StatusReceiver = tokio::sync::watch::Receiver<Result<StoreStatus>>;

#[derive(Clone, Debug, PartialEq)]
pub enum StoreState {
    Open,
    /// No front end has published offerings yet.
    AwaitingOfferings,
    /// No worker has looked for our servers in the cloud yet.
    AwaitingRebuild,
    /// It was filled from a backup, and no worker has compared that with the cloud yet.
    Restored,
    /// The servers name other stores, and an operator must decide.
    Disputed(ForeignServers),
    /// This process must not use this store, for the reason given.
    Incompatible(String),
}

pub struct Registry {
    pub now: Millis,
    pub leader: Option<String>,
    pub processes: Vec<Process>,
}

impl Store {
    /// Founds the store if it is empty. It then stays closed until it is surveyed, if it `needs_rebuild`.
    pub async fn heartbeat(
        &self,
        process: &Process,
        lease_time: Duration,
        needs_rebuild: bool,
    ) -> Result<StoreStatus> {
        type Reply = (HashMap<String, String>, bool, u64, usize, Millis, bool);
        let args = (
            &process.id,
            to_json(process),
            millis(lease_time),
            &process.backend,
            nonce(),
            &process.offerings,
            process.concurrency > 0,
            needs_rebuild,
        );
        let (mut meta, leads, unaligned, replicas, now, is_nearly_full): Reply =
            self.run_durably(&scripts::HEARTBEAT, args).await?;
        self.redis.note_replicas(replicas);

        let store_state = store_state(&meta, &process.backend);
        let mut take = |name: &str| meta.remove(name).unwrap_or_default();
        Ok(StoreStatus {
            now,
            store: StoreId::new(take("id")),
            store_state,
            leads,
            offerings: take("offerings"),
            has_unsynced_slots: unaligned > 0 || take("seeded").is_empty(),
            adopted: serde_json::from_str(&take("adopted")).unwrap_or_default(),
            is_nearly_full,
            gap: take("behind_since").parse().ok().map(|since| Gap {
                since,
                history: take("history"),
            }),
        })
    }

    /// How the store stands for a process on this backend; `None` if it is empty. It writes nothing.
    pub async fn peek(&self, backend: &str) -> Result<Option<StoreState>> {
        let meta: HashMap<String, String> = self
            .redis
            .query(&redis::Cmd::hgetall(self.key("meta")))
            .await?;
        Ok((!meta.is_empty()).then(|| store_state(&meta, backend)))
    }

    pub async fn leave(&self, process: &str) -> Result<()> {
        self.run(&scripts::LEAVE, process).await
    }

    pub async fn registry(&self) -> Result<Registry> {
        let (now, leader, described): (_, _, Vec<Vec<u8>>) =
            self.run(&scripts::PROCESSES, None::<u8>).await?;
        let processes = described
            .iter()
            .filter_map(|json| from_json("process", json).ok())
            .collect();
        Ok(Registry {
            now,
            leader,
            processes,
        })
    }
}

fn store_state(meta: &HashMap<String, String>, our_backend: &str) -> StoreState {
    let field = |name: &str| meta.get(name).map(String::as_str);
    let (format, backend) = (
        field("format").unwrap_or("?"),
        field("backend").unwrap_or("?"),
    );
    if format != FORMAT {
        StoreState::Incompatible(format!(
            "the store has format {format}, and this version reads format {FORMAT}; \
             run the newer bigfleet-ovh that wrote it"
        ))
    } else if backend != our_backend {
        StoreState::Incompatible(format!(
            "the store belongs to the {backend} backend, and this process runs the {our_backend} \
             backend; start it with --ovh-backend={backend}, or use another --state or --provider"
        ))
    } else if field("seeded").is_none() {
        StoreState::AwaitingOfferings
    } else if field("surveyed").is_some() {
        StoreState::Open
    } else if field("restored").is_some() {
        StoreState::Restored
    } else {
        let foreign = field("foreign").and_then(|json| from_json("dispute", json.as_bytes()).ok());
        foreign.map_or(StoreState::AwaitingRebuild, StoreState::Disputed)
    }
}

impl StoreStatus {
    /// Why calls cannot be served, and what to do about it.
    pub fn why_unavailable(&self) -> Option<String> {
        self.store_state
            .why_unavailable()
            .or_else(|| self.is_nearly_full.then(|| super::FULL.into()))
    }
}

impl StoreState {
    /// Why calls cannot be served, and what to do about it.
    pub fn why_unavailable(&self) -> Option<String> {
        Some(match self {
            Self::Open => return None,
            Self::AwaitingOfferings => "the store has no offerings yet; start a process with --role=api or all".into(),
            Self::AwaitingRebuild => {
                "the store is empty, and waits for a worker to rebuild it from the cloud's servers".into()
            }
            Self::Restored => {
                "the store was restored, and waits for a worker to compare it with the cloud's servers".into()
            }
            Self::Disputed(foreign) => format!(
                "the store is empty, but {} of the cloud's servers carry our --provider name and \
                 another store's id. If that store was lost, run `bigfleet-ovh adopt`; if it is \
                 another installation's, give this one another --provider",
                foreign.servers
            ),
            Self::Incompatible(why) => why.clone(),
        })
    }
}

/// Servers with our owner's name that other stores launched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignServers {
    pub stores: Vec<StoreId>,
    pub servers: usize,
    /// How many of them carry a cluster stamp.
    pub in_clusters: usize,
}
