//! What an order has done, kept for a while so that the order can be sent again safely.

use std::collections::BTreeMap;

use redis::Cmd;

use crate::{
    domain::orders::Order,
    store::{
        Result, Store,
        fields::{parse_json, to_json},
        transaction::Transaction,
    },
};

const KEPT_SECONDS: i64 = 3600;
/// The field that holds the order, once it has reached every subject. No subject has this name.
const ORDER_FIELD: &str = "";

pub struct Receipt {
    pub order: Order,
    /// By subject, without the subjects to which the order did not apply.
    pub effects: BTreeMap<String, String>,
}

impl Store {
    /// `None` unless the order has reached every subject.
    pub async fn receipt(&self, id: &str) -> Result<Option<Receipt>> {
        let key = self.keys.receipt(id);
        // The order is read first, since it is written last.
        let order: Option<String> = self.redis.query(&Cmd::hget(&key, ORDER_FIELD)).await?;
        let Some(order) = parse_json(order.as_deref().map(str::as_bytes)) else {
            return Ok(None);
        };
        let mut effects: BTreeMap<_, _> = self.redis.scan_hash(&key).await?.into_iter().collect();
        effects.remove(ORDER_FIELD);
        Ok(Some(Receipt { order, effects }))
    }

    pub async fn close_receipt(&self, id: &str, order: &Order) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            note_effect(&tx, id, ORDER_FIELD, &to_json(order));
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
