//! Simulated time. It is tokio's paused clock, which jumps ahead whenever every task is waiting.

use std::{cell::OnceCell, ops::Range, time::Duration};

use tokio::time::Instant;

use crate::domain::{Millis, millis};

/// 2030-01-10T00:00:00Z.
const BEGINNING: Millis = 1_894_233_600_000;

thread_local! {
    static BEGAN: OnceCell<Instant> = const { OnceCell::new() };
}

/// The time since this thread first asked.
pub fn elapsed() -> Duration {
    BEGAN.with(|began| began.get_or_init(Instant::now).elapsed())
}

pub fn now() -> Millis {
    BEGINNING + millis(elapsed())
}

/// A random time that many milliseconds from now.
pub fn some_time_in(milliseconds: Range<Millis>) -> Millis {
    now() + rand::random_range(milliseconds)
}

pub async fn sleep_ms(milliseconds: Range<Millis>) {
    tokio::time::sleep(Duration::from_millis(rand::random_range(milliseconds))).await;
}

pub async fn sleep_secs(seconds: Range<Millis>) {
    sleep_ms(seconds.start * 1000..seconds.end * 1000).await;
}
