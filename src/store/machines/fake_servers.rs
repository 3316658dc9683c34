//! Where the fake backend keeps its servers, so that they outlive a process as real ones do.

use redis::{Cmd, Value};

use crate::store::{Result, Store};

impl Store {
    pub async fn fake_server(&self, id: &str) -> Result<Option<String>> {
        self.redis
            .query(&Cmd::hget(self.keys.fake_servers(), id))
            .await
    }

    pub async fn fake_servers(&self) -> Result<Vec<String>> {
        let servers = self.redis.scan_hash(&self.keys.fake_servers()).await?;
        Ok(servers.into_values().collect())
    }

    /// False if the server is no longer `old`. `None` stands for no server.
    pub async fn swap_fake_server(
        &self,
        id: &str,
        old: Option<&str>,
        new: Option<&str>,
    ) -> Result<bool> {
        let key = self.keys.fake_servers();
        let tx = self.begin().await?;
        tx.allow_when_full();
        let old = old.map_or(Value::Nil, |old| Value::BulkString(old.into()));
        tx.require(&Cmd::hget(&key, id), &old);
        tx.write(match new {
            Some(new) => Cmd::hset(key, id, new),
            None => Cmd::hdel(key, id),
        });
        self.try_commit(&tx).await
    }
}
