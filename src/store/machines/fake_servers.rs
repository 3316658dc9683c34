//! Where the fake backend keeps its servers, so that they outlive a process as real ones do.

use redis::Cmd;

use crate::store::{Result, Store, scripts};

const KEY: &str = "fake-servers";

impl Store {
    pub async fn fake_server(&self, id: &str) -> Result<Option<String>> {
        self.redis.query(&Cmd::hget(self.key(KEY), id)).await
    }

    pub async fn fake_servers(&self) -> Result<Vec<String>> {
        Ok(self.scan_hash(KEY).await?.into_values().collect())
    }

    /// False if the server is no longer as it `was`.
    pub async fn swap_fake_server(
        &self,
        id: &str,
        was: Option<&str>,
        now: Option<&str>,
    ) -> Result<bool> {
        self.run(
            &scripts::SWAP_FAKE_SERVER,
            (id, was.unwrap_or_default(), now.unwrap_or_default()),
        )
        .await
    }
}
