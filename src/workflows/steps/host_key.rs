//! Has a server replace the host key that came in its user data, where any pod could read it.
//!
//! Nova learns of the new key first, then the record, and only then does sshd show it. Until sshd
//! has been seen to do so, either key is accepted. So a kill at any point leaves a key that works,
//! and so does a lost store.

use super::server::diagnose_and_wake;
use crate::{
    activities::{Outcome, Target},
    domain::{
        machine::Host,
        server::{HostKey, KeyState},
    },
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Wait, done_or_wait},
        tracked_server::TrackedServer,
    },
};

pub async fn replace_host_key(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next> {
    let shows_own_key = match server.host.key_state {
        KeyState::Own => true,
        KeyState::Replacing(_) => check_ssh_with_new_key(context, server).await.is_ok(),
        KeyState::Given => {
            let made = context.hosts().make_host_key(context.target(server)).await;
            let new_key = done_or_wait!(diagnose_and_wake(context, server, made).await?);
            // The key that we have may be the server's own already, as after a store was rebuilt.
            let is_pinned = new_key == server.host.key;
            if !is_pinned {
                done_or_wait!(pin_new_key(context, server, new_key).await?);
            }
            is_pinned
        }
    };
    if !shows_own_key {
        let switched = context.hosts().use_host_key(context.target(server)).await;
        done_or_wait!(diagnose_and_wake(context, server, switched).await?);
        // sshd is starting again.
        if let Err(fault) = check_ssh_with_new_key(context, server).await {
            return Ok(Wait::because_of(&fault).into());
        }
    }
    server.host.key_state = KeyState::Own;
    Ok(DONE)
}

async fn pin_new_key(
    context: &mut Context,
    server: &mut TrackedServer,
    new_key: HostKey,
) -> Outcome<Next> {
    let old_key = server.host.key.clone();
    let pinned = context
        .cloud()
        .pin_host_key(context.region(), server.id(), &old_key, &new_key)
        .await;
    done_or_wait!(diagnose_and_wake(context, server, pinned).await?);
    server.host.key = new_key;
    server.host.key_state = KeyState::Replacing(old_key);
    context.save_server(server).await?;
    Ok(DONE)
}

async fn check_ssh_with_new_key(context: &Context, server: &TrackedServer) -> Outcome {
    let host = Host {
        key_state: KeyState::Own,
        ..server.host.clone()
    };
    context
        .hosts()
        .check_ssh(Target {
            host: &host,
            ..context.target(server)
        })
        .await
}
