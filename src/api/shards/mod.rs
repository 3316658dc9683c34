//! What a front end knows of the shards, and what it does for them between their calls.
//!
//! `domain::shards` has the rules.

mod dealer;
mod lists;
mod reissue;
mod session;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::dealer::{Dealer, Urgency};
pub use self::session::Session;
use super::inventory::Inventory;
use crate::{
    domain::{
        Millis,
        ids::ShardId,
        millis,
        shards::{
            Caller,
            connection::ListingConnection,
            roster::{Roster, ShardRecord},
        },
        timing::Timing,
    },
    store::{self, Store},
};

/// Each heartbeat describes this many of the process's connections at most.
const MAX_DESCRIBED_CONNECTIONS: usize = 64;

pub struct Shards {
    store: Store,
    inventory: Arc<Inventory>,
    pub options: ShardOptions,
    known: Mutex<Known>,
    sessions: Mutex<Vec<Weak<Session>>>,
    /// One refresh at a time, so that an older roster never replaces a newer one.
    refreshing: tokio::sync::Mutex<()>,
    dealer: tokio::sync::Mutex<Dealer>,
    reoffers: Counter,
}

pub struct ShardOptions {
    pub process: String,
    /// Whether this front end tells shards apart, by certificate or by address.
    pub names_shards: bool,
    /// The shards of `--shard`, in order.
    pub with_own_address: Vec<ShardId>,
    pub timing: Timing,
    /// Cancelled when the process begins to stop.
    pub stopping: CancellationToken,
}

struct Known {
    /// The store's roster, with `unsaved` merged in.
    roster: Roster,
    unsaved: BTreeMap<ShardId, ShardRecord>,
    /// The connections that are listing on other front ends.
    elsewhere: Vec<ListingConnection>,
    /// Redis's time at the last refresh. `None` before the first.
    refreshed: Option<(Millis, Instant)>,
}

impl Shards {
    pub fn new(
        store: Store,
        inventory: Arc<Inventory>,
        options: ShardOptions,
        registry: &mut Registry,
    ) -> Self {
        let reoffers = Counter::default();
        registry.register(
            "reoffers",
            "Times that a shard was offered its free slots again",
            reoffers.clone(),
        );
        Self {
            store,
            inventory,
            options,
            known: Mutex::new(Known {
                roster: Roster::default(),
                unsaved: BTreeMap::new(),
                elsewhere: Vec::new(),
                refreshed: None,
            }),
            sessions: Mutex::default(),
            refreshing: tokio::sync::Mutex::default(),
            dealer: tokio::sync::Mutex::default(),
            reoffers,
        }
    }

    /// The session lasts as long as its connection holds it.
    pub fn open_session(self: &Arc<Self>, caller: Caller) -> Arc<Session> {
        let session = Arc::new(Session::new(self.clone(), caller));
        let mut sessions = lock(&self.sessions);
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&session));
        session
    }

    /// For this process's heartbeat.
    pub fn listing_connections(&self) -> Vec<ListingConnection> {
        let sessions = self.open_sessions();
        let listing = sessions.iter().filter_map(|session| session.describe());
        listing.take(MAX_DESCRIBED_CONNECTIONS).collect()
    }

    pub async fn run_background_pass(&self) -> store::Result<()> {
        self.refresh().await?;
        if self.options.names_shards {
            self.deal(Urgency::Any).await?;
            self.forget_departed_shards().await?;
        }
        for session in self.open_sessions() {
            session.reissue_stale_ids().await?;
        }
        Ok(())
    }

    /// Saves what this front end has seen, and reads what the others have seen.
    pub async fn refresh(&self) -> store::Result<()> {
        let _turn = self.refreshing.lock().await;
        let registry = self.store.registry().await?;
        let read_at = Instant::now();
        self.expect_shards_with_own_address(registry.now);
        let saving = self.known().unsaved.clone();
        if !saving.is_empty() {
            self.store.merge_into_roster(&saving).await?;
        }
        let mut roster = self.store.roster().await?;

        let mut known = self.known();
        known
            .unsaved
            .retain(|shard, news| saving.get(shard) != Some(news));
        for (shard, news) in &known.unsaved {
            roster.merge(shard, news);
        }
        known.roster = roster;
        known.refreshed = Some((registry.now, read_at));
        let others = registry.processes.into_iter();
        known.elsewhere = others
            .filter(|process| process.id != self.options.process)
            .flat_map(|process| process.connections)
            .collect();
        Ok(())
    }

    /// Their free slots are then dealt before any of them lists.
    fn expect_shards_with_own_address(&self, now: Millis) {
        // A millisecond apart, so that the first flag names the first shard.
        for (first_seen_at, shard) in (now..).zip(&self.options.with_own_address) {
            // The roster is also empty after the store was lost.
            if !self.known().roster.has_seen(shard) {
                let news = ShardRecord {
                    first_seen_at,
                    ..ShardRecord::default()
                };
                self.note(shard, news);
            }
        }
    }

    /// Counts here at once, and on other front ends after the next refresh.
    fn note(&self, shard: &ShardId, news: ShardRecord) {
        let mut known = self.known();
        known.roster.merge(shard, &news);
        known.unsaved.entry(shard.clone()).or_default().merge(&news);
    }

    /// The time on Redis's clock, without asking Redis. It is 0 until the first refresh.
    fn now(&self) -> Millis {
        let refreshed = self.known().refreshed;
        refreshed.map_or(0, |(then, instant)| then + millis(instant.elapsed()))
    }

    fn open_sessions(&self) -> Vec<Arc<Session>> {
        lock(&self.sessions)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.known)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of this lock panics")
}
