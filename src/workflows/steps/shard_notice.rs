//! The shard drops any change that is not one legal step. So work that the shard did not ask for
//! keeps the machine in its state until the shard can have listed it there.

use std::time::Duration;

use crate::workflows::engine::context::Context;

/// `None` once the machine has been in its state for `--shard-notice`.
pub fn time_left(context: &Context) -> Option<Duration> {
    let time_in_state = context.clock.since(context.machine.since);
    let left = context.timing().shard_notice.saturating_sub(time_in_state);
    (!left.is_zero()).then_some(left)
}
