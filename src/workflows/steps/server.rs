//! Reads a machine's server without believing a lone 404, and gets it to answer.

use std::time::Duration;

use super::{listing::find_in_list, project};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        fault::Fault,
        lifecycle::WorkflowKind,
        server::{Server, Status},
        timing::ScaledDuration,
    },
    workflows::engine::{
        context::Context,
        next::{DONE, Next, Until, Wait, done_or_wait},
        tracked_server::{Reading, TrackedServer},
    },
};

/// How long to wait before looking again at a server that is not ACTIVE, or that gave a 404.
const RECHECK_AFTER: ScaledDuration = ScaledDuration::from_secs(10);
/// A Nova in trouble can both drop a deletion and deny the server. But a Delete cannot wait for long.
const BELIEVE_OWN_DELETION_AFTER: ScaledDuration = ScaledDuration::from_secs(30);
/// Steps that follow one another within this time, under one claim, share a read.
const READING_LASTS: Duration = Duration::from_secs(5);

/// A step asks its cluster far more often than the cloud's rate limit would let it ask Nova.
const RECHECK_WHILE_WAITING_AFTER: ScaledDuration = ScaledDuration::from_mins(1);

#[derive(PartialEq, Eq)]
pub enum Recheck {
    NothingAmiss,
    Gone,
}

pub enum Presence {
    Exists(Box<Server>),
    /// For certain. A 404 that is still in doubt is a wait.
    Gone,
}

impl Presence {
    /// For a step that cannot do without the server.
    pub fn or_lost(self, server: &TrackedServer) -> Outcome<Server> {
        match self {
            Self::Exists(shown) => Ok(*shown),
            Self::Gone => Err(server.lost()),
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Gone)
    }
}

/// Reads the server from Nova, and brings what we know of it up to date.
pub async fn refresh_server(
    context: &Context,
    server: &mut TrackedServer,
) -> Outcome<Next<Presence>> {
    if server.state.is_gone {
        return Ok(Next::Done(Presence::Gone));
    }
    match context.cloud().read(context.region(), server.id()).await? {
        Some(shown) if shown.status != Status::Deleted => {
            server.state.unseen_since = None;
            if shown.status != Status::Error {
                server.state.error_since = None;
            }
            if !shown.is_leaving() {
                server.state.gone_at = None;
            }
            server.host.learn_pin(&context.machine.id, &shown);
            return Ok(Next::Done(Presence::Exists(shown.into())));
        }
        Some(deleted) => server.note_deleted(&deleted),
        None if context.is_forced() => {}
        None => done_or_wait!(confirm_gone(context, server).await?),
    }
    server.state.is_gone = true;
    Ok(Next::Done(Presence::Gone))
}

/// As `refresh_server`, unless a step has done that just now.
pub async fn refresh_if_stale(
    context: &Context,
    server: &mut TrackedServer,
) -> Outcome<Next<Presence>> {
    let recent = server
        .reading
        .as_ref()
        .filter(|reading| reading.at.elapsed() <= READING_LASTS);
    if let Some(reading) = recent {
        return Ok(Next::Done(Presence::Exists(reading.server.clone().into())));
    }
    let presence = done_or_wait!(refresh_server(context, server).await?);
    server.reading = match &presence {
        Presence::Exists(shown) => Some(Reading::of(Server::clone(shown))),
        Presence::Gone => None,
    };
    Ok(Next::Done(presence))
}

/// For a step that waits for a cluster or for sshd, whose silence may mean that the server is gone.
/// It starts a server that is stopped. A Nova that is away holds nothing up.
pub async fn recheck_server(
    context: &Context,
    server: &mut TrackedServer,
) -> Outcome<Next<Recheck>> {
    let unchecked_for = match server.state.rechecked_at {
        Some(rechecked_at) => context.clock.since(rechecked_at),
        None => context.time_at_step(),
    };
    if unchecked_for < context.scale(RECHECK_WHILE_WAITING_AFTER) {
        return Ok(Next::Done(Recheck::NothingAmiss));
    }
    if let Ok(presence) = refresh_server(context, server).await {
        let Presence::Exists(shown) = done_or_wait!(presence) else {
            return Ok(Next::Done(Recheck::Gone));
        };
        done_or_wait!(wake_until_active(context, server, &shown).await?);
    }
    server.state.rechecked_at = Some(context.clock.now());
    Ok(Next::Done(Recheck::NothingAmiss))
}

