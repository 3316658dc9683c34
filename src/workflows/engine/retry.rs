//! How long to pause before the next try. The only user of `backoff`, which is no longer maintained.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

use crate::domain::{code::Code, fault::Class, timing::Timing};

/// The pause has long since reached its ceiling by then.
const MOST_DOUBLINGS: u32 = 32;

/// Doubles with each attempt, with jitter, so that operations that failed together do not return together.
pub fn after_fault(timing: &Timing, class: Class, attempts: u32) -> Duration {
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(timing.retry_min)
        .with_max_interval(timing.retry_max.max(timing.retry_min))
        .with_multiplier(2.0)
        .with_randomization_factor(0.3)
        .with_max_elapsed_time(None)
        .build();
    let pauses = std::iter::from_fn(|| backoff.next_backoff());
    let pause = pauses
        .take(attempts.clamp(1, MOST_DOUBLINGS) as usize)
        .last()
        .unwrap_or(timing.retry_max);
    match class {
        Class::Throttled(Some(asked)) => pause.max(asked),
        Class::Throttled(None) | Class::Transient | Class::OutcomeUnknown => pause,
        Class::NoCapacity | Class::Rejected => timing.retry_max,
    }
}

/// Grows slowly, since a long wait is unlikely to end in the next second.
pub fn next_poll(timing: &Timing, waited: Duration) -> Duration {
    (timing.poll + waited / 60).min(timing.poll * 10)
}

/// sshd charges a source 5 s for each refused sign-in, and shuts it out once it owes 15 s.
pub fn least_pause(timing: &Timing, code: Option<Code>) -> Duration {
    if code == Some(Code::SshDenied) {
        timing.poll * 8
    } else {
        Duration::ZERO
    }
}
