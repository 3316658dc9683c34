//! An operation's time and its deadline.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::time::Instant;

use crate::domain::{
    Millis, elapsed, millis,
    operation::{Delay, Extensions},
};

/// How often the deadline moves during a wait that it does not count.
const UNCOUNTED_STRIDE: Duration = Duration::from_millis(100);

tokio::task_local! {
    /// The running operation's clock, so that the rate budget can give back the time that it takes.
    pub static CLOCK: Clock;
}

/// Redis's clock, carried forward from the claim.
#[derive(Clone)]
pub struct Clock {
    claimed_at: Millis,
    claimed_here_at: Instant,
    deadline_at_claim: Option<Millis>,
    /// Those since the claim.
    extensions: Arc<Mutex<Extensions>>,
}

impl Clock {
    pub fn new(claimed_at: Millis, deadline: Option<Millis>) -> Self {
        Self {
            claimed_at,
            claimed_here_at: Instant::now(),
            deadline_at_claim: deadline,
            extensions: Arc::default(),
        }
    }

    pub fn now(&self) -> Millis {
        self.claimed_at + millis(self.claimed_here_at.elapsed())
    }

    pub fn since(&self, then: Millis) -> Duration {
        elapsed(then, self.now())
    }

    pub fn deadline(&self) -> Option<Millis> {
        Some(self.deadline_at_claim? + self.lock_extensions().values().sum::<Millis>())
    }

    /// The deadline, and how far it has moved since the claim for each reason.
    pub fn deadline_and_extensions(&self) -> (Option<Millis>, Extensions) {
        (self.deadline(), self.lock_extensions().clone())
    }

    pub fn remaining(&self) -> Option<Duration> {
        Some(elapsed(self.now(), self.deadline()?))
    }

    /// `limit`, or that share of the time that is left if this is shorter.
    pub fn at_most_share_of_remaining(&self, limit: Duration, divisor: u32) -> Duration {
        self.remaining()
            .map_or(limit, |remaining| limit.min(remaining / divisor))
    }

    pub fn move_deadline(&self, why: Delay, by: Duration) {
        if self.deadline_at_claim.is_some() && millis(by) > 0 {
            *self.lock_extensions().entry(why.to_string()).or_default() += millis(by);
        }
    }

    /// Moves the deadline as the wait goes on, so that the deadline cannot end the wait.
    pub async fn without_counting<T>(&self, why: Delay, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        loop {
            match tokio::time::timeout(UNCOUNTED_STRIDE, &mut wait).await {
                Ok(ended) => return ended,
                Err(_) => self.move_deadline(why, UNCOUNTED_STRIDE),
            }
        }
    }

    /// Never ends if there is no deadline.
    pub async fn deadline_passed(&self) {
        loop {
            match self.remaining() {
                Some(Duration::ZERO) => return,
                Some(remaining) => tokio::time::sleep(remaining).await,
                None => std::future::pending().await,
            }
        }
    }

    fn lock_extensions(&self) -> MutexGuard<'_, Extensions> {
        self.extensions
            .lock()
            .expect("no holder of this lock panics")
    }
}
