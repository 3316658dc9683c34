//! Lets callers share a wait, such as one for Redis's disk.
//!
//! A round covers only the writes that ended before it began. So a caller may not join the round
//! that is under way, as it would with a cache. It shares the next round.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

use crate::store::Result;

pub struct SharedRounds<S> {
    begun: AtomicU64,
    latest: Mutex<Round<S>>,
}

struct Round<S> {
    number: u64,
    outcome: Result<()>,
    /// What a round works with.
    state: S,
}

impl<S> SharedRounds<S> {
    pub fn new(state: S) -> Self {
        Self {
            begun: AtomicU64::new(0),
            latest: Mutex::new(Round {
                number: 0,
                outcome: Ok(()),
                state,
            }),
        }
    }

    /// The outcome of a round that began after this call. It runs `round` if nobody else has.
    pub async fn next_round(&self, round: impl AsyncFnOnce(&mut S) -> Result<()>) -> Result<()> {
        let begun_before_us = self.begun.load(Ordering::SeqCst);
        let mut latest = self.latest.lock().await;
        if latest.number <= begun_before_us {
            let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            latest.outcome = round(&mut latest.state).await;
            latest.number = number;
        }
        latest.outcome.clone()
    }
}
