//! Every fact and all pending work, in Redis.
//!
//! The busiest writes are hand-written Lua scripts. Every other write is a [`transaction`]: it
//! reads, lets `domain` decide, and commits only if nothing that it read has changed.
//!
//! Each method is one try. All methods are safe to repeat, and callers [`retry`] them for as long
//! as their own deadline or lease allows.

pub mod audit;
pub mod backup;
pub mod cost;
mod fields;
pub mod findings;
mod keys;
pub mod machines;
pub mod offerings;
pub mod operations;
pub mod processes;
pub mod redis;
pub mod retry;
pub mod seal;
mod shards;
#[cfg(test)]
mod test_rig;
mod transaction;
pub mod upkeep;

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use self::{
    keys::Keys,
    operations::pending::PendingCopy,
    redis::{Redis, Settings},
    seal::Sealer,
};
use crate::domain::{code::Code, fault::Fault};

/// The version of the keys and records.
pub const FORMAT: &str = "1";

/// Redis serves in order of arrival, so a shard's call waits behind every commit that was sent.
const COMMITS_AT_ONCE: usize = 24;
/// A shard's blobs are a few kilobytes. Larger ones take turns, since each is copied several times.
const LARGE_BYTES: usize = 64 << 10;
const LARGE_CALLS_AT_ONCE: usize = 1;
const LARGE_BLOBS_AT_ONCE: usize = 2;

/// New Configures are refused once Redis uses this much of its `maxmemory`.
const FULL_PERCENT: u64 = 90;
pub const FULL: &str = "Redis has used nine tenths of its maxmemory, so new Configures are \
    refused while accepted calls finish; raise maxmemory, or resume or cancel the Configures \
    whose blobs fill it";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Redis(#[from] ::redis::RedisError),
    /// Redis is there, but a write to it now could be lost.
    #[error("{0}")]
    Unsafe(String),
    #[error("other processes keep changing the same keys")]
    Conflict,
    #[error("{}", FULL)]
    Full,
    #[error("the store is not open yet")]
    Closed,
    #[error("{0}")]
    Unreadable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    redis: Arc<Redis>,
    keys: Keys,
    provider: Arc<str>,
    sealer: Arc<Sealer>,
    commits: Arc<Semaphore>,
    large_calls: Arc<Semaphore>,
    large_blobs: Arc<Semaphore>,
    pending_copy: Arc<Mutex<PendingCopy>>,
}

impl Store {
    /// Connects on first use.
    pub fn new(settings: Settings, provider: &str, sealer: Sealer) -> Self {
        let keys = Keys::of(provider);
        Self {
            redis: Arc::new(Redis::new(settings, keys.prefix())),
            keys,
            provider: provider.into(),
            sealer: Arc::new(sealer),
            commits: Arc::new(Semaphore::new(COMMITS_AT_ONCE)),
            large_calls: Arc::new(Semaphore::new(LARGE_CALLS_AT_ONCE)),
            large_blobs: Arc::new(Semaphore::new(LARGE_BLOBS_AT_ONCE)),
            pending_copy: Arc::default(),
        }
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Unreadable(why) => Self::transient(Code::Unreadable, why),
            other => Self::transient(Code::StoreUnavailable, format!("Redis: {other}")),
        }
    }
}
