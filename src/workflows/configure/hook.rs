//! The `hook` step: runs the bootstrap hook on the server, with a join token if we mint them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Configure;
use crate::{
    activities::{JobState, Outcome, Program},
    domain::{
        Millis,
        join_token::{Discovery, JoinCredentials, JoinToken},
        operation::Delay,
    },
    workflows::{
        engine::{
            context::Context,
            next::{Next, done_or_wait},
        },
        steps::{jobs::follow_job, server::diagnose_and_wake},
    },
};

/// A token that no hook has taken by then, as after an outage, is made again with a full life.
const REMAKE_TOKEN_AFTER: Duration = Duration::from_mins(2);

/// It is saved, so that every worker hands the hook the same token.
#[derive(Serialize, Deserialize)]
pub struct MintedToken {
    /// As a blob is sealed.
    sealed: String,
    discovery: Discovery,
    at: Millis,
}

impl Configure {
    /// The node keeps the hook from starting twice. Once we have seen it start, we only poll.
    pub(super) async fn run_hook_once(&mut self, context: &mut Context) -> Outcome<Next> {
        let memory = context.store().reserve_blob_memory(self.input.blob_bytes);
        let _memory = context
            .clock
            .without_counting(Delay::LargeBlobs, memory)
            .await;
        let blob = context.store().blob(context.operation()).await?;
        if !self.state.has_started_hook {
            done_or_wait!(self.ensure_stamped(context).await?);
            self.choose_token(context).await?;
            self.put_token_in_cluster(context).await?;
        }

        let credentials = self.join_credentials(context)?;
        let job = context.job(Program::Hook {
            cluster: &self.input.cluster,
            blob: &blob,
            join_credentials: credentials.as_ref(),
        });
        let target = context.target(&self.server);
        let answer = if self.state.has_started_hook {
            context.hosts().poll(target, job).await
        } else {
            context.hosts().start(target, job).await
        };
        let job_state = done_or_wait!(diagnose_and_wake(context, &mut self.server, answer).await?);
        self.state.has_started_hook |= job_state != JobState::Queued;
        follow_job(context, "hook", job_state)
    }

    /// The token is saved before the cluster gets it, so that none is left behind.
    async fn choose_token(&mut self, context: &mut Context) -> Outcome {
        if self.state.minted.is_some() || !context.settings().mints_tokens {
            return Ok(());
        }
        let member = context.member(&self.server, &self.input.cluster);
        let Some(discovery) = context.clusters().discovery(member).await? else {
            return Ok(());
        };
        let token = JoinToken::generate();
        self.state.minted = Some(MintedToken {
            sealed: context
                .store()
                .seal_as_text(context.operation(), &token.to_blob()),
            discovery,
            at: context.clock.now(),
        });
        self.server.host.join_token_id = Some(token.id().into());
        context.save(&self.state, Some(&self.server)).await
    }

    async fn put_token_in_cluster(&mut self, context: &Context) -> Outcome {
        let Some(minted) = &mut self.state.minted else {
            return Ok(());
        };
        let token = minted.open(context)?;
        let member = context.member(&self.server, &self.input.cluster);
        if context.clock.since(minted.at) > REMAKE_TOKEN_AFTER {
            context.clusters().delete_token(member, token.id()).await?;
            minted.at = context.clock.now();
        }
        context.clusters().create_token(member, &token).await
    }

    /// `None` if the cluster gets no token from us.
    fn join_credentials(&self, context: &Context) -> Outcome<Option<JoinCredentials>> {
        let Some(minted) = &self.state.minted else {
            return Ok(None);
        };
        Ok(Some(JoinCredentials {
            token: minted.open(context)?,
            discovery: minted.discovery.clone(),
        }))
    }
}

impl MintedToken {
    fn open(&self, context: &Context) -> Outcome<JoinToken> {
        let blob = context
            .store()
            .open_text(context.operation(), &self.sealed)?;
        Ok(JoinToken::from_blob(&blob))
    }
}
