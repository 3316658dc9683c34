//! `--join-tokens=mint`: a token that lives only as long as its Configure.

use std::time::Duration;

use crate::{
    domain::{
        join_token::{JoinCredentials, JoinToken},
        operation::Minted,
    },
    workflows::engine::{
        context::Run,
        workflow::{Stepped, Wait},
    },
};

/// A token that no hook has been seen to take by then, as after an outage, is made again with a full life.
const FRESH_FOR: Duration = Duration::from_mins(2);

/// `None` if the cluster gets no token from us. The token is written down before it is made, so none is left behind.
pub async fn mint(run: &mut Run) -> Stepped<Option<JoinCredentials>> {
    if run.journal.notes.minted.is_none() {
        if !run.settings().mints_tokens {
            return Ok(None);
        }
        let Some(discovery) = run.clusters().discovery(run.member()?).await? else {
            return Ok(None);
        };
        let token = JoinToken::generate();
        let sealed = run
            .worker_context
            .store
            .seal_as_text(run.operation(), &token.to_blob());
        run.notes().minted = Some(Minted {
            sealed,
            discovery,
            at: run.clock.now(),
        });
        run.host_mut()?.join_token_id = Some(token.id().into());
        run.save().await?;
    }
    let Some(join_credentials) = minted(run)? else {
        return Ok(None);
    };
    if run
        .journal
        .notes
        .minted
        .as_ref()
        .is_some_and(|minted| run.since(minted.at) > FRESH_FOR)
    {
        run.clusters()
            .delete_token(run.member()?, join_credentials.token.id())
            .await?;
        let now = run.clock.now();
        if let Some(minted) = &mut run.notes().minted {
            minted.at = now;
        }
    }
    run.clusters()
        .create_token(run.member()?, &join_credentials.token)
        .await?;
    Ok(Some(join_credentials))
}

/// The token that this Configure has made, if any.
pub fn minted(run: &Run) -> Stepped<Option<JoinCredentials>> {
    let Some(minted) = &run.journal.notes.minted else {
        return Ok(None);
    };
    let token = JoinToken::from_blob(
        &run.worker_context
            .store
            .open_text(run.operation(), &minted.sealed)?,
    );
    Ok(Some(JoinCredentials {
        token,
        discovery: minted.discovery.clone(),
    }))
}

/// The token expires by itself, so a cluster that stays away is noted and fails nothing.
pub async fn revoke(run: &mut Run) -> Stepped {
    let Some(id) = run
        .host
        .as_ref()
        .and_then(|host| host.join_token_id.as_ref())
    else {
        return Ok(());
    };
    match run
        .if_quick(run.clusters().delete_token(run.member()?, id))
        .await
    {
        Ok(()) => {}
        Err(fault) if run.has_lost_patience() => {
            run.note(&format!("left its join token to expire: {}", fault.cause()))
        }
        Err(fault) => return Wait::on(fault.cause()).coded(fault.code).halt(),
    }
    run.host_mut()?.join_token_id = None;
    run.notes().minted = None;
    Ok(())
}
