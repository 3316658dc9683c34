//! Retries with exponential backoff and jitter.
//!
//! This is the only user of the `backoff` crate, which is no longer maintained.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as Pauses};
use futures::TryFutureExt;

/// Callers that failed together must not all come back together.
const JITTER: f64 = 0.3;
/// A pause has long since reached its limit after this many doublings.
const MAX_DOUBLINGS: u32 = 32;

/// For a request that Redis did not take, as during a restart or a failover.
pub const WHILE_REDIS_IS_AWAY: Backoff = Backoff {
    first: Duration::from_millis(10),
    longest: Duration::from_millis(200),
};

/// Pauses that double.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Runs `attempt` until it succeeds, or until `should_retry` refuses its error.
    pub async fn retry<T, E, F: Future<Output = std::result::Result<T, E>>>(
        self,
        mut attempt: impl FnMut() -> F,
        should_retry: impl Fn(&E) -> bool,
    ) -> std::result::Result<T, E> {
        let classify = |error| {
            if should_retry(&error) {
                backoff::Error::transient(error)
            } else {
                backoff::Error::permanent(error)
            }
        };
        backoff::future::retry(self.policy(), || attempt().map_err(&classify)).await
    }

    /// The pause after that many failures in a row, for a caller that keeps the count itself.
    pub fn pause_after(self, failures: u32) -> Duration {
        let mut policy = self.policy();
        let pauses = (0..failures.clamp(1, MAX_DOUBLINGS)).filter_map(|_| policy.next_backoff());
        pauses.last().unwrap_or(self.longest)
    }

    fn policy(self) -> Jittered {
        let doubling = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first)
            .with_max_interval(self.longest.max(self.first))
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        Jittered(doubling)
    }
}

/// The crate's own jitter comes from an older `rand`, which the simulation cannot seed.
struct Jittered(ExponentialBackoff);

impl Pauses for Jittered {
    fn next_backoff(&mut self) -> Option<Duration> {
        let factor = rand::random_range(1.0 - JITTER..1.0 + JITTER);
        Some(self.0.next_backoff()?.mul_f64(factor))
    }
}
