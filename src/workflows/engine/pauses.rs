//! How long an operation stays in the queue after a wait or a fault.

use std::time::Duration;

use super::{
    context::Context,
    next::{Until, Wait},
};
use crate::{
    domain::{
        code::Code,
        fault::{Class, Fault},
        timing::{ScaledDuration, Timing},
    },
    store::retry::Backoff,
};

/// A long wait is unlikely to end in the next second, so each minute of it adds a second to the
/// pause between polls, up to this.
const SLOWEST_POLL: ScaledDuration = ScaledDuration::from_secs(10);
const POLL_SLOWDOWN_DIVISOR: u32 = 60;
/// A worker that is running more operations than this has better uses for its time than quick polls.
const FEW_OPERATIONS: usize = 8;
/// sshd charges a source 5 s for each refused sign-in, and shuts it out once it owes 15 s.
const PAUSE_AFTER_SSH_DENIED: ScaledDuration = ScaledDuration::from_secs(8);

pub fn after_fault(timing: &Timing, fault: &Fault, attempts: u32) -> Duration {
    let backoff = Backoff {
        first: timing.retry_min,
        longest: timing.retry_max,
    };
    let pause = match fault.class {
        Class::Throttled(Some(asked)) => backoff.pause_after(attempts).max(asked),
        Class::Throttled(None) | Class::Transient | Class::OutcomeUnknown => {
            backoff.pause_after(attempts)
        }
        Class::NoCapacity | Class::Rejected => timing.retry_max,
    };
    pause.max(shortest_pause(timing, Some(fault.code)))
}

pub fn after_wait(context: &Context, wait: &Wait) -> Duration {
    let (timing, clock) = (context.timing(), &context.clock);
    let pause = match wait.until {
        Until::NextPoll if is_worth_quick_polls(context) => timing.poll,
        Until::NextPoll => {
            let slowed = timing.poll + context.time_at_step() / POLL_SLOWDOWN_DIVISOR;
            slowed.min(timing.scale(SLOWEST_POLL)).max(timing.poll)
        }
        Until::After(pause) => pause,
        // Lists may never show the server, so it is read directly before the deadline comes.
        Until::ServerChanged(limit) => clock.at_most_share_of_remaining(limit, 2).max(timing.poll),
    };
    pause.max(shortest_pause(timing, wait.reason.code))
}

/// A boot or a hook takes minutes as a rule, and a pod waits for its end.
fn is_worth_quick_polls(context: &Context) -> bool {
    let overdue_at = context.journal.position.overdue_at;
    let is_on_time = overdue_at.is_some_and(|overdue_at| context.clock.now() < overdue_at);
    is_on_time && context.worker.metrics.running() <= FEW_OPERATIONS
}

fn shortest_pause(timing: &Timing, code: Option<Code>) -> Duration {
    if code == Some(Code::SshDenied) {
        timing.scale(PAUSE_AFTER_SSH_DENIED)
    } else {
        Duration::ZERO
    }
}
