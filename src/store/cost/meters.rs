//! The meters' stored form, and the writes to them that no operation makes.

use std::collections::HashMap;

use redis::Cmd;

use crate::{
    domain::{
        Millis,
        cost::{
            Rate,
            meter::{Meter, MeterState},
        },
        ids::{MachineId, Region, ServerId},
        machine::{Host, Machine},
    },
    store::{Result, Store, fields::to_json, transaction::Transaction},
};

const STRAY_PREFIX: &str = "stray:";

#[derive(Default)]
pub struct Meters {
    pub of_machines: HashMap<MachineId, Meter>,
    pub of_strays: HashMap<(Region, ServerId), Meter>,
}

/// As `meters.lua` reads it.
pub fn encode(Meter { since, state }: &Meter) -> String {
    match state {
        MeterState::Launching(rate) => format!("{since} {} launching", rate.0),
        MeterState::Running(rate, account) => format!("{since} {} {}", rate.0, to_json(account)),
        MeterState::Stopped => format!("{since} 0 stopped"),
    }
}

/// A meter that cannot be read books nothing.
pub fn decode(text: &str) -> Meter {
    let parsed = || {
        let (since, rest) = text.split_once(' ')?;
        let (rate, account) = rest.split_once(' ')?;
        let rate = Rate(rate.parse().ok()?);
        let state = match serde_json::from_str(account) {
            Ok(account) => MeterState::Running(rate, account),
            Err(_) if account == "launching" => MeterState::Launching(rate),
            Err(_) => MeterState::Stopped,
        };
        Some(Meter {
            since: since.parse().ok()?,
            state,
        })
    };
    parsed().unwrap_or(Meter::stopped(0))
}

fn stray_id(region: &Region, server: &ServerId) -> String {
    format!("{STRAY_PREFIX}{region}:{server}")
}

impl Store {
    pub async fn meters(&self) -> Result<Meters> {
        let mut meters = Meters::default();
        for (id, text) in self.redis.scan_hash(&self.keys.meters()).await? {
            let stray = id
                .strip_prefix(STRAY_PREFIX)
                .and_then(|rest| rest.rsplit_once(':'));
            match stray {
                Some((region, server)) => {
                    let key = (Region::new(region), ServerId::new(server));
                    meters.of_strays.insert(key, decode(&text))
                }
                None => meters.of_machines.insert(MachineId::new(id), decode(&text)),
            };
        }
        Ok(meters)
    }

    /// Brings the meter into line with the record, unless the machine has moved since it was read.
    pub async fn correct_meter(&self, machine: &Machine) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let id = &machine.id;
            let (current, now) = tokio::try_join!(read_meter(&tx, id), tx.now())?;
            if let Some(meter) = Meter::correction(current.as_ref(), machine, &self.provider, now)
                && tx.is_unmoved(machine).await?
            {
                tx.set_meter(id.as_str(), &meter);
            }
            Ok(())
        })
        .await
    }

    /// For a server that someone else deleted, at that time or else now. It does nothing if the machine
    /// has another server by now.
    pub async fn stop_meter(
        &self,
        id: &MachineId,
        server: &ServerId,
        at: Option<Millis>,
    ) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let record = tx.fields(tx.keys.machine(id), &["host"]).await?;
            if record
                .json("host")
                .is_some_and(|host: Host| host.server == *server)
            {
                // `meters.lua` clamps a future time to now.
                tx.set_meter(id.as_str(), &Meter::stopped(at.unwrap_or(Millis::MAX)));
            }
            Ok(())
        })
        .await
    }

    /// For a server that Nova has just shown. It may have been taken for gone.
    pub async fn restart_meter(&self, machine: &Machine) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            if let Some(Meter {
                since,
                state: MeterState::Stopped,
            }) = read_meter(&tx, &machine.id).await?
                && tx.is_unmoved(machine).await?
            {
                replace_meter(&tx, machine, &self.provider, since);
            }
            Ok(())
        })
        .await
    }

    /// Removes the meter of a machine that is free or gone.
    pub async fn remove_orphaned_meter(&self, id: &MachineId) -> Result<()> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let is_occupied: bool = tx
                .read(Cmd::sismember(tx.keys.occupied(), id.as_str()))
                .await?;
            if !is_occupied {
                tx.remove_meter(id.as_str(), tx.now().await?);
            }
            Ok(())
        })
        .await
    }

    /// A stopped meter is removed.
    pub async fn set_stray_meter(
        &self,
        region: &Region,
        server: &ServerId,
        meter: &Meter,
    ) -> Result<()> {
        let id = &stray_id(region, server);
        self.transact(|tx| async move {
            tx.allow_when_full();
            match meter.state {
                MeterState::Stopped => tx.remove_meter(id, meter.since),
                _ => tx.set_meter(id, meter),
            }
            Ok(())
        })
        .await
    }
}

async fn read_meter(tx: &Transaction, id: &MachineId) -> Result<Option<Meter>> {
    let text: Option<String> = tx.read(Cmd::hget(tx.keys.meters(), id.as_str())).await?;
    Ok(text.as_deref().map(decode))
}

/// Gives the machine the meter that its record calls for. Its server may have been a stray.
pub(in crate::store) fn replace_meter(
    tx: &Transaction,
    machine: &Machine,
    provider: &str,
    since: Millis,
) {
    tx.remove_meter(machine.id.as_str(), since);
    if let Some(host) = machine.phase.host() {
        tx.remove_meter(&stray_id(&machine.spec.region, &host.server), since);
    }
    if let Some(meter) = Meter::of_record(machine, provider, since) {
        tx.set_meter(machine.id.as_str(), &meter);
    }
}
