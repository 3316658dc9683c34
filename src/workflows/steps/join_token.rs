//! Deletes the join token that a Configure made.

use crate::{
    domain::ids::ClusterId,
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Wait},
        tracked_server::TrackedServer,
    },
};

/// The token expires by itself, so a cluster that stays away is noted and fails nothing.
pub async fn revoke_join_token(
    context: &mut Context,
    server: &mut TrackedServer,
    cluster: &ClusterId,
) -> Next {
    let Some(token_id) = &server.host.join_token_id else {
        return DONE;
    };
    let request = context
        .clusters()
        .delete_token(context.member(server, cluster), token_id);
    if let Err(fault) = context.optional_request(request).await {
        if !context.should_skip_step() {
            return Wait::because_of(&fault).into();
        }
        context.warn(&format!("left its join token to expire: {}", fault.cause()));
    }
    server.host.join_token_id = None;
    DONE
}
