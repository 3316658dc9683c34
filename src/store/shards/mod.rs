//! The roster of shards, and the machines' owners.

mod free_slots;
mod unanswered;

use std::collections::BTreeMap;

use redis::Cmd;

use super::{
    Result, Store,
    audit::{self, AuditEntry},
    fields::{Field, parse_json, to_json},
    transaction::Transaction,
};
use crate::domain::{
    Millis,
    ids::{MachineId, ShardId},
    machine::Machine,
    shards::{
        roster::{Roster, ShardRecord},
        sharing::LastMove,
    },
};

/// The field of `meta` that holds `Roster::away_at`.
const AWAY: &str = "away";
/// The field of `meta` that holds `Roster::reoffer_asked_at`.
const REOFFER: &str = "reoffer";

impl Store {
    /// A record that cannot be read is left out, and its shard's next List writes it again.
    pub async fn roster(&self) -> Result<Roster> {
        let link = self.redis.link().await?;
        let key = self.keys.shards();
        let (meta, records) = tokio::try_join!(
            link.fields(self.keys.meta(), &[AWAY, REOFFER]),
            self.redis.scan_hash(&key),
        )?;
        let readable = records.into_iter().filter_map(|(name, json)| {
            Some((ShardId::new(name), parse_json(Some(json.as_bytes()))?))
        });
        Ok(Roster {
            shards: readable.collect(),
            away_at: meta.parse(AWAY).unwrap_or(0),
            reoffer_asked_at: meta.parse(REOFFER).unwrap_or(0),
        })
    }

    pub async fn merge_into_roster(&self, news: &BTreeMap<ShardId, ShardRecord>) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            for (shard, record) in news {
                merge_record(&tx, shard, record).await?;
            }
            Ok(())
        })
        .await
    }

    pub async fn forget_shard(&self, shard: &ShardId) -> Result<()> {
        self.redis
            .query(&Cmd::hdel(self.keys.shards(), shard.as_str()))
            .await
    }

    /// `None` if no shard has moved the machine.
    pub async fn last_move(&self, id: &MachineId) -> Result<Option<LastMove>> {
        let link = self.redis.link().await?;
        let (machine, record) = tokio::try_join!(
            self.machine(id),
            link.fields(self.keys.machine(id), &["moved"])
        )?;
        let Some(Machine {
            owner: Some(shard),
            since,
            ..
        }) = machine
        else {
            return Ok(None);
        };
        let at = record.parse("moved").unwrap_or(since);
        Ok(Some(LastMove { shard, at }))
    }

    /// Gives the machine to the shard that its server names.
    pub async fn correct_owner(&self, id: &MachineId, shard: &ShardId) -> Result<()> {
        let why = "its server names another shard than the backup does".to_owned();
        let effect = format!("gives it to shard {shard}");
        let entry = &AuditEntry::by_provider("correct-record", id, why, &effect);
        self.transact(|tx| async move {
            let is_present: bool = tx.read(Cmd::hexists(tx.keys.machine(id), "state")).await?;
            if is_present {
                set_owner(&tx, id, shard);
                audit::write_own_entry(&tx, entry).await?;
            }
            Ok(())
        })
        .await
    }
}

async fn merge_record(tx: &Transaction, shard: &ShardId, news: &ShardRecord) -> Result<()> {
    let json: Field = tx.read(Cmd::hget(tx.keys.shards(), shard.as_str())).await?;
    let mut record: ShardRecord = parse_json(json.as_deref()).unwrap_or_default();
    record.merge(news);
    tx.write(Cmd::hset(
        tx.keys.shards(),
        shard.as_str(),
        to_json(&record),
    ));
    Ok(())
}

/// Records that any shard may have lost calls until now.
pub(super) fn note_away(tx: &Transaction, now: Millis) {
    tx.write(Cmd::hset(tx.keys.meta(), AWAY, now));
}

/// `None` stands for every shard.
pub(super) async fn ask_for_reoffer(tx: &Transaction, shard: Option<&ShardId>) -> Result<()> {
    let now = tx.now().await?;
    let Some(shard) = shard else {
        tx.write(Cmd::hset(tx.keys.meta(), REOFFER, now));
        return Ok(());
    };
    let news = ShardRecord {
        reoffer_asked_at: now,
        ..ShardRecord::default()
    };
    merge_record(tx, shard, &news).await
}

/// The machine also counts as last moved by its new shard, which a shared address goes by.
pub(super) fn set_owner(tx: &Transaction, id: &MachineId, shard: &ShardId) {
    let fields = [("owner", shard.as_str()), ("shard", shard.as_str())];
    tx.write(Cmd::hset_multiple(tx.keys.machine(id), &fields));
    // The new shard learns the machine afresh.
    tx.write(Cmd::hdel(tx.keys.unanswered(), id.as_str()));
    tx.bump_revision(id);
}
