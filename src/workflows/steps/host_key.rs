//! Has a server replace the host key that came in its user data, where any pod could read it.
//!
//! Nova learns of the new key first, then the record, and only then does sshd show it. Until sshd has been seen to,
//! either key is accepted. So a kill at any point leaves a key that works, and so does a lost store.

use super::server::explained;
use crate::{
    activities::{Outcome, Target},
    domain::{machine::Host, server::KeyState},
    workflows::engine::{
        context::Run,
        workflow::{Stepped, Wait},
    },
};

pub async fn replace(run: &mut Run) -> Stepped {
    let is_done = match run.host()?.key_state {
        KeyState::Own => return Ok(()),
        KeyState::Given => !pin_a_new_key(run).await?,
        KeyState::Replacing(_) => shows_new_key(run).await.is_ok(),
    };
    if !is_done {
        let switched = run.hosts().use_host_key(run.target()?).await;
        explained(run, switched).await?;
        // sshd is starting again.
        if let Err(fault) = shows_new_key(run).await {
            return Wait::on(fault.cause()).coded(fault.code).halt();
        }
    }
    run.host_mut()?.key_state = KeyState::Own;
    Ok(())
}

/// False if the key that we have is the server's own already, as after a store was rebuilt.
async fn pin_a_new_key(run: &mut Run) -> Stepped<bool> {
    let made = run.hosts().make_host_key(run.target()?).await;
    let (new, old) = (explained(run, made).await?, run.host()?.key.clone());
    if new == old {
        return Ok(false);
    }
    let pinned = run
        .cloud()
        .pin_host_key(run.region(), &run.host()?.server, &old, &new)
        .await;
    explained(run, pinned).await?;
    let host = run.host_mut()?;
    (host.key, host.key_state) = (new, KeyState::Replacing(old));
    run.save().await.map(|()| true)
}

async fn shows_new_key(run: &Run) -> Outcome {
    let host = Host {
        key_state: KeyState::Own,
        ..run.host()?.clone()
    };
    run.hosts()
        .check_ssh(Target {
            host: &host,
            ..run.target()?
        })
        .await
}
