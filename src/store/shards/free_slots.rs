//! Deals free slots to a shard, and gives them new ids.

use redis::Cmd;

use crate::{
    domain::{
        Millis,
        ids::{MachineId, ShardId},
        lifecycle::State,
        shards::Share,
    },
    store::{Result, Store, offerings::slots, redis::reads::Fields, transaction::Transaction},
};

/// A shard's call waits behind each commit, so commits stay small.
const SLOTS_IN_A_COMMIT: usize = 200;
const RECORD_FIELDS: &[&str] = &[
    "state",
    "owner",
    "issued",
    "written-off",
    "withdrawn",
    "shape",
];

impl Store {
    /// Leaves out any slot that has been bought or dealt since the caller saw it.
    pub async fn deal_slots(&self, slots: &[MachineId], from: &Share, to: &ShardId) -> Result<()> {
        for batch in slots.chunks(SLOTS_IN_A_COMMIT) {
            self.transact(|tx| async move {
                tx.allow_when_full();
                for (id, record) in read_free_slots(&tx, batch).await? {
                    if from.includes(record.text("owner").map(ShardId::new).as_ref()) {
                        tx.watch(&record.read);
                        tx.write(Cmd::hset(tx.keys.machine(id), "owner", to.as_str()));
                        tx.bump_revision(id);
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// Gives a new id to each of these slots that a shard has written off, or whose id is older
    /// than `stale_before`. Returns the ids that it retired.
    pub async fn reissue_slots(
        &self,
        slots: &[MachineId],
        stale_before: Millis,
    ) -> Result<Vec<MachineId>> {
        let mut retired = Vec::new();
        for batch in slots.chunks(SLOTS_IN_A_COMMIT) {
            let reissue = |tx| async move { reissue_batch(&tx, batch, stale_before).await };
            retired.extend(self.transact(reissue).await?);
        }
        Ok(retired)
    }
}

async fn reissue_batch(
    tx: &Transaction,
    batch: &[MachineId],
    stale_before: Millis,
) -> Result<Vec<MachineId>> {
    let mut stale = read_free_slots(tx, batch).await?;
    stale.retain(|(_, record)| {
        record.has("written-off") || record.parse("issued").unwrap_or(0) < stale_before
    });
    let reissues = stale.iter().map(|(id, record)| async move {
        // A hold would go with its id.
        let is_held: bool = tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())).await?;
        if is_held {
            return Ok(None);
        }
        slots::reissue_free(tx, id, record)
            .await
            .map(|()| Some((*id).clone()))
    });
    let retired = futures::future::try_join_all(reissues).await?;
    Ok(retired.into_iter().flatten().collect())
}

/// The records are not watched.
async fn read_free_slots<'a>(
    tx: &Transaction,
    ids: &'a [MachineId],
) -> Result<Vec<(&'a MachineId, Fields)>> {
    let keys = ids.iter().map(|id| tx.keys.machine(id));
    let records = tx.unwatched.fields_of_each(keys, RECORD_FIELDS).await?;
    let is_free = |(_, record): &(_, Fields)| record.parse("state") == Some(State::Speculative);
    Ok(ids.iter().zip(records).filter(is_free).collect())
}
