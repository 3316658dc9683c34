//! The rate budget that all processes share.

use std::time::Duration;

use crate::{
    domain::{Millis, millis},
    store::{Result, Store, redis::script::script},
};

script! {
    struct UseBudget<'a> {
        service: &'a str,
        interval_ms: u64,
        /// With this, no turn is booked.
        pause_ms: Option<u64>,
    }
    reply: Millis;
    lua: [include_str!("budget.lua")];
}

impl Store {
    /// Books a turn at the service, and says how long until it comes.
    pub async fn book_turn(&self, service: &str, interval: Duration) -> Result<Duration> {
        let interval_ms = interval
            .as_micros()
            .div_ceil(1000)
            .try_into()
            .unwrap_or(u64::MAX);
        let book = UseBudget {
            service,
            interval_ms,
            pause_ms: None,
        };
        self.redis.run(&book).await.map(Duration::from_millis)
    }

    /// Gives nobody a new turn at the service for `pause`, and then half as many for a while.
    pub async fn pause_turns(&self, service: &str, pause: Duration) -> Result<()> {
        let pause = UseBudget {
            service,
            interval_ms: 0,
            pause_ms: Some(millis(pause)),
        };
        self.redis.run(&pause).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use redis::Cmd;

    use super::*;
    use crate::store::test_rig::{HOUR, Rig};

    /// Books turns that are an hour apart, and gives the wait for each to the nearest hour.
    async fn book<const COUNT: usize>(store: &Store, service: &str) -> [u64; COUNT] {
        let mut hours = [0; COUNT];
        for hours in &mut hours {
            let wait = store.book_turn(service, HOUR).await.unwrap();
            *hours = (wait + HOUR / 2).as_secs() / HOUR.as_secs();
        }
        hours
    }

    #[tokio::test]
    async fn each_service_has_evenly_spaced_turns_of_its_own() {
        let Rig { store, .. } = &Rig::start().await;
        assert_eq!(book(store, "nova").await, [0, 1, 2]);
        assert_eq!(book(store, "neutron").await, [0, 1]);
    }

    #[tokio::test]
    async fn a_pause_puts_off_the_next_turn_and_halves_the_rate() {
        let Rig { store, .. } = &Rig::start().await;
        store.pause_turns("nova", HOUR * 5).await.unwrap();
        assert_eq!(book(store, "nova").await, [5, 7]);
        store.pause_turns("nova", HOUR).await.unwrap();
        assert_eq!(
            book(store, "nova").await,
            [9, 11],
            "a shorter pause brings no turn forward"
        );
        assert_eq!(book(store, "neutron").await, [0, 1]);
    }

    #[tokio::test]
    async fn the_rate_stays_halved_for_half_a_minute_after_a_pause() {
        let Rig { store, .. } = &Rig::start().await;
        store.pause_turns("nova", HOUR).await.unwrap();
        let key = format!("{}budget", store.keys.prefix());
        let read = Cmd::hmget(&key, &["nova", "nova:slow"]);
        let (resume_at, slow_until): (Millis, Millis) = store.redis.query(&read).await.unwrap();
        assert_eq!(slow_until - resume_at, 30_000);

        let long_ago = Cmd::hset_multiple(&key, &[("nova", 1), ("nova:slow", 30_001)]);
        store.redis.query::<()>(&long_ago).await.unwrap();
        assert_eq!(
            book(store, "nova").await,
            [0, 1, 2],
            "unused turns are not saved up"
        );
    }
}
