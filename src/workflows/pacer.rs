//! Keeps requests that are late for their turns, after a slow disk or a busy core, from leaving in a bunch.

use std::{collections::VecDeque, time::Duration};

use tokio::{sync::Mutex, time::Instant};

/// What OVHcloud allows in a second.
const WINDOW: u16 = 20;
/// A little quicker than the turns, so that lateness wears off.
const CATCH_UP: f64 = 0.99;

/// When this process sent its latest requests to one service.
#[derive(Default)]
pub struct Pacer(Mutex<VecDeque<Instant>>);

impl Pacer {
    /// Ends when one more may leave, and gives how long that took.
    pub async fn pass(&self, interval: Duration) -> Duration {
        let (began, mut sent) = (Instant::now(), self.0.lock().await);
        if sent.len() == usize::from(WINDOW) {
            tokio::time::sleep_until(sent[0] + interval.mul_f64(f64::from(WINDOW) * CATCH_UP))
                .await;
            sent.pop_front();
        }
        sent.push_back(Instant::now());
        began.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_that_come_all_at_once_leave_a_window_at_a_time() {
        let (pacer, interval) = (Pacer::default(), Duration::from_millis(10));
        let leaving = (0..50).map(async |_| {
            pacer.pass(interval).await;
            Instant::now()
        });
        let (began, mut left) = (Instant::now(), futures::future::join_all(leaving).await);
        left.sort();
        assert!(
            left[20] - began >= Duration::from_millis(198)
                && left[40] - began >= Duration::from_millis(396)
        );
    }
}
