//! Keeps requests that are late for their turns, after a slow disk or a busy core, from leaving in
//! a bunch.
//!
//! The cloud counts requests in a sliding window. A token bucket, which is what the rate-limiting
//! crates offer, either lets a window overflow or never makes up for lateness.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

/// What OVHcloud allows in a second.
const WINDOW: u16 = 20;
/// A little quicker than the turns, so that lateness wears off.
const CATCH_UP: f64 = 0.99;

/// Each request holds one of the window's permits until it has left the window.
#[derive(Clone)]
pub struct Pacer(Arc<Semaphore>);

impl Default for Pacer {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WINDOW.into())))
    }
}

impl Pacer {
    /// Ends when one more request may leave, and gives how long that took.
    pub async fn pass(&self, interval: Duration) -> Duration {
        let began = Instant::now();
        let permit = self.0.clone().acquire_owned().await;
        let leaves_window = tokio::time::sleep(interval.mul_f64(f64::from(WINDOW) * CATCH_UP));
        tokio::spawn(async move {
            leaves_window.await;
            drop(permit);
        });
        began.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_that_come_all_at_once_leave_a_window_at_a_time() {
        let pacer = Pacer::default();
        let leaving = (0..50).map(async |_| {
            pacer.pass(Duration::from_millis(10)).await;
            Instant::now()
        });
        let began = Instant::now();
        let mut left = futures::future::join_all(leaving).await;
        left.sort();
        assert!(left[20] - began >= Duration::from_millis(198));
        assert!(left[40] - began >= Duration::from_millis(396));
    }
}
