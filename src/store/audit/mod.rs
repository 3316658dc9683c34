//! The audit trail: operators' orders, and what the provider did by itself.

mod facts;
pub mod orders;
pub mod receipts;

use std::collections::BTreeMap;

use redis::Cmd;
use serde::{Deserialize, Serialize};

use super::{
    Result, Store,
    fields::{Field, parse_json, to_json},
    transaction::Transaction,
};
use crate::domain::{Millis, ids::MachineId, lifecycle::WorkflowKind, safety::Permit};

const MAX_ENTRIES: isize = 10_000;
/// The `who` of what the provider does by itself.
pub(super) const PROVIDER_AUTHOR: &str = "bigfleet-ovh";

/// A hold or a pause is stored as the entry that made it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEntry {
    pub at: Millis,
    pub who: String,
    pub why: String,
    pub action: String,
    pub subject: String,
    pub effect: String,
}

impl AuditEntry {
    /// It has no time, so that a deed that is tried again makes the same entry.
    pub(super) fn by_provider(
        action: &str,
        subject: &impl ToString,
        why: String,
        effect: &str,
    ) -> Self {
        Self {
            at: 0,
            who: PROVIDER_AUTHOR.into(),
            why,
            action: action.into(),
            subject: subject.to_string(),
            effect: effect.into(),
        }
    }
}

/// The provider has a trail of its own, so that its entries push out no operator's order.
/// An entry is written once, however often its deed is tried.
pub(super) async fn write_own_entry(tx: &Transaction, entry: &AuditEntry) -> Result<()> {
    let key = tx.keys.own_audit();
    let now = tx.now().await?;
    tx.write(
        redis::cmd("ZADD")
            .arg(&key)
            .arg("NX")
            .arg(now)
            .arg(to_json(entry))
            .take(),
    );
    tx.write(Cmd::zremrangebyrank(key, 0, -MAX_ENTRIES - 1));
    Ok(())
}

impl Store {
    /// The latest `limit` orders, and as many of the provider's own entries. Newest first.
    pub async fn audit_trail(&self, limit: isize) -> Result<Vec<AuditEntry>> {
        let orders: Vec<Field> = self
            .redis
            .query(&Cmd::lrange(self.keys.operators_audit(), -limit, -1))
            .await?;
        let own: Vec<(Field, Millis)> = self
            .redis
            .query(&Cmd::zrange_withscores(self.keys.own_audit(), -limit, -1))
            .await?;

        let mut entries: Vec<AuditEntry> = orders
            .iter()
            .filter_map(|json| parse_json(json.as_deref()))
            .collect();
        for (json, at) in own {
            entries.extend(parse_json(json.as_deref()).map(|entry| AuditEntry { at, ..entry }));
        }
        entries.sort_by_key(|entry| entry.at);
        entries.reverse();
        Ok(entries)
    }

    /// Comes before the deletion, so that none is ever missing from the trail.
    pub async fn record_deletion(&self, machine: &MachineId, permit: &Permit) -> Result<()> {
        let why = format!("server {}: {}", permit.server(), permit.reason());
        let effect = "asks Nova to delete the server";
        self.record_own(&AuditEntry::by_provider(
            "delete-server",
            machine,
            why,
            effect,
        ))
        .await
    }

    pub async fn record_rebuild(&self, machine: &MachineId, permit: &Permit) -> Result<()> {
        let why = format!(
            "server {}: it moves to another cluster, and {}",
            permit.server(),
            permit.reason()
        );
        let effect = "asks Nova to give the server a new disk";
        self.record_own(&AuditEntry::by_provider(
            "rebuild-server",
            machine,
            why,
            effect,
        ))
        .await
    }

    async fn record_own(&self, entry: &AuditEntry) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            tx.make_durable();
            write_own_entry(&tx, entry).await
        })
        .await
    }

    pub async fn holds(&self) -> Result<BTreeMap<MachineId, AuditEntry>> {
        let holds = self.entries_in(&self.keys.holds()).await?.into_iter();
        Ok(holds
            .map(|(id, entry)| (MachineId::new(id), entry))
            .collect())
    }

    pub async fn pauses(&self) -> Result<BTreeMap<WorkflowKind, AuditEntry>> {
        let pauses = self.entries_in(&self.keys.pauses()).await?.into_iter();
        Ok(pauses
            .filter_map(|(name, entry)| Some((name.parse().ok()?, entry)))
            .collect())
    }

    pub(super) async fn entries_in(&self, key: &str) -> Result<Vec<(String, AuditEntry)>> {
        let stored = self.redis.scan_hash(key).await?.into_iter();
        let entries = stored
            .map(|(name, json)| (name, parse_json(Some(json.as_bytes())).unwrap_or_default()));
        Ok(entries.collect())
    }
}
