//! What an order has done, kept for a while so that the order can be sent again safely.

use std::collections::BTreeMap;

use redis::Cmd;
use serde::{Deserialize, Serialize};

use crate::{
    domain::orders::Order,
    store::{
        Result, Store,
        fields::{Field, parse_json, to_json},
        transaction::Transaction,
    },
};

const KEPT_SECONDS: i64 = 3600;
/// No subject has this name.
const ENDING_FIELD: &str = "";

/// Written once the order has reached every subject.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub order: Order,
    /// Why, by subject.
    pub left_out: BTreeMap<String, String>,
}

pub struct Receipt {
    pub ending: Ending,
    /// By subject, without the subjects to which the order did not apply.
    pub effects: BTreeMap<String, String>,
}

impl Store {
    /// `None` unless the order has reached every subject.
    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        let key = self.keys.receipt(id);
        // The ending is read first, since it is written last.
        let ending: Field = self.redis.query(&Cmd::hget(&key, ENDING_FIELD)).await?;
        let Some(ending) = parse_json(ending.as_deref()) else {
            return Ok(None);
        };
        let mut effects: BTreeMap<_, _> = self.redis.scan_hash(&key).await?.into_iter().collect();
        effects.remove(ENDING_FIELD);
        Ok(Some(Receipt { ending, effects }))
    }

    pub async fn close_receipt(&self, id: &str, ending: &Ending) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            note_effect(&tx, id, ENDING_FIELD, &to_json(ending));
            Ok(())
        })
        .await
    }
}

pub(super) async fn effect_on(tx: &Transaction, id: &str, subject: &str) -> Result<Option<String>> {
    tx.read(Cmd::hget(tx.keys.receipt(id), subject)).await
}

pub(super) fn note_effect(tx: &Transaction, id: &str, subject: &str, effect: &str) {
    let key = tx.keys.receipt(id);
    tx.write(Cmd::hset(&key, subject, effect));
    tx.write(Cmd::expire(key, KEPT_SECONDS));
}
