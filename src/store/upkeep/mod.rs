//! Each cluster's repairs and roll.

pub mod decommission;
pub mod orders;

use std::collections::BTreeMap;

use redis::Cmd;

use super::{
    Result, Store,
    audit::{self, AuditEntry},
    fields::{Field, as_text, parse_json, to_json},
    operations::unasked,
    transaction::Transaction,
};
use crate::domain::{
    build::OutdatedCounts,
    ids::{ClusterId, MachineId},
    lifecycle::{CallKind, WorkflowKind},
    machine::{Host, Removal, RemovalReason},
    operation::StoredInput,
    orders::RollScope,
    upkeep::{Action, ActionKind, EvictionPermission, Reboot, Upkeep},
};

#[derive(Clone, Default)]
pub struct StoredUpkeep {
    pub upkeep: Upkeep,
    /// As stored, for the compare-and-set.
    json: Option<String>,
}

/// What one pass of the leader has decided for a cluster.
pub struct UpkeepChange<'a> {
    pub cluster: &'a ClusterId,
    pub as_read: &'a StoredUpkeep,
    /// The orders that the decision rests on.
    pub orders: &'a orders::UpkeepOrders,
    pub upkeep: &'a Upkeep,
    pub actions: &'a [Action<'a>],
    pub stop: Option<&'a str>,
}

impl Store {
    pub async fn upkeeps(&self) -> Result<BTreeMap<ClusterId, StoredUpkeep>> {
        let stored = self.redis.scan_hash(&self.keys.upkeep()).await?.into_iter();
        let upkeeps = stored.map(|(cluster, json)| {
            let upkeep = parse_json(Some(json.as_bytes())).unwrap_or_default();
            (
                ClusterId::new(cluster),
                StoredUpkeep {
                    upkeep,
                    json: Some(json),
                },
            )
        });
        Ok(upkeeps.collect())
    }

    pub async fn eviction_permission(
        &self,
        cluster: &ClusterId,
        machine: &MachineId,
    ) -> Result<EvictionPermission> {
        let json: Field = self
            .redis
            .query(&Cmd::hget(self.keys.upkeep(), cluster.as_str()))
            .await?;
        let upkeep: Upkeep = parse_json(json.as_deref()).unwrap_or_default();
        let leaving = upkeep.leaving.get(machine);
        Ok(leaving.map(|leaving| leaving.eviction).unwrap_or_default())
    }

    pub async fn withdraw_eviction(&self, cluster: &ClusterId, machine: &MachineId) -> Result<()> {
        self.edit_upkeep(cluster, |upkeep| upkeep.withdraw_eviction(machine))
            .await
    }

    /// Stores the record and begins its actions, or does nothing and returns false if anything that
    /// the decision rests on has changed.
    pub async fn change_upkeep(&self, change: &UpkeepChange<'_>) -> Result<bool> {
        let cluster = change.cluster;
        self.transact(|tx| async move {
            tx.allow_when_full();
            let json: Field = tx
                .read(Cmd::hget(tx.keys.upkeep(), cluster.as_str()))
                .await?;
            if as_text(json.as_deref()) != change.as_read.json
                || !orders::are_unchanged(&tx, change).await?
            {
                return Ok(false);
            }
            for action in change.actions {
                if !unasked::is_unheld_and_unmoved(&tx, action.machine).await? {
                    return Ok(false);
                }
            }
            for action in change.actions {
                tx.make_durable();
                begin(&tx, &change.as_read.upkeep, action).await?;
            }
            if let Some(why) = change.stop {
                let effect = "pauses the cluster's roll";
                let entry = AuditEntry {
                    at: tx.now().await?,
                    ..AuditEntry::by_provider("pause-roll", cluster, why.into(), effect)
                };
                orders::pause(&tx, &RollScope::Cluster(cluster.clone()), &to_json(&entry));
                audit::write_own_entry(&tx, &entry).await?;
            } else if change.upkeep.roll.is_none() && change.orders.has_stopped_itself(cluster) {
                orders::resume(&tx, &[RollScope::Cluster(cluster.clone())]);
            }
            write(&tx, cluster, change.upkeep);
            Ok(true)
        })
        .await
    }

    pub async fn note_reboot_sent(&self, cluster: &ClusterId, machine: &MachineId) -> Result<()> {
        let note = |upkeep: &mut Upkeep| upkeep.set_reboot(machine, Reboot::Sent { waited_ms: 0 });
        self.edit_upkeep(cluster, note).await
    }

    async fn edit_upkeep(&self, cluster: &ClusterId, edit: impl Fn(&mut Upkeep)) -> Result<()> {
        let edit = &edit;
        self.transact(|tx| async move {
            tx.allow_when_full();
            let json: Field = tx
                .read(Cmd::hget(tx.keys.upkeep(), cluster.as_str()))
                .await?;
            if let Some(mut upkeep) = parse_json::<Upkeep>(json.as_deref()) {
                edit(&mut upkeep);
                write(&tx, cluster, &upkeep);
            }
            Ok(())
        })
        .await
    }

    pub async fn outdated_counts(&self) -> Result<OutdatedCounts> {
        let json: Field = self
            .redis
            .query(&Cmd::get(self.keys.outdated_counts()))
            .await?;
        Ok(parse_json(json.as_deref()).unwrap_or_default())
    }

    /// Writes only a change.
    pub async fn save_outdated_counts(&self, counts: &OutdatedCounts) -> Result<()> {
        if self.outdated_counts().await? == *counts {
            return Ok(());
        }
        self.redis
            .query(&Cmd::set(self.keys.outdated_counts(), to_json(counts)))
            .await
    }
}

fn write(tx: &Transaction, cluster: &ClusterId, upkeep: &Upkeep) {
    tx.write(if *upkeep == Upkeep::default() {
        Cmd::hdel(tx.keys.upkeep(), cluster.as_str())
    } else {
        Cmd::hset(tx.keys.upkeep(), cluster.as_str(), to_json(upkeep))
    });
}

/// A reboot has only its audit entry here. The caller sends the request once this has committed.
async fn begin(tx: &Transaction, before: &Upkeep, action: &Action<'_>) -> Result<()> {
    let id = &action.machine.id;
    let (name, effect) = match action.kind {
        ActionKind::Reboot if before.has_decided_reboot(id) => return Ok(()),
        ActionKind::Reboot => ("reboot-server", "asks Nova to reboot the server"),
        ActionKind::Replace(reason) => {
            begin_replace(tx, action, reason);
            (reason.into(), "drains it, and deletes its server")
        }
    };
    // With its time, so that a second reboot for the same cause has an entry too.
    let entry = AuditEntry {
        at: tx.now().await?,
        ..AuditEntry::by_provider(name, id, action.why.clone(), effect)
    };
    audit::write_own_entry(tx, &entry).await
}

fn begin_replace(tx: &Transaction, action: &Action<'_>, reason: RemovalReason) {
    let id = &action.machine.id;
    let removal = Removal {
        reason,
        why: action.why.clone(),
        has_left_cluster: false,
    };
    if let Some(host) = action.machine.phase.host() {
        let host = Host {
            removal: Some(removal),
            ..host.clone()
        };
        tx.set_host(id, Some(&to_json(&host)));
    }
    unasked::begin(
        tx,
        id,
        WorkflowKind::Replace,
        CallKind::Drain,
        &StoredInput::default(),
    );
}
