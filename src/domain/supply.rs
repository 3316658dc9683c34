//! How many of an offering's free slots the shard may see.
//!
//! The shard buys the cheapest slot first, so a slot that always fails would starve the rest.

use std::time::Duration;

use super::{Millis, code::Code, elapsed, fault::MachineError, flavor::Size};

const MAX_DOUBLINGS: u32 = 4;

/// Creates in a row that may fail before their offering backs off.
const FAILURES_BEFORE_BACKOFF: u32 = 3;
/// How long a shard may take to see that a Delete has ended. The slot stays listed meanwhile.
const DELETE_NOTICE: Duration = Duration::from_secs(30);

/// An offering's run of failed Creates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CreateFailures {
    pub in_a_row: u32,
    pub backoff: Option<OfferingBackoff>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OfferingBackoff {
    /// Starts at 1. Each further failure adds one, which doubles the time.
    pub level: u32,
    pub began_at: Millis,
    pub cause: String,
}

#[derive(Clone, Copy)]
pub struct SlotLimits {
    pub count: u32,
    pub max_listed: Option<u32>,
}

pub struct SlotFacts {
    pub index: u32,
    pub occupant: Occupant,
    /// A machine whose id is the Go provider's, or another slot's, takes the place of the slot's own machine.
    pub has_imported_machine: bool,
}

/// The machine of a slot's current generation.
#[derive(Clone, Copy)]
pub enum Occupant {
    None,
    Free {
        is_withdrawn: bool,
        deleted_at: Option<Millis>,
    },
    InUse,
}

/// What to do with a slot's machine. `List` and `Withdraw` create the machine if it does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotPlan {
    Leave,
    Retire,
    List,
    Withdraw,
}

/// `listed` counts the offering's free slots that are listed already.
pub fn plan_slot(slot: &SlotFacts, limits: SlotLimits, listed: u32, now: Millis) -> SlotPlan {
    let is_wanted = slot.index < limits.count && !slot.has_imported_machine;
    let has_room = limits
        .max_listed
        .is_none_or(|max_listed| listed < max_listed);
    match slot.occupant {
        Occupant::InUse => SlotPlan::Leave,
        Occupant::None if !is_wanted => SlotPlan::Leave,
        Occupant::Free { .. } if !is_wanted => SlotPlan::Retire,
        _ if has_room => SlotPlan::List,
        Occupant::Free {
            is_withdrawn: false,
            deleted_at: Some(deleted_at),
        } if elapsed(deleted_at, now) < DELETE_NOTICE => SlotPlan::List,
        _ => SlotPlan::Withdraw,
    }
}

impl CreateFailures {
    pub fn after_success(&self, accepted_at: Millis) -> Self {
        if self.predates_backoff(accepted_at) {
            self.clone()
        } else {
            Self::default()
        }
    }

    pub fn after_failure(&self, accepted_at: Millis, error: MachineError<'_>, now: Millis) -> Self {
        // Neither says anything about the offering, and must not delay it once it has been lifted.
        let is_own_limit = matches!(error.code, Code::OverBudget | Code::Decommissioned);
        if self.predates_backoff(accepted_at) || is_own_limit {
            return self.clone();
        }
        let in_a_row = self.in_a_row + 1;
        let level = self.backoff.as_ref().map_or(0, |backoff| backoff.level);
        let is_out_of_capacity = matches!(error.code, Code::NoStock | Code::OverQuota);
        let backs_off = in_a_row >= FAILURES_BEFORE_BACKOFF || level > 0 || is_out_of_capacity;
        let backoff = backs_off.then(|| OfferingBackoff {
            level: level + 1,
            began_at: now,
            cause: error.last_error.into(),
        });
        Self { in_a_row, backoff }
    }

    /// A Create that was under way when the backoff began says nothing new, however it ends.
    fn predates_backoff(&self, accepted_at: Millis) -> bool {
        self.backoff
            .as_ref()
            .is_some_and(|backoff| accepted_at <= backoff.began_at)
    }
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
        let fit = |left: Option<u64>, per_server: u32| left?.checked_div(per_server.into());
        let limits = [
            self.instances,
            fit(self.cores, size.vcpus),
            fit(self.ram_mib, size.ram_mib),
        ];
        let tightest = limits.into_iter().flatten().min()?;
        Some(u32::try_from(tightest).unwrap_or(u32::MAX))
    }
}

