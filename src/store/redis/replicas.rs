//! Waits until a failover could not undo what the primary has done so far.
//!
//! Sentinel may promote any replica, so we wait for all that keep up. One that
//! is away may be promoted at any moment, so each write that goes on without it
//! needs Sentinel's word that our server is still the primary.

use std::sync::atomic::Ordering;

use redis::aio::MultiplexedConnection;

use super::{
    Durability, Link, Redis, address::PrimaryLocation, rounds::SharedRounds, sentinel::Sentinels,
};
use crate::store::{Error, Result};

const WAIT_MS: u64 = 1000;
/// A healthy replica reports every second.
const MAX_LAG_SECONDS: u64 = 2;

pub struct Barrier(SharedRounds<Round>);

struct Round {
    connection: MultiplexedConnection,

    answered: usize,
    failover: Option<Failover>,
}

/// Who can replace the primary, and how many replicas they have to choose from.
pub struct Failover {
    pub sentinels: Sentinels,
    pub candidates: usize,
}

impl Barrier {
    pub fn new(connection: MultiplexedConnection, failover: Option<Failover>) -> Self {
        Self(SharedRounds::new(Round {
            connection,
            answered: 0,
            failover,
        }))
    }
}

impl Redis {
    /// Each heartbeat reports this, so that a lone server costs no extra round trip.
    pub(in crate::store) fn note_replicas(&self, connected: usize) {
        self.has_replicas.store(connected > 0, Ordering::Relaxed);
    }

    pub(super) async fn await_replicas(&self, link: &Link) -> Result<()> {
        let stands_alone = matches!(self.address().primary, PrimaryLocation::At(_))
            && self.settings.durability.min_replicas.unwrap_or(0) == 0
            && !self.has_replicas.load(Ordering::Relaxed);
        if stands_alone {
            return Ok(());
        }
        let wait = async |round: &mut Round| self.run_round(link, round).await;
        link.barrier.0.next_round(wait).await
    }

    async fn run_round(&self, link: &Link, round: &mut Round) -> Result<()> {
        // WAIT covers this connection's last write. A message is replicated, and costs no sync.
        let mut probe = redis::pipe();
        probe
            .publish(format!("{}barrier", self.prefix), "")
            .ignore()
            .cmd("INFO")
            .arg("replication");
        let (info,): (String,) = link.checked(probe.query_async(&mut round.connection).await)?;
        if !info.contains("role:master") {
            link.give_up();
            return Err(Error::Unsafe(format!(
                "{} is a read-only replica",
                link.server
            )));
        }

        let lags = online_replica_lags(&info);
        let Durability {
            min_replicas,
            refuses_loss,
            ..
        } = self.settings.durability;
        let candidates = round
            .failover
            .as_ref()
            .filter(|_| refuses_loss)
            .map_or(0, |failover| failover.candidates);
        let needed = min_replicas
            .unwrap_or(candidates.min(1))
            .max(lags.len().min(1));
        let keeping_up = lags.iter().filter(|lag| **lag <= MAX_LAG_SECONDS).count();
        let mut wait = redis::cmd("WAIT");
        wait.arg(needed.max(keeping_up)).arg(WAIT_MS);
        let answered: usize = link.checked(wait.query_async(&mut round.connection).await)?;

        if let Some(failover) = &mut round.failover {
            failover.candidates = failover.candidates.max(info.matches(",state=").count());
            failover.rule_out(link, answered).await?;
        }
        if answered < needed {
            return Err(Error::Unsafe(format!(
                "{answered} of the {needed} replicas that must have each write answered"
            )));
        }
        if answered == 0 && round.answered > 0 {
            tracing::warn!("Redis has no replica left, so each write now has one copy");
        }
        round.answered = answered;
        Ok(())
    }
}

impl Failover {
    /// Fails unless every candidate has the write, or none is being promoted.
    async fn rule_out(&mut self, link: &Link, copies: usize) -> Result<()> {
        if copies >= self.candidates.max(1) {
            return Ok(());
        }
        let primary = self.sentinels.find_primary(Some(copies)).await?;
        if primary.primary != link.server {
            link.give_up();
            return Err(Error::Unsafe(format!(
                "the primary has moved to {}",
                primary.primary
            )));
        }
        self.candidates = primary.replicas;
        Ok(())
    }
}

/// Reads lines such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
fn online_replica_lags(info: &str) -> Vec<u64> {
    let lag = |line: &str| {
        line.split(',')
            .find_map(|field| field.strip_prefix("lag=")?.parse().ok())
    };
    info.lines()
        .filter(|line| line.contains("state=online"))
        .filter_map(lag)
        .collect()
}
