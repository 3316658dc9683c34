//! Passes over an offering's slots, which add, update and retire its free machines.
//!
//! A pass goes in batches. Redis keeps its place, so any process can finish the pass.

use std::time::Duration;

use redis::Cmd;
use tokio::time::Instant;

use super::{
    StoredOffering,
    slots::{self, SlotWriter},
};
use crate::{
    domain::{ids::OfferingId, machine_spec::MachineSpec},
    store::{
        FORMAT, Result, Store, fields::to_json, redis::reads::Fields, shards,
        transaction::Transaction,
    },
};

const SLOTS_IN_A_BATCH: u32 = 100;
/// Creates that keep ending can keep an offering out of sync for as long as they go on.
const LONGEST_TURN: Duration = Duration::from_millis(500);

impl Store {
    /// Stops after a short while, and says whether there is more to do.
    pub async fn sync_slots(&self) -> Result<bool> {
        let began = Instant::now();
        while self
            .transact(|tx| async move { sync_batch(&tx).await })
            .await?
        {
            if began.elapsed() >= LONGEST_TURN {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Offers the shards their free slots again, and notes that they have seen these offerings as
    /// they are now. It does nothing while any offering's slots are being updated.
    pub async fn announce_again(&self, offerings: &[&StoredOffering]) -> Result<()> {
        self.transact(|tx| async move {
            let unsynced: usize = tx.read(Cmd::hlen(tx.keys.unsynced_offerings())).await?;
            if unsynced > 0 {
                return Ok(());
            }
            for stored in offerings {
                let key = tx.keys.offering(&stored.offering.id);
                if let Some(spec) = tx.fields(key.clone(), &["shape"]).await?.bytes("shape") {
                    tx.write(Cmd::hset(key, "announced", spec));
                }
            }
            if tx
                .fields(tx.keys.meta(), &["surveyed"])
                .await?
                .has("surveyed")
            {
                shards::ask_for_reoffer(&tx, None).await?;
            }
            Ok(())
        })
        .await
    }
}

/// Starts a pass from the offering's first slot.
pub fn restart(tx: &Transaction, offering: &OfferingId) {
    tx.write(Cmd::hset(
        tx.keys.unsynced_offerings(),
        offering.as_str(),
        0,
    ));
}

/// Asks for a pass after any that is under way. Restarts could keep a pass from the last slots.
pub fn request(tx: &Transaction, offering: &OfferingId) {
    tx.write(Cmd::hset_nx(
        tx.keys.unsynced_offerings(),
        offering.as_str(),
        0,
    ));
    tx.write(Cmd::hset(tx.keys.offering(offering), "again", 1));
}

/// Before the offering's spec changes. An offering that an earlier version stored has no record of
/// what the shards have seen.
pub fn keep_as_announced(tx: &Transaction, offering: &OfferingId, spec_json: &[u8]) {
    tx.write(Cmd::hset_nx(
        tx.keys.offering(offering),
        "announced",
        spec_json,
    ));
}

/// False once every offering is in sync.
async fn sync_batch(tx: &Transaction) -> Result<bool> {
    let unsynced = tx.keys.unsynced_offerings();
    // At random, so that an offering which is never done keeps no other waiting.
    let pick = redis::cmd("HRANDFIELD").arg(&unsynced).take();
    let (meta, offering) = tokio::try_join!(
        tx.fields(tx.keys.meta(), &["format", "offerings"]),
        tx.unwatched.query::<Option<String>>(&pick),
    )?;
    if !meta.is("format", FORMAT) || !meta.has("offerings") {
        return Ok(false);
    }
    let Some(offering) = offering.map(OfferingId::new) else {
        tx.require(&Cmd::hlen(&unsynced), &redis::Value::Int(0));
        tx.write(Cmd::hset(tx.keys.meta(), "seeded", 1));
        return Ok(false);
    };

    let key = tx.keys.offering(&offering);
    let (first, pass, writer) = tokio::try_join!(
        tx.read::<Option<u32>>(Cmd::hget(&unsynced, offering.as_str())),
        tx.fields(key.clone(), &["extent", "shown", "again", "count"]),
        SlotWriter::read(tx, &offering),
    )?;
    // Another process has just finished it.
    let Some(first) = first else { return Ok(true) };
    let extent = pass.parse("extent").unwrap_or(0);
    let end = extent.min(first + SLOTS_IN_A_BATCH);
    // The first write, since Redis judges by that whether it has room for them all.
    tx.write(Cmd::hset(&unsynced, offering.as_str(), end));

    let listed_before = if first == 0 {
        0
    } else {
        pass.parse("shown").unwrap_or(0)
    };
    let batch = slots::read_batch(tx, &offering, first..end).await?;
    let listed = writer.sync(tx, &batch, listed_before);
    tx.write(Cmd::hset(&key, "shown", listed));

    // A pass that begins now does what any earlier request asked for.
    let is_wanted_again = pass.has("again") && first > 0;
    if first == 0 || end == extent {
        tx.write(Cmd::hdel(&key, "again"));
    }
    if end == extent {
        if is_wanted_again {
            restart(tx, &offering);
        } else {
            finish_pass(tx, &offering, &pass, writer.is_offered());
            announce_spec(tx, &offering).await?;
        }
    }
    Ok(true)
}

/// A shard ignores a record whose state has not changed. So once the free slots have a spec that
/// differs enough from the one last announced, they must be offered again.
async fn announce_spec(tx: &Transaction, offering: &OfferingId) -> Result<()> {
    let key = tx.keys.offering(offering);
    let stored = tx.fields(key.clone(), &["shape", "announced"]).await?;
    let Some(spec) = stored.json::<MachineSpec>("shape") else {
        return Ok(());
    };
    let meta = tx.fields(tx.keys.meta(), &["surveyed"]).await?;
    // No shard has seen the slots of a store that is not open yet.
    let announced = stored.json("announced").filter(|_| meta.has("surveyed"));
    match announced {
        Some(announced) if !spec.differs_for_shard(&announced) => return Ok(()),
        Some(_) => shards::ask_for_reoffer(tx, None).await?,
        None => {}
    }
    tx.write(Cmd::hset(key, "announced", to_json(&spec)));
    Ok(())
}

fn finish_pass(tx: &Transaction, offering: &OfferingId, pass: &Fields, is_offered: bool) {
    let key = tx.keys.offering(offering);
    tx.write(Cmd::hdel(tx.keys.unsynced_offerings(), offering.as_str()));
    if is_offered {
        tx.write(Cmd::hset(
            key,
            "extent",
            pass.parse::<u32>("count").unwrap_or(0),
        ));
    } else {
        tx.write(Cmd::del(key));
        tx.write(Cmd::srem(tx.keys.offerings(), offering.as_str()));
    }
}
