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
