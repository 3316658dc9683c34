//! What the controllers leave for an operator: their findings, and how each of them is doing.

use std::{collections::BTreeMap, time::Duration};

use redis::Cmd;

use super::{
    FORMAT, Result, Store,
    fields::{Field, parse_json, to_json},
};
use crate::domain::{
    controller_health::{ControllerEvent, ControllerHealth},
    finding::{Finding, Report},
    ids::Region,
};

/// The findings that belong to no region.
#[derive(Clone, Copy, strum::IntoStaticStr, strum::VariantArray)]
pub enum Topic {
    #[strum(serialize = "node-findings")]
    Nodes,
    #[strum(serialize = "record-findings")]
    Records,
    #[strum(serialize = "offering-findings")]
    Offerings,
    #[strum(serialize = "forgotten-findings")]
    Forgotten,
    #[strum(serialize = "spend-findings")]
    Spend,
    #[strum(serialize = "upkeep-findings")]
    Upkeep,
    #[strum(serialize = "access-findings")]
    Access,
}

impl Store {
    pub async fn findings(&self, topic: Topic) -> Result<Vec<Finding>> {
        let json: Field = self
            .redis
            .query(&Cmd::get(self.keys.named(topic.into())))
            .await?;
        Ok(parse_json(json.as_deref()).unwrap_or_default())
    }

    pub async fn save_findings(&self, topic: Topic, findings: &[Finding]) -> Result<()> {
        self.redis
            .query(&Cmd::set(self.keys.named(topic.into()), to_json(&findings)))
            .await
    }

    pub async fn report(&self, region: &Region) -> Result<Report> {
        let json: Field = self
            .redis
            .query(&Cmd::hget(self.keys.reports(), region.as_str()))
            .await?;
        Ok(parse_json(json.as_deref()).unwrap_or_default())
    }

    pub async fn reports(&self) -> Result<BTreeMap<Region, Report>> {
        let regions: Vec<String> = self.redis.query(&Cmd::hkeys(self.keys.reports())).await?;
        let mut reports = BTreeMap::new();
        // One at a time, since each can be large.
        for region in regions.into_iter().map(Region::new) {
            let report = self.report(&region).await?;
            reports.insert(region, report);
        }
        Ok(reports)
    }

    pub async fn save_report(&self, region: &Region, report: &Report) -> Result<()> {
        let save = if *report == Report::default() {
            Cmd::hdel(self.keys.reports(), region.as_str())
        } else {
            Cmd::hset(self.keys.reports(), region.as_str(), to_json(report))
        };
        self.redis.query(&save).await
    }

    /// By name.
    pub async fn controllers(&self) -> Result<BTreeMap<String, ControllerHealth>> {
        let stored = self.redis.scan_hash(&self.keys.controllers()).await?;
        let readable = stored
            .into_iter()
            .filter_map(|(name, json)| Some((name, parse_json(Some(json.as_bytes()))?)));
        Ok(readable.collect())
    }

    /// The next good pass is overdue after `overdue_after`.
    pub async fn record_controller(
        &self,
        name: &str,
        doing: &str,
        overdue_after: Duration,
        event: &ControllerEvent,
    ) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let (meta, json, now) = tokio::try_join!(
                tx.fields(tx.keys.meta(), &["format"]),
                tx.read::<Field>(Cmd::hget(tx.keys.controllers(), name)),
                tx.now(),
            )?;
            if meta.is("format", FORMAT) {
                let before = parse_json(json.as_deref());
                let health = ControllerHealth::after(before, event, doing, overdue_after, now);
                tx.write(Cmd::hset(tx.keys.controllers(), name, to_json(&health)));
            }
            Ok(())
        })
        .await
    }

    pub async fn forget_controller(&self, name: &str) -> Result<()> {
        self.redis
            .query(&Cmd::hdel(self.keys.controllers(), name))
            .await
    }
}
