//! What operators have ordered about rolls.

use std::collections::{BTreeMap, HashMap};

use redis::Cmd;

use super::{UpkeepChange, decommission};
use crate::{
    domain::{
        ids::{ClusterId, MachineId},
        machine::{Binding, Host},
        orders::{Order, RollScope, UpkeepFacts},
        upkeep::{RollOrder, Upkeep},
    },
    store::{
        Result, Store,
        audit::{AuditEntry, PROVIDER_AUTHOR},
        fields::{Field, parse_json},
        transaction::Transaction,
    },
};

#[derive(Clone, Default, PartialEq)]
pub struct UpkeepOrders {
    pub rolls: HashMap<MachineId, RollOrder>,
    /// A roll that stops by itself has a pause too.
    pub pauses: BTreeMap<RollScope, AuditEntry>,
    pub decommission: Option<AuditEntry>,
}

impl UpkeepOrders {
    /// Who paused the cluster's roll and why, as in "paused by ann: the launch". With no cluster,
    /// only a pause of every roll counts.
    pub fn pause_in_words(&self, cluster: Option<&ClusterId>) -> Option<String> {
        let own = cluster.and_then(|cluster| self.pause_of(cluster));
        let entry = own.or(self.pauses.get(&RollScope::Everywhere))?;
        Some(if entry.who == PROVIDER_AUTHOR {
            format!("stopped, since {}", entry.why)
        } else {
            format!("paused by {}: {}", entry.who, entry.why)
        })
    }

    pub fn has_stopped_itself(&self, cluster: &ClusterId) -> bool {
        self.pause_of(cluster)
            .is_some_and(|entry| entry.who == PROVIDER_AUTHOR)
    }

    fn pause_of(&self, cluster: &ClusterId) -> Option<&AuditEntry> {
        self.pauses.get(&RollScope::Cluster(cluster.clone()))
    }
}

impl Store {
    pub async fn upkeep_orders(&self) -> Result<UpkeepOrders> {
        let rolls = self
            .redis
            .scan_hash(&self.keys.roll_orders())
            .await?
            .into_iter();
        let pauses = self.entries_in(&self.keys.roll_pauses()).await?.into_iter();
        Ok(UpkeepOrders {
            rolls: rolls
                .filter_map(|(id, json)| {
                    Some((MachineId::new(id), parse_json(Some(json.as_bytes()))?))
                })
                .collect(),
            pauses: pauses
                .map(|(field, entry)| (scope_of(field), entry))
                .collect(),
            decommission: self.decommission_order().await?,
        })
    }

    /// Does nothing if the machine has had another order since this one was read.
    pub async fn forget_roll_order(&self, id: &MachineId, as_read: &RollOrder) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            if read_roll_order(&tx, id).await?.as_ref() == Some(as_read) {
                tx.write(Cmd::hdel(tx.keys.roll_orders(), id.as_str()));
            }
            Ok(())
        })
        .await
    }
}

/// No cluster has an empty id.
fn field_of(scope: &RollScope) -> &str {
    match scope {
        RollScope::Everywhere => "",
        RollScope::Cluster(cluster) => cluster.as_str(),
    }
}

fn scope_of(field: String) -> RollScope {
    if field.is_empty() {
        RollScope::Everywhere
    } else {
        RollScope::Cluster(ClusterId::new(field))
    }
}

pub fn pause(tx: &Transaction, scope: &RollScope, entry_json: &str) {
    tx.write(Cmd::hset(
        tx.keys.roll_pauses(),
        field_of(scope),
        entry_json,
    ));
}

pub fn resume(tx: &Transaction, scopes: &[RollScope]) {
    for scope in scopes {
        tx.write(Cmd::hdel(tx.keys.roll_pauses(), field_of(scope)));
    }
}

async fn read_roll_order(tx: &Transaction, id: &MachineId) -> Result<Option<RollOrder>> {
    let json: Field = tx
        .read(Cmd::hget(tx.keys.roll_orders(), id.as_str()))
        .await?;
    Ok(parse_json(json.as_deref()))
}

/// Once a pause or a cancel has been acknowledged, no machine may begin to leave.
pub(super) async fn are_unchanged(tx: &Transaction, change: &UpkeepChange<'_>) -> Result<bool> {
    let orders = change.orders;
    for scope in [
        RollScope::Everywhere,
        RollScope::Cluster(change.cluster.clone()),
    ] {
        let is_paused: bool = tx
            .read(Cmd::hexists(tx.keys.roll_pauses(), field_of(&scope)))
            .await?;
        if is_paused != orders.pauses.contains_key(&scope) {
            return Ok(false);
        }
    }
    for action in change.actions {
        let id = &action.machine.id;
        if read_roll_order(tx, id).await?.as_ref() != orders.rolls.get(id) {
            return Ok(false);
        }
    }
    Ok(decommission::is_under_way(tx).await? == orders.decommission.is_some())
}

pub async fn read_facts(tx: &Transaction, order: &Order, id: &MachineId) -> Result<UpkeepFacts> {
    let record = tx.fields(tx.keys.machine(id), &["host", "binding"]).await?;
    let paused: Vec<String> = tx.read(Cmd::hkeys(tx.keys.roll_pauses())).await?;
    let mut has_roll = false;
    // Neither of these is watched, since both change all the time.
    if let Order::PauseRoll {
        cluster: Some(cluster),
    } = order
    {
        let json: Field = tx
            .unwatched
            .query(&Cmd::hget(tx.keys.upkeep(), cluster.as_str()))
            .await?;
        has_roll =
            parse_json::<Upkeep>(json.as_deref()).is_some_and(|upkeep| upkeep.roll.is_some());
    }
    let machines = tx.unwatched.query(&Cmd::scard(tx.keys.occupied())).await?;
    Ok(UpkeepFacts {
        server: record.json("host").map(|host: Host| host.server),
        cluster: record
            .json("binding")
            .map(|binding: Binding| binding.cluster),
        roll_order: read_roll_order(tx, id).await?,
        paused_rolls: paused.into_iter().map(scope_of).collect(),
        has_roll,
        is_decommissioning: decommission::is_under_way(tx).await?,
        machines,
    })
}
