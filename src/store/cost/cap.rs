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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        domain::{
            cost::{Account, Usage, meter::MeterState},
            ids::OfferingId,
        },
        store::{
            operations::{Checkpoint, Written},
            test_rig::{HOUR, Rig},
        },
    };

    async fn leases<const COUNT: usize>(cap: Option<Rate>) -> (Rig, [Lease; COUNT]) {
        let rig = Rig::with_creates(COUNT.try_into().unwrap(), cap).await;
        let mut leases = Vec::new();
        while let Some(claim) = rig.claim("worker", HOUR).await {
            leases.push(claim.lease);
        }
        (rig, leases.try_into().unwrap())
    }

    fn launching(rate: i64) -> Meter {
        Meter {
            since: 1,
            state: MeterState::Launching(Rate(rate)),
        }
    }

    /// The answer, and the total after it.
    async fn reserve(store: &Store, lease: &Lease, rate: i64) -> (Reservation, i64) {
        let answer = store.reserve_spend(lease, &launching(rate)).await.unwrap();
        (answer, store.spend().await.unwrap().total.0)
    }

    async fn set_meter(store: &Store, lease: &Lease, meter: Meter) {
        let checkpoint = Checkpoint {
            meter: Some(meter),
            ..Checkpoint::default()
        };
        assert_eq!(store.save(lease, &checkpoint).await.unwrap(), Written::Yes);
    }

    #[tokio::test]
    async fn the_cap_can_be_filled_exactly_and_no_further() {
        let (Rig { store, .. }, [first, second]) = &leases(Some(Rate(100))).await;
        store.mark_spend_counted().await.unwrap();
        assert_eq!(reserve(store, first, 101).await, (Reservation::Refused, 0));
        assert_eq!(reserve(store, first, 60).await, (Reservation::Granted, 60));
        assert_eq!(reserve(store, second, 41).await, (Reservation::Refused, 60));
        assert_eq!(
            reserve(store, second, 40).await,
            (Reservation::Granted, 100)
        );
        assert_eq!(reserve(store, first, 60).await, (Reservation::Granted, 100));
    }

    #[tokio::test]
    async fn a_server_that_is_gone_gives_its_room_back_and_must_ask_for_it_again() {
        let (Rig { store, .. }, [first, second]) = &leases(Some(Rate(100))).await;
        store.mark_spend_counted().await.unwrap();
        assert_eq!(reserve(store, first, 60).await, (Reservation::Granted, 60));
        set_meter(store, first, Meter::stopped(2)).await;
        assert_eq!(reserve(store, second, 70).await, (Reservation::Granted, 70));
        assert_eq!(reserve(store, first, 60).await, (Reservation::Refused, 70));
        assert_eq!(reserve(store, first, 30).await, (Reservation::Granted, 100));
    }

    #[tokio::test]
    async fn the_total_follows_a_servers_price_until_the_server_is_gone() {
        let (Rig { store, .. }, [lease]) = &leases(None).await;
        let running = |rate| {
            let account = Account {
                usage: Usage::Idle,
                cluster: None,
                offering: OfferingId::new("any"),
            };
            Meter {
                since: 1,
                state: MeterState::Running(Rate(rate), account),
            }
        };
        for (meter, total) in [
            (running(60), 60),
            (running(80), 80),
            (Meter::stopped(2), 0),
            (running(80), 0),
        ] {
            set_meter(store, lease, meter).await;
            assert_eq!(store.spend().await.unwrap().total, Rate(total));
        }
    }

    #[tokio::test]
    async fn a_server_that_costs_nothing_is_launched_even_above_the_cap() {
        let (Rig { store, .. }, [dear, free]) = &leases(Some(Rate(100))).await;
        store.mark_spend_counted().await.unwrap();
        set_meter(store, dear, launching(150)).await;
        assert_eq!(reserve(store, free, 0).await, (Reservation::Granted, 150));
    }

    #[tokio::test]
    async fn only_a_cap_waits_for_the_servers_to_be_counted() {
        for (cap, answer) in [
            (Some(Rate(100)), Reservation::Uncounted),
            (None, Reservation::NoCap),
        ] {
            let (Rig { store, .. }, [lease]) = &leases(cap).await;
            assert_eq!(reserve(store, lease, 1).await, (answer, 0));
        }
    }
}
