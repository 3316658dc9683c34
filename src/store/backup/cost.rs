//! The ledger, the meters and the cap, in a backup.

use std::collections::BTreeMap;

use redis::Cmd;
use serde::{Deserialize, Serialize};

use super::{ENTRIES_AT_ONCE, Table};
use crate::{
    domain::{
        Millis,
        cost::{Rate, ledger::Ledger, meter::Meter},
        ids::MachineId,
    },
    store::{Result, Store, cost::meters, fields::to_json},
};

/// Strays are left out, since the reconciler finds them again.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedCosts {
    cap: Option<Rate>,
    /// When the ledger began, and how far it had come.
    booked: Option<(Millis, Millis)>,
    periods: BTreeMap<String, SavedPeriod>,
    meters: BTreeMap<MachineId, String>,
}

#[derive(Serialize, Deserialize)]
struct SavedPeriod {
    expires_at: Millis,
    entries: Table,
}

impl Store {
    /// The ledger's position is read after its entries. A booking in between is then left out, and
    /// is never made twice.
    pub(super) async fn export_costs(&self) -> Result<SavedCosts> {
        let read_periods = Cmd::zrange_withscores(self.keys.ledger_periods(), 0, -1);
        let mut names: Vec<(String, Millis)> = self.redis.query(&read_periods).await?;
        // The periods that are still being booked come last.
        names.sort();
        let mut periods = BTreeMap::new();
        for (name, expires_at) in names {
            let entries = self
                .redis
                .scan_hash(&self.keys.ledger_period(&name))
                .await?;
            let entries = entries.into_iter().collect();
            periods.insert(
                name,
                SavedPeriod {
                    expires_at,
                    entries,
                },
            );
        }
        let ledger = self.ledger().await?;
        let of_machines = self.meters().await?.of_machines.into_iter();
        Ok(SavedCosts {
            cap: self.spend().await?.cap,
            booked: ledger.map(|ledger| (ledger.began_at, ledger.booked_until)),
            periods,
            meters: of_machines
                .map(|(id, meter)| (id, meters::encode(&meter)))
                .collect(),
        })
    }

    /// Each meter starts again where the ledger had stopped.
    pub(super) async fn restore_costs(&self, saved: &SavedCosts) -> Result<()> {
        if let Some(Rate(cap)) = saved.cap {
            self.write(Cmd::hset(self.keys.spend(), "cap", cap)).await?;
        }
        for (name, period) in &saved.periods {
            self.write(Cmd::zadd(
                self.keys.ledger_periods(),
                name,
                period.expires_at,
            ))
            .await?;
            self.restore_table(self.keys.ledger_period(name), &period.entries)
                .await?;
        }
        let (began_at, booked_until) = saved.booked.unwrap_or_default();
        if saved.booked.is_some() {
            let ledger = Ledger {
                began_at,
                ..Ledger::begin(booked_until)
            };
            self.write(Cmd::set(self.keys.ledger(), to_json(&ledger)))
                .await?;
        }
        let all: Vec<_> = saved.meters.iter().collect();
        for batch in all.chunks(ENTRIES_AT_ONCE) {
            self.transact(|tx| async move {
                for (id, text) in batch {
                    let meter = meters::decode(text);
                    let since = meter.since.max(booked_until);
                    tx.set_meter(id.as_str(), &Meter { since, ..meter });
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }
}
