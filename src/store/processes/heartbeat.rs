//! A process's heartbeat. Being a write, it also proves that Redis takes writes.

use std::time::Duration;

use redis::Cmd;

use super::{Process, status::StoreStatus};
use crate::{
    domain::{Millis, ids::nonce, millis},
    store::{
        FORMAT, Result, Store,
        fields::{Field, parse_json, to_json},
        redis::reads::Fields,
        shards,
        transaction::Transaction,
    },
};

const DEAD_PROCESSES_AT_ONCE: isize = 100;

impl Store {
    /// Says that the process is alive, and takes or renews the leader's lease if it can.
    ///
    /// It also founds a store that is empty. If that `needs_rebuild`, it stays closed until a
    /// worker has filled it from the cloud.
    pub async fn heartbeat(
        &self,
        process: &Process,
        lease_time: Duration,
        needs_rebuild: bool,
    ) -> Result<StoreStatus> {
        let replicas = self
            .transact(|tx| async move { beat(&tx, process, lease_time, needs_rebuild).await })
            .await?;
        let status = self.read_status(process).await?;
        self.redis.set_replica_count(replicas);
        Ok(status)
    }
}

/// Gives the number of Redis's replicas.
async fn beat(
    tx: &Transaction,
    process: &Process,
    lease_time: Duration,
    needs_rebuild: bool,
) -> Result<usize> {
    tx.allow_when_full();
    let (meta, replication, now) = tokio::try_join!(
        tx.fields(
            tx.keys.meta(),
            &["format", "backend", "offerings", "history", "seeded"]
        ),
        tx.unwatched.info("replication"),
        tx.now(),
    )?;
    if !meta.has("format") {
        found_store(tx, &process.backend, needs_rebuild);
    } else if !meta.is("format", FORMAT) || !meta.is("backend", &process.backend) {
        return Ok(0);
    }

    tx.write(Cmd::zadd(
        tx.keys.alive(),
        &process.id,
        now + millis(lease_time),
    ));
    tx.write(Cmd::hset(
        tx.keys.processes(),
        &process.id,
        to_json(process),
    ));
    if meta.is("offerings", &process.offerings) {
        tx.write(Cmd::hset(tx.keys.meta(), "offerings_held", now));
    }
    if meta.has("seeded") && may_have_lost_calls(tx, process, now).await? {
        shards::note_away(tx, now);
    }
    let history = replication.get("master_replid").unwrap_or_default();
    tokio::try_join!(
        remove_dead_processes(tx, &process.id, now),
        try_to_lead(tx, process, lease_time),
        note_history(tx, &meta, history, now),
    )?;
    Ok(replication.get("connected_slaves").unwrap_or(0))
}

fn found_store(tx: &Transaction, backend: &str, needs_rebuild: bool) {
    let fields = [("format", FORMAT), ("backend", backend), ("id", &nonce())];
    tx.write(Cmd::hset_multiple(tx.keys.meta(), &fields));
    if !needs_rebuild {
        tx.write(Cmd::hset(tx.keys.meta(), "surveyed", 1));
    }
}

/// True if a front end has died, or if this front end is the first to answer after a time with none.
async fn may_have_lost_calls(tx: &Transaction, process: &Process, now: Millis) -> Result<bool> {
    let all = Cmd::zrange_withscores(tx.keys.alive(), 0, -1);
    let alive_until: Vec<(String, Millis)> = tx.unwatched.query(&all).await?;
    let is_known_alive = |id: &str| {
        alive_until
            .iter()
            .any(|(other, until)| other == id && *until > now)
    };
    let is_arriving = process.is_front_end() && !is_known_alive(&process.id);
    if !is_arriving && alive_until.iter().all(|(_, until)| *until > now) {
        return Ok(false);
    }
    let mut has_live_front_end = false;
    for (id, until) in &alive_until {
        let json: Field = tx
            .unwatched
            .query(&Cmd::hget(tx.keys.processes(), id))
            .await?;
        if parse_json(json.as_deref()).is_some_and(|other: Process| other.is_front_end()) {
            if *until <= now {
                return Ok(true);
            }
            has_live_front_end = true;
        }
    }
    Ok(is_arriving && !has_live_front_end)
}

async fn remove_dead_processes(tx: &Transaction, own_id: &str, now: Millis) -> Result<()> {
    let expired = Cmd::zrangebyscore_limit(tx.keys.alive(), "-inf", now, 0, DEAD_PROCESSES_AT_ONCE);
    let dead: Vec<String> = tx.read(expired).await?;
    for process in dead.iter().filter(|process| *process != own_id) {
        tx.write(Cmd::zrem(tx.keys.alive(), process));
        tx.write(Cmd::hdel(tx.keys.processes(), process));
    }
    Ok(())
}

async fn try_to_lead(tx: &Transaction, process: &Process, lease_time: Duration) -> Result<()> {
    if !process.is_worker() {
        return Ok(());
    }
    let leader: Option<String> = tx.read(Cmd::get(tx.keys.leader())).await?;
    if leader.is_none_or(|leader| leader == process.id) {
        let mut take_lease = Cmd::set(tx.keys.leader(), &process.id);
        take_lease.arg("PX").arg(millis(lease_time));
        tx.write(take_lease);
    }
    Ok(())
}

/// A restart or a failover changes Redis's replication id, and may have lost whatever was written
/// after the last heartbeat.
async fn note_history(tx: &Transaction, meta: &Fields, history: String, now: Millis) -> Result<()> {
    if meta.has("format") && !meta.is("history", &history) {
        let last_beat: Option<Millis> = tx.read(Cmd::hget(tx.keys.meta(), "beat")).await?;
        tx.write(Cmd::hset_nx(
            tx.keys.meta(),
            "behind_since",
            last_beat.unwrap_or(now),
        ));
    }
    tx.write(Cmd::hset_multiple(
        tx.keys.meta(),
        &[("history", history), ("beat", now.to_string())],
    ));
    Ok(())
}
