//! The order to decommission, and what it has left in the cloud.

use redis::Cmd;

use crate::{
    domain::decommission::Leftovers,
    store::{
        Result, Store,
        audit::AuditEntry,
        fields::{Field, parse_json, to_json},
        transaction::Transaction,
    },
};

const ORDER: &str = "order";
const LEFTOVERS: &str = "leftovers";

impl Store {
    pub async fn decommission_order(&self) -> Result<Option<AuditEntry>> {
        let json: Field = self
            .redis
            .query(&Cmd::hget(self.keys.decommission(), ORDER))
            .await?;
        Ok(json.map(|json| parse_json(Some(&json)).unwrap_or_default()))
    }

    pub async fn leftovers(&self) -> Result<Option<Leftovers>> {
        let json: Field = self
            .redis
            .query(&Cmd::hget(self.keys.decommission(), LEFTOVERS))
            .await?;
        Ok(parse_json(json.as_deref()))
    }

    /// `None` while machines are still on their way out. It does nothing after a cancel.
    pub async fn save_leftovers(&self, leftovers: Option<&Leftovers>) -> Result<()> {
        self.transact(|tx| async move {
            if is_under_way(&tx).await? {
                tx.write(match leftovers {
                    Some(leftovers) => {
                        Cmd::hset(tx.keys.decommission(), LEFTOVERS, to_json(leftovers))
                    }
                    None => Cmd::hdel(tx.keys.decommission(), LEFTOVERS),
                });
            }
            Ok(())
        })
        .await
    }
}

pub fn begin(tx: &Transaction, entry_json: &str) {
    tx.write(Cmd::hset(tx.keys.decommission(), ORDER, entry_json));
}

pub(super) async fn is_under_way(tx: &Transaction) -> Result<bool> {
    tx.read(Cmd::hexists(tx.keys.decommission(), ORDER)).await
}
