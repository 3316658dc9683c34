//! Waits until a failover could not undo what the primary has done so far.
//!
//! Sentinel may promote any replica, so we wait for every replica that keeps up. A replica that is
//! away may be promoted at any moment. So for each write that such a replica lacks, Sentinel must
//! confirm that our server is still the primary.

use std::sync::atomic::Ordering;

use redis::aio::MultiplexedConnection;

use super::{Link, Redis, address::PrimaryLocation, rounds::SharedRounds, sentinel::Sentinels};
use crate::store::{Error, Result};

const WAIT_TIMEOUT_MS: u64 = 1000;
/// A healthy replica reports every second.
const MAX_LAG_SECONDS: u64 = 2;

pub struct Barrier {
    rounds: SharedRounds<Round>,
}

struct Round {
    connection: MultiplexedConnection,
    /// How many replicas answered in the last round.
    answered: usize,
    failover: Option<Failover>,
}

/// The Sentinels that can replace the primary, and how many replicas they can choose from.
pub struct Failover {
    pub sentinels: Sentinels,
    pub candidates: usize,
}

impl Barrier {
    pub fn new(connection: MultiplexedConnection, failover: Option<Failover>) -> Self {
        let round = Round {
            connection,
            answered: 0,
            failover,
        };
        Self {
            rounds: SharedRounds::new(round),
        }
    }
}

impl Redis {
    /// Each heartbeat reports the number of replicas, so that a lone server costs no extra round
    /// trip.
    pub(in crate::store) fn set_replica_count(&self, connected: usize) {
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
        link.barrier.rounds.next_round(wait).await
    }

    async fn run_round(&self, link: &Link, round: &mut Round) -> Result<()> {
        // WAIT covers this connection's last write. A message is replicated, and costs no sync.
        let mut probe = redis::pipe();
        probe
            .publish(format!("{}barrier", self.prefix), "")
            .ignore()
            .cmd("INFO")
            .arg("replication");
        let (info,): (String,) =
            link.check_reply(probe.query_async(&mut round.connection).await)?;
        if !info.contains("role:master") {
            link.mark_broken();
            return Err(Error::Unsafe(format!(
                "{} is a read-only replica",
                link.server
            )));
        }

        let lags = online_replica_lags(&info);
        let needed = self.replicas_needed(round.failover.as_ref(), lags.len());
        let keeping_up = lags.iter().filter(|lag| **lag <= MAX_LAG_SECONDS).count();
        let mut wait = redis::cmd("WAIT");
        wait.arg(needed.max(keeping_up)).arg(WAIT_TIMEOUT_MS);
        let answered: usize = link.check_reply(wait.query_async(&mut round.connection).await)?;

        if let Some(failover) = &mut round.failover {
            failover.candidates = failover.candidates.max(info.matches(",state=").count());
            failover.check_no_promotion(link, answered).await?;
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

    /// How many replicas must have a write before we acknowledge it.
    fn replicas_needed(&self, failover: Option<&Failover>, online: usize) -> usize {
        let durability = self.settings.durability;
        let has_candidates = failover.is_some_and(|failover| failover.candidates > 0);
        let by_default = usize::from(durability.refuses_loss && has_candidates);
        let configured = durability.min_replicas.unwrap_or(by_default);
        if online > 0 {
            configured.max(1)
        } else {
            configured
        }
    }
}

impl Failover {
    /// Fails unless every candidate has the write, or no candidate is being promoted.
    async fn check_no_promotion(&mut self, link: &Link, copies: usize) -> Result<()> {
        if copies >= self.candidates.max(1) {
            return Ok(());
        }
        let primary = self.sentinels.find_primary(Some(copies)).await?;
        if primary.address != link.server {
            link.mark_broken();
            return Err(Error::Unsafe(format!(
                "the primary has moved to {}",
                primary.address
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