/// Done only if a 404 for the server can be believed.
async fn confirm_gone(context: &Context, server: &mut TrackedServer) -> Outcome<Next> {
    let reason = format!(
        "Nova answers 404 for server {}, but does not list it as deleted",
        server.id()
    );
    let wait = Wait::because(reason)
        .with_code(Code::ServerMissing)
        .until(Until::After(context.scale(RECHECK_AFTER)));
    match find_in_list(context.cloud(), &context.machine, &server.host).await? {
        Some(listed) if listed.status == Status::Deleted => {
            server.note_deleted(&listed);
            return Ok(DONE);
        }
        Some(_) => {
            server.state.unseen_since = None;
            return Ok(wait.into());
        }
        None => {}
    }
    let unseen_since = *server.state.unseen_since.get_or_insert(context.clock.now());
    let (unseen_for, lost_after) = (
        context.clock.since(unseen_since),
        context.timing().lost_after,
    );
    let is_in_doubt = if server.state.is_deleting {
        unseen_for < lost_after.min(context.scale(BELIEVE_OWN_DELETION_AFTER))
    } else {
        unseen_for < lost_after || context.store().report(context.region()).await?.is_frozen()
    };
    if is_in_doubt {
        return Ok(wait.into());
    }
    project::confirm(&context.worker).await?;
    Ok(DONE)
}

/// Done only if the server, as `shown`, is ACTIVE. Otherwise it starts the server, waits, or fails.
pub async fn wake_until_active(
    context: &Context,
    server: &mut TrackedServer,
    shown: &Server,
) -> Outcome<Next> {
    let recheck_after = context.scale(RECHECK_AFTER);
    let wait = Wait::because(format!("server {} is in {}", shown.id, shown.status_word));
    let wait = match shown.status {
        Status::Active => {
            server.host.address = shown.address.or(server.host.address);
            return Ok(DONE);
        }
        Status::Stopped(how) => {
            context
                .cloud()
                .wake(context.region(), &shown.id, how)
                .await?;
            wait.until(Until::ServerChanged(recheck_after))
        }
        Status::Building | Status::InTransition | Status::Unknown => {
            wait.until(Until::ServerChanged(recheck_after))
        }
        Status::InRescueOrResize => wait
            .blocked(Code::ServerBusy)
            .until(Until::After(recheck_after)),
        Status::Error => {
            // A server that has been built can come back from ERROR, as after a failed migration.
            let may_recover = context.workflow != WorkflowKind::Create;
            let since = *server.state.error_since.get_or_insert(context.clock.now());
            if !may_recover || context.clock.since(since) >= context.timing().lost_after {
                return Err(Fault::rejected(Code::ServerError, shown.error_message()));
            }
            Wait::because(shown.error_message())
                .with_code(Code::ServerError)
                .until(Until::After(recheck_after))
        }
        Status::Deleting | Status::Deleted => return Err(server.lost()),
    };
    Ok(wait.into())
}

/// Passes an activity's outcome on. If the server did not answer, or another answered in its
/// place, this first asks the cloud why: the server may be stopped, moved or gone.
pub async fn diagnose_and_wake<T>(
    context: &Context,
    server: &mut TrackedServer,
    outcome: Outcome<T>,
) -> Outcome<Next<T>> {
    let fault = match outcome {
        Ok(value) => return Ok(Next::Done(value)),
        Err(fault) => fault,
    };
    let cloud_may_know_why = matches!(
        fault.code,
        Code::SshUnreachable | Code::HostKeyMismatch | Code::ServerBusy | Code::ServerMissing
    );
    if !cloud_may_know_why {
        return Err(fault);
    }
    let tried = server.host.clone();
    let shown = done_or_wait!(refresh_server(context, server).await?).or_lost(server)?;
    done_or_wait!(wake_until_active(context, server, &shown).await?);
    if server.host.address != tried.address {
        return Ok(Wait::because("the server has a new address").into());
    }
    if server.host.key != tried.key {
        return Ok(Wait::because("the server has a new host key").into());
    }
    Err(fault)
}
