//! What the background loops leave for an operator: how each is doing, and the findings that belong to no region.

use std::{collections::BTreeMap, time::Duration};

use redis::Cmd;

use super::{
    Result, Store,
    machines::record::{Field, lenient, to_json},
    scripts,
};
use crate::domain::{controller_health::ControllerHealth, finding::Finding, millis};

#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantArray)]
pub enum Topic {
    #[strum(serialize = "node-findings")]
    Nodes,
    #[strum(serialize = "record-findings")]
    Records,
    #[strum(serialize = "offering-findings")]
    Offerings,
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ControllerEvent {
    Started,
    Succeeded,
    Failed(String),
}

impl Store {
    pub async fn record_loop(
        &self,
        name: &str,
        doing: &str,
        patience: Duration,
        event: &ControllerEvent,
    ) -> Result<()> {
        let error = if let ControllerEvent::Failed(error) = event {
            error
        } else {
            ""
        };
        self.run(
            &scripts::LOOP_HEALTH,
            (name, doing, millis(patience), <&str>::from(event), error),
        )
        .await
    }

    /// By name.
    pub async fn loops(&self) -> Result<BTreeMap<String, ControllerHealth>> {
        let all = self.scan_hash("loops").await?.into_iter();
        Ok(all
            .filter_map(|(name, json)| Some((name, lenient(Some(json.as_bytes()))?)))
            .collect())
    }

    pub async fn forget_loop(&self, name: &str) -> Result<()> {
        self.redis.query(&Cmd::hdel(self.key("loops"), name)).await
    }

    pub async fn findings(&self, topic: Topic) -> Result<Vec<Finding>> {
        let json: Field = self.redis.query(&Cmd::get(self.key(topic.into()))).await?;
        Ok(lenient(json.as_deref()).unwrap_or_default())
    }

    pub async fn file_findings(&self, topic: Topic, findings: &[Finding]) -> Result<()> {
        self.redis
            .query(&Cmd::set(self.key(topic.into()), to_json(&findings)))
            .await
    }
}
