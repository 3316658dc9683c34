//! How long each cluster's latest Configures took.

use redis::Cmd;

use crate::{
    domain::{Millis, ids::ClusterId},
    store::{Result, Store, transaction::Transaction},
};

const MAX_JOINS: isize = 100;
/// After a cluster's last join.
const KEPT_SECONDS: i64 = 30 * 24 * 3600;

impl Store {
    /// Oldest first.
    pub async fn join_times(&self, cluster: &ClusterId) -> Result<Vec<Millis>> {
        self.redis
            .query(&Cmd::lrange(self.keys.joins(cluster), 0, -1))
            .await
    }
}

pub fn record(tx: &Transaction, cluster: &ClusterId, took_ms: Millis) {
    let key = tx.keys.joins(cluster);
    tx.append(&key, &took_ms.to_string(), MAX_JOINS);
    tx.write(Cmd::expire(key, KEPT_SECONDS));
}
