//! How many of an offering's free slots the shard may see.
//!
//! The shard buys the cheapest slot first, so one that always fails would starve the rest.

use std::time::Duration;

use super::{Millis, elapsed, flavor::Size};

const MAX_DOUBLINGS: u32 = 4;

/// An offering's run of failed Creates. `store/lua/endings.lua` keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OfferingBackoff {
    pub count: u32,
    pub latest: Millis,
    pub cause: String,
}

/// What is left of a project's quota in one region; `None` for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub instances: Option<u64>,
    pub cores: Option<u64>,
    pub ram_mib: Option<u64>,
    pub servers_in_use: u64,
}

impl Quota {
    /// How many more servers of this size fit.
    pub fn servers_that_fit(&self, size: Size) -> Option<u32> {
        let fit = |left: Option<u64>, each: u32| left?.checked_div(each.into());
        let fits = [
            self.instances,
            fit(self.cores, size.vcpus),
            fit(self.ram_mib, size.ram_mib),
        ];
        fits.into_iter()
            .flatten()
            .min()
            .map(|quota_left| u32::try_from(quota_left).unwrap_or(u32::MAX))
    }
}

/// The most free slots to list; `None` for all of them.
///
/// A struck offering shows one probe for a time that doubles with each strike. After a
/// failed probe it shows none for the first half of that time, so that the demand goes elsewhere.
pub fn max_listed(
    backoff: Option<&OfferingBackoff>,
    quota_left: Option<u32>,
    back_off: Duration,
    now: Millis,
) -> Option<u32> {
    let by_quota = quota_left.map(|quota_left| quota_left.max(1));
    let Some(backoff) = backoff else {
        return by_quota;
    };
    let period = back_off * 2_u32.pow(backoff.count.saturating_sub(1).min(MAX_DOUBLINGS));
    match elapsed(backoff.latest, now) {
        passed if passed >= period => by_quota,
        passed if passed < period / 2 && backoff.count > 1 => Some(0),
        _ => Some(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_strike_withdraws_an_offering_for_longer() {
        let at = |count, seconds: u64| {
            let backoff = OfferingBackoff {
                count,
                latest: 0,
                cause: String::new(),
            };
            max_listed(Some(&backoff), None, Duration::from_mins(1), seconds * 1000)
        };
        assert_eq!([at(1, 0), at(1, 59), at(1, 60)], [Some(1), Some(1), None]);
        assert_eq!([at(2, 59), at(2, 60), at(2, 120)], [Some(0), Some(1), None]);
        assert_eq!([at(99, 959), at(99, 960)], [Some(1), None]);
    }

    #[test]
    fn the_tightest_quota_decides_and_one_probe_remains() {
        let size = Size {
            vcpus: 4,
            ram_mib: 15_000,
            disk_gb: 0,
        };
        let quota = Quota {
            instances: Some(9),
            cores: Some(14),
            ..Quota::default()
        };
        assert_eq!(
            (
                quota.servers_that_fit(size),
                Quota::default().servers_that_fit(size)
            ),
            (Some(3), None)
        );
        assert_eq!(max_listed(None, Some(0), Duration::ZERO, 0), Some(1));
    }
}
