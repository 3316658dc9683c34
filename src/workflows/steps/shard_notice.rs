//! The shard drops any change that is not one legal step. So work that the shard did not ask for
//! keeps the machine in its state until the shard can have listed it there.

use std::time::Duration;

use crate::workflows::engine::{
    context::Context,
    next::{DONE, Next, Until, Wait},
};

/// `None` once the machine has been in its state for `--shard-notice`.
pub fn time_left(context: &Context) -> Option<Duration> {
    let time_in_state = context.clock.since(context.machine.since);
    let left = context.timing().shard_notice.saturating_sub(time_in_state);
    (!left.is_zero()).then_some(left)
}

/// For work that ends by retiring the machine's id.
pub fn wait_before_retiring(context: &Context) -> Next {
    let Some(left) = time_left(context) else {
        return DONE;
    };
    let wait = Wait::because("its id goes once the shard has had time to see this state");
    wait.until(Until::After(left)).into()
}