/// The maximum number of free slots to list, or `None` for no limit.
///
/// An offering that backs off lists one slot, as a probe. After a failed probe it lists none for
/// the first half of its backoff, so that the demand goes elsewhere.
pub fn max_listed(
    backoff: Option<&OfferingBackoff>,
    quota_left: Option<u32>,
    first_period: Duration,
    now: Millis,
) -> Option<u32> {
    let by_quota = quota_left.map(|quota_left| quota_left.max(1));
    let Some(backoff) = backoff else {
        return by_quota;
    };
    let doublings = backoff.level.saturating_sub(1).min(MAX_DOUBLINGS);
    let period = first_period * 2_u32.pow(doublings);
    let passed = elapsed(backoff.began_at, now);
    let has_failed_probe = backoff.level > 1;
    if passed >= period {
        by_quota
    } else if has_failed_probe && passed < period / 2 {
        Some(0)
    } else {
        Some(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_of_backoff_withdraws_an_offering_for_longer() {
        let limit = |level, seconds: u64| {
            let backoff = OfferingBackoff {
                level,
                began_at: 0,
                cause: String::new(),
            };
            max_listed(Some(&backoff), None, Duration::from_mins(1), seconds * 1000)
        };
        assert_eq!(
            [limit(1, 0), limit(1, 59), limit(1, 60)],
            [Some(1), Some(1), None]
        );
        assert_eq!(
            [limit(2, 59), limit(2, 60), limit(2, 120)],
            [Some(0), Some(1), None]
        );
        assert_eq!([limit(99, 959), limit(99, 960)], [Some(1), None]);
    }

    #[test]
    fn a_slot_is_listed_withdrawn_or_retired_as_its_offering_says() {
        use SlotPlan::{Leave, List, Retire, Withdraw};
        let free = |is_withdrawn, deleted_at| Occupant::Free {
            is_withdrawn,
            deleted_at,
        };
        let limits = SlotLimits {
            count: 2,
            max_listed: Some(1),
        };
        let now = 60_000;
        // The slot's index, its occupant, whether an import fills it, and how many are listed.
        for (index, occupant, has_imported_machine, listed, expected) in [
            (0, Occupant::None, false, 0, List),
            (0, Occupant::None, false, 1, Withdraw),
            (0, Occupant::None, true, 0, Leave),
            (2, Occupant::None, false, 0, Leave),
            (2, Occupant::InUse, false, 0, Leave),
            (2, free(false, None), false, 0, Retire),
            (0, free(false, None), true, 0, Retire),
            (0, free(true, None), false, 0, List),
            (0, free(false, None), false, 1, Withdraw),
            (0, free(false, Some(30_001)), false, 1, List),
            (0, free(false, Some(30_000)), false, 1, Withdraw),
            (0, free(true, Some(30_001)), false, 1, Withdraw),
        ] {
            let slot = SlotFacts {
                index,
                occupant,
                has_imported_machine,
            };
            assert_eq!(plan_slot(&slot, limits, listed, now), expected);
        }
    }

    #[test]
    fn three_failures_or_no_capacity_begin_a_backoff_and_older_creates_do_not_count() {
        let error = |code| MachineError {
            code,
            last_error: "",
        };
        let level =
            |failures: &CreateFailures| failures.backoff.as_ref().map(|backoff| backoff.level);
        let mut failures = CreateFailures::default();
        for (now, expected) in [(10, None), (20, None), (30, Some(1)), (40, Some(2))] {
            failures = failures.after_failure(now - 1, error(Code::ServerError), now);
            assert_eq!(level(&failures), expected);
        }
        assert_eq!(
            failures.after_failure(40, error(Code::NoStock), 50),
            failures
        );
        assert_eq!(failures.after_success(40), failures);
        assert_eq!(failures.after_success(41), CreateFailures::default());

        let out_of_stock = CreateFailures::default().after_failure(0, error(Code::NoStock), 1);
        assert_eq!(level(&out_of_stock), Some(1));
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
        assert_eq!(quota.servers_that_fit(size), Some(3));
        assert_eq!(Quota::default().servers_that_fit(size), None);
        assert_eq!(max_listed(None, Some(0), Duration::ZERO, 0), Some(1));
    }
}
