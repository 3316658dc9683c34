//! The Configures that were accepted, and whose reply no front end is known to have sent.
//!
//! The script that accepts a Configure adds the entry, and the front end removes it once it has
//! replied. So an entry stays only if the shard gave up first, or the front end died in between.

use std::collections::HashMap;

use redis::Cmd;

use crate::{
    domain::{ids::MachineId, shards::UnansweredConfigure},
    store::{Result, Store, fields::parse_json},
};

impl Store {
    pub async fn unanswered_configures(&self) -> Result<HashMap<MachineId, UnansweredConfigure>> {
        let entries = self.redis.scan_hash(&self.keys.unanswered()).await?;
        let readable = entries.into_iter().filter_map(|(id, json)| {
            Some((MachineId::new(id), parse_json(Some(json.as_bytes()))?))
        });
        Ok(readable.collect())
    }

    pub async fn clear_unanswered_configure(&self, id: &MachineId) -> Result<()> {
        self.redis
            .query(&Cmd::hdel(self.keys.unanswered(), id.as_str()))
            .await
    }
}
