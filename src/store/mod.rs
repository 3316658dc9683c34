//! Every fact and all pending work, in Redis.
//!
//! Each method is one try. All are safe to repeat, and callers repeat them for
//! as long as their own deadline or lease allows.

pub mod audit;
pub mod backup;
pub mod findings;
pub mod machines;
pub mod offerings;
pub mod operations;
pub mod processes;
pub mod redis;
mod scripts;
pub mod seal;

use std::{collections::HashMap, sync::Arc};

use ::redis::{FromRedisValue, Script, ToRedisArgs};
use tokio::sync::Semaphore;

use self::{
    redis::{Link, Redis, Settings},
    seal::Sealer,
};

/// The version of the keys and records. `lua/common.lua` states it too.
pub const FORMAT: &str = "1";
/// Redis serves in order of arrival, so a shard's call waits behind every commit that has been sent.
const COMMITS_AT_ONCE: usize = 24;
/// A shard's blobs are a few kilobytes. One past this takes turns with the others, since each is copied several times.
const LARGE_BYTES: usize = 64 << 10;
const LARGE_CALLS_AT_ONCE: usize = 1;
const LARGE_BLOBS_AT_ONCE: usize = 2;

pub const FULL: &str = "Redis has used nine tenths of its maxmemory, so new Configures are refused while accepted \
                        calls finish; raise maxmemory, or resume or cancel the Configures whose blobs fill it";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Redis(#[from] ::redis::RedisError),
    /// Redis is there, but a write to it now could be lost.
    #[error("{0}")]
    Unsafe(String),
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
    provider: Arc<str>,
    prefix: Arc<str>,
    sealer: Arc<Sealer>,
    commits: Arc<Semaphore>,
    large_calls: Arc<Semaphore>,
    large_blobs: Arc<Semaphore>,
}

impl Store {
    /// Connects on first use.
    pub fn new(settings: Settings, provider: &str, sealer: Sealer) -> Self {
        let prefix: Arc<str> = format!("bigfleet:{{{provider}}}:").into();
        Self {
            redis: Arc::new(Redis::new(settings, &prefix)),
            provider: provider.into(),
            prefix,
            sealer: Arc::new(sealer),
            commits: Arc::new(Semaphore::new(COMMITS_AT_ONCE)),
            large_calls: Arc::new(Semaphore::new(LARGE_CALLS_AT_ONCE)),
            large_blobs: Arc::new(Semaphore::new(LARGE_BLOBS_AT_ONCE)),
        }
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Reads a hash of any size without holding Redis up.
    async fn scan_hash(&self, name: &str) -> Result<HashMap<String, String>> {
        let (mut all, mut cursor) = (HashMap::new(), 0_u64);
        loop {
            let mut scan = ::redis::cmd("HSCAN");
            scan.arg(self.key(name)).arg(cursor).arg("COUNT").arg(1000);
            let (next, page): (u64, HashMap<String, String>) = self.redis.query(&scan).await?;
            all.extend(page);
            if next == 0 {
                return Ok(all);
            }
            cursor = next;
        }
    }

    /// Runs a script that reads as many of these machines as fit in a reply, until it has read them all.
    async fn read_each<T: FromRedisValue>(
        &self,
        script: &Script,
        ids: &[String],
    ) -> Result<Vec<T>> {
        let mut read = Vec::new();
        loop {
            let page: Option<Vec<T>> = self.run(script, &ids[read.len()..]).await?;
            read.extend(page.ok_or(Error::Closed)?);
            if read.len() == ids.len() {
                return Ok(read);
            }
        }
    }

    /// Runs a script whose effect or answer nobody outside will rely on.
    async fn run<T: FromRedisValue>(&self, script: &Script, args: impl ToRedisArgs) -> Result<T> {
        self.run_then_wait(script, args, |_| false).await
    }

    /// Reads machines' records, and waits until neither a power cut nor a failover could undo what it read.
    async fn read_durably<T: FromRedisValue>(
        &self,
        script: &Script,
        args: impl ToRedisArgs,
    ) -> Result<T> {
        let (link, reply) = self.invoke(script, args).await?;
        self.redis.await_records(&link).await.map(|()| reply)
    }

    /// Runs a script, and waits until neither a power cut nor a failover could undo what it wrote or read.
    async fn run_durably<T: FromRedisValue>(
        &self,
        script: &Script,
        args: impl ToRedisArgs,
    ) -> Result<T> {
        self.run_then_wait(script, args, |_| true).await
    }

    async fn run_then_wait<T: FromRedisValue>(
        &self,
        script: &Script,
        args: impl ToRedisArgs,
        must_last: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        let (link, reply) = self.invoke(script, args).await?;
        if must_last(&reply) {
            self.redis.await_writes(&link).await?;
        }
        Ok(reply)
    }

    /// Runs a script that records a step's work, when its turn comes.
    async fn commit(&self, script: &Script, args: impl ToRedisArgs) -> Result<(Arc<Link>, bool)> {
        let _turn = self.commits.acquire().await;
        self.invoke(script, args).await
    }

    async fn invoke<T: FromRedisValue>(
        &self,
        script: &Script,
        args: impl ToRedisArgs,
    ) -> Result<(Arc<Link>, T)> {
        let mut call = script.key(self.key("meta"));
        call.arg(args);
        let link = self.redis.link().await?;
        let reply = link.checked(call.invoke_async(&mut link.connection()).await);
        Ok((link, reply.map_err(|error| self.redis.diagnosed(error))?))
    }
}
