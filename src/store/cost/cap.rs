//! The spend cap, which every Create asks before it launches.

use redis::Cmd;
use serde::Deserialize;

use super::{METERS_LUA, meters};
use crate::{
    domain::cost::{Rate, Spend, meter::Meter},
    store::{Result, Store, operations::Lease, redis::script::script},
};

script! {
    struct Reserve<'a> {
        operation: &'a str,
        lease: &'a str,
        machine: &'a str,
        meter: &'a str,
    }
    reply: Reservation;
    lua: [METERS_LUA, include_str!("reserve.lua")];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reservation {
    NoCap,
    Granted,
    Refused,
    /// The servers that an earlier version launched have no meters yet.
    Uncounted,
    StaleLease,
}

impl Store {
    /// Asking again for the same machine takes no more room.
    pub async fn reserve_spend(&self, lease: &Lease, launching: &Meter) -> Result<Reservation> {
        let reserve = Reserve {
            operation: lease.operation.as_str(),
            lease: &lease.token,
            machine: lease.machine.as_str(),
            meter: &meters::encode(launching),
        };
        let link = self.redis.link().await?;
        let reservation = self.redis.run_on(&link, &reserve).await?;
        if reservation == Reservation::Granted {
            self.redis.await_writes(&link).await?;
        }
        Ok(reservation)
    }

    pub async fn spend(&self) -> Result<Spend> {
        let link = self.redis.link().await?;
        let stored = link.fields(self.keys.spend(), &["total", "cap"]).await?;
        Ok(Spend {
            total: Rate(stored.parse("total").unwrap_or(0)),
            cap: stored.parse("cap").map(Rate),
        })
    }

    /// Says that every server has a meter. Until then, a cap allows no launch.
    pub async fn mark_spend_counted(&self) -> Result<()> {
        let mark = Cmd::hset_nx(self.keys.spend(), "counted", 1);
        self.redis.query(&mark).await
    }
}
