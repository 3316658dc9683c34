//! What state the store is in, as each heartbeat finds it.

use redis::{Cmd, InfoDict};

use super::Process;
use crate::{
    domain::{Millis, ids::StoreId, server::ForeignServers},
    store::{
        Error, FORMAT, FULL, FULL_PERCENT, Result, Store, redis::reads::Fields,
        transaction::Transaction,
    },
};

const META_FIELDS: &[&str] = &[
    "format",
    "backend",
    "id",
    "seeded",
    "surveyed",
    "restored",
    "foreign",
    "adopted",
    "offerings",
    "behind_since",
    "history",
    "reauthenticate",
];

#[derive(Clone, Debug, PartialEq)]
pub struct StoreStatus {
    pub now: Millis,
    pub store: StoreId,
    pub state: StoreState,
    /// Whether this process is the leader.
    pub leads: bool,
    /// The digest of the current offerings.
    pub offerings: String,
    pub has_unsynced_slots: bool,
    /// Earlier stores whose servers an operator has given to this one.
    pub adopted: Vec<StoreId>,
    pub is_nearly_full: bool,
    pub gap: Option<Gap>,
    /// When an order last told the workers to sign in again.
    pub reauthenticate_ordered_at: Option<Millis>,
}

/// The latest heartbeat's result, for all of a process to read.
pub type StatusReceiver = tokio::sync::watch::Receiver<Result<StoreStatus>>;

/// Writes may have been lost, and the records have not been compared with the servers since.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// When the store was last known to be whole.
    pub since: Millis,
    /// Redis's replication id, which another restart or failover would change.
    pub history: String,
}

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

impl Store {
    /// The store's state for a process on this backend; `None` if it is empty. It writes nothing.
    pub async fn read_state(&self, backend: &str) -> Result<Option<StoreState>> {
        let link = self.redis.link().await?;
        let is_empty = link.query::<usize>(&Cmd::hlen(self.keys.meta())).await? == 0;
        let meta = link.fields(self.keys.meta(), META_FIELDS).await?;
        Ok((!is_empty).then(|| StoreState::of(&meta, backend)))
    }

    /// It waits until no power cut or failover could undo what it read.
    pub(super) async fn read_status(&self, process: &Process) -> Result<StoreStatus> {
        let link = self.redis.link().await?;
        let read_leader = Cmd::get(self.keys.leader());
        let count_unsynced = Cmd::hlen(self.keys.unsynced_offerings());
        let (meta, leader, unsynced, memory, now) = tokio::try_join!(
            link.fields(self.keys.meta(), META_FIELDS),
            link.query::<Option<String>>(&read_leader),
            link.query::<usize>(&count_unsynced),
            link.info("memory"),
            link.now(),
        )?;
        self.redis.await_writes(&link).await?;

        // Redis was emptied just now, and the next heartbeat founds the store again.
        if !meta.has("format") {
            return Err(Error::Closed);
        }
        let state = StoreState::of(&meta, &process.backend);
        let is_compatible = !matches!(state, StoreState::Incompatible(_));
        let history = meta.text("history").unwrap_or_default();
        Ok(StoreStatus {
            now,
            store: StoreId::new(meta.text("id").unwrap_or_default()),
            state,
            leads: is_compatible && leader.as_ref() == Some(&process.id),
            offerings: meta.text("offerings").unwrap_or_default(),
            has_unsynced_slots: unsynced > 0 || !meta.has("seeded"),
            adopted: meta.json("adopted").unwrap_or_default(),
            is_nearly_full: is_nearly_full(&memory),
            reauthenticate_ordered_at: meta.parse("reauthenticate"),
            gap: meta
                .parse("behind_since")
                .map(|since| Gap { since, history }),
        })
    }
}

pub fn is_open(status: &Result<StoreStatus>) -> bool {
    status
        .as_ref()
        .is_ok_and(|status| status.state == StoreState::Open)
}

/// True if the store is open, or restored and waiting to be compared with the cloud.
pub async fn has_records(tx: &Transaction) -> Result<bool> {
    let meta = tx
        .fields(
            tx.keys.meta(),
            &["format", "seeded", "surveyed", "restored"],
        )
        .await?;
    let is_open = meta.is("format", FORMAT) && meta.has("seeded") && meta.has("surveyed");
    Ok(is_open || meta.has("restored"))
}

/// `accept.lua` asks the same of each Configure.
fn is_nearly_full(memory: &InfoDict) -> bool {
    let figure = |name| memory.get::<u64>(name).unwrap_or(0);
    let limit = figure("maxmemory");
    let used = figure("used_memory").saturating_sub(figure("mem_not_counted_for_evict"));
    limit > 0 && used * 100 > limit * FULL_PERCENT
}

impl StoreStatus {
    /// Why calls cannot be served, and what to do about it.
    pub fn why_unavailable(&self) -> Option<String> {
        let is_full = || self.is_nearly_full.then(|| FULL.into());
        self.state.why_unavailable().or_else(is_full)
    }
}

impl StoreState {
    fn of(meta: &Fields, our_backend: &str) -> Self {
        let format = meta.text("format").unwrap_or_else(|| "?".into());
        let backend = meta.text("backend").unwrap_or_else(|| "?".into());
        if format != FORMAT {
            Self::Incompatible(format!(
                "the store has format {format}, and this version reads format {FORMAT}; \
                 run the newer bigfleet-ovh that wrote it"
            ))
        } else if backend != our_backend {
            Self::Incompatible(format!(
                "the store belongs to the {backend} backend, and this process runs the \
                 {our_backend} backend; start it with --ovh-backend={backend}, or use another \
                 --state or --provider"
            ))
        } else if !meta.has("seeded") {
            Self::AwaitingOfferings
        } else if meta.has("surveyed") {
            Self::Open
        } else if meta.has("restored") {
            Self::Restored
        } else {
            meta.json("foreign")
                .map_or(Self::AwaitingRebuild, Self::Disputed)
        }
    }

    /// Why calls cannot be served, and what to do about it.
    pub fn why_unavailable(&self) -> Option<String> {
        Some(match self {
            Self::Open => return None,
            Self::AwaitingOfferings => {
                "the store has no offerings yet; start a process with --role=api or all".into()
            }
            Self::AwaitingRebuild => "the store is empty, and waits for a worker to rebuild it \
                from the cloud's servers"
                .into(),
            Self::Restored => "the store was restored, and waits for a worker to compare it with \
                the cloud's servers"
                .into(),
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
