//! How long a cluster has been seen not to answer.
//!
//! Time in which nobody asked the cluster, as in an outage or a hold, is no proof.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Millis, elapsed, millis};

/// Tries in a row that got no answer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Silence {
    length_ms: Millis,
    last_try_ended: Millis,
    #[serde(default)]
    is_one_try: bool,
}

impl Silence {
    /// The gap since the previous try counts for no more than `max_gap`.
    pub fn after_failed_try(
        before: Option<Self>,
        failed_try: Range<Millis>,
        max_gap: Duration,
    ) -> Self {
        let earlier = before.map_or(Duration::ZERO, |before| {
            let gap = elapsed(before.last_try_ended, failed_try.start);
            Duration::from_millis(before.length_ms) + gap.min(max_gap)
        });
        let length = earlier + elapsed(failed_try.start, failed_try.end);
        Self {
            length_ms: millis(length),
            last_try_ended: failed_try.end,
            is_one_try: before.is_none(),
        }
    }

    /// One try is no silence, however long it hung, since only its own connection may have failed.
    pub fn proven_length(self) -> Duration {
        if self.is_one_try {
            return Duration::ZERO;
        }
        Duration::from_millis(self.length_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_the_second_try_on_tries_and_short_gaps_count_and_a_long_gap_only_in_part() {
        let mut silence = None;
        for (failed_try, length_ms) in [
            (5000..5100, 0),
            (6100..6200, 1200),
            (900_000..915_000, 26_200),
        ] {
            let longer = Silence::after_failed_try(silence, failed_try, Duration::from_secs(10));
            assert_eq!(longer.proven_length(), Duration::from_millis(length_ms));
            silence = Some(longer);
        }
    }

    #[test]
    fn one_try_that_hangs_counts_only_once_another_has_failed() {
        let max_gap = Duration::from_secs(10);
        let hung = Silence::after_failed_try(None, 0..45_000, max_gap);
        assert_eq!(hung.proven_length(), Duration::ZERO);
        let failed_again = Silence::after_failed_try(Some(hung), 46_000..47_000, max_gap);
        assert_eq!(failed_again.proven_length(), Duration::from_secs(47));
    }
}
