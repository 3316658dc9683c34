//! The rate budget that all processes share.

use std::time::Duration;

use crate::{
    domain::millis,
    store::{Result, Store, scripts},
};

impl Store {
    /// Books a turn at `api`, and says how long until it comes.
    pub async fn book_turn(&self, api: &str, interval: Duration) -> Result<Duration> {
        self.run(
            &scripts::BUDGET,
            (api, interval.as_micros().div_ceil(1000), 0),
        )
        .await
        .map(Duration::from_millis)
    }

    /// Gives nobody a new turn at `api` for `pause`, and then fewer for a while.
    pub async fn yield_turns(&self, api: &str, pause: Duration) -> Result<()> {
        self.run(&scripts::BUDGET, (api, 0, millis(pause).max(1)))
            .await
    }
}
