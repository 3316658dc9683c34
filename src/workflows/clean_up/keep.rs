//! The `keep` step: leaves the server alone for diagnosis, or until a person decides.

use std::time::Duration;

use super::CleanUp;
use crate::{
    activities::Outcome,
    domain::{
        code::Code, lifecycle::Failure, millis, operation::EventKind, text, timing::ScaledDuration,
    },
    workflows::{
        engine::{
            context::Context,
            next::{DONE, Next, Until, Wait, done_or_wait},
            tracked_server::TrackedServer,
        },
        steps::server::refresh_server,
    },
};

const KEPT_PER_OFFERING: isize = 3;
/// How soon a server that is kept for diagnosis gives its place to a newer failure.
const RECHECK_PLACE_AFTER: ScaledDuration = ScaledDuration::from_secs(10);
const RECHECK_SERVER_AFTER: ScaledDuration = ScaledDuration::from_mins(2);

impl CleanUp {
    pub(super) async fn keep_for_a_person(&mut self, context: &mut Context) -> Outcome<Next> {
        let Some(server) = self.server.as_mut().filter(|_| !context.is_forced()) else {
            return Ok(DONE);
        };
        let was_in_cluster = self.input.cluster.is_some();
        let (code, why) = match self.input.failure {
            Failure::Configure => return keep_for_diagnosis(context, server).await,
            Failure::Lost => {
                // Its loss has been confirmed already, so one more 404 is enough.
                if context
                    .cloud()
                    .read(context.region(), server.id())
                    .await?
                    .is_none()
                {
                    server.state.is_gone = true;
                    return Ok(DONE);
                }
                if !was_in_cluster && context.delete_approval.is_some() {
                    return Ok(DONE);
                }
                (Code::ServerInUse, "was taken for lost, but is back")
            }
            Failure::Unknown => (Code::Imported, "has a past that we do not know"),
            Failure::CalledOff if !was_in_cluster && context.delete_approval.is_some() => {
                return Ok(DONE);
            }
            Failure::CalledOff => (Code::ServerInUse, "had its retirement called off"),
            Failure::Create | Failure::Delete | Failure::MarkedFailed if !was_in_cluster => {
                return Ok(DONE);
            }
            Failure::Create | Failure::Delete | Failure::MarkedFailed | Failure::Drain => {
                (Code::ServerInUse, "may still run pods")
            }
        };
        if done_or_wait!(refresh_server(context, server).await?).is_gone() {
            return Ok(DONE);
        }
        context.store().restart_meter(&context.machine).await?;
        let reason = format!(
            "server {} {why}, so it is kept until a person decides",
            server.id()
        );
        let until = Until::After(context.scale(RECHECK_SERVER_AFTER));
        Ok(Wait::because(reason).blocked(code).until(until).into())
    }
}

async fn keep_for_diagnosis(context: &mut Context, server: &mut TrackedServer) -> Outcome<Next> {
    let keep_for = context.timing().keep_failed;
    let left = keep_for.saturating_sub(context.clock.since(context.machine.since));
    let mut is_gone = server
        .update
        .take()
        .is_some_and(|listed| listed.is_leaving());
    // After one read, the watcher's updates are enough.
    if !is_gone && !context.is_repeating_step() {
        is_gone = done_or_wait!(refresh_server(context, server).await?).is_gone();
        if !is_gone {
            context.store().restart_meter(&context.machine).await?;
        }
    }
    if left.is_zero() || is_gone || context.delete_approval.is_some() {
        return Ok(DONE);
    }
    if context.store().decommission_order().await?.is_some() {
        return Ok(DONE);
    }
    let rule =
        format!("only the newest {KEPT_PER_OFFERING} of an offering's failed servers are kept");
    let newer_failures = context
        .store()
        .keep_server(&context.machine, KEPT_PER_OFFERING)
        .await?;
    let Some(newer_failures) = newer_failures else {
        context.record_event(
            EventKind::Noted,
            Duration::ZERO,
            &format!("its server goes now, since {rule}"),
        );
        return Ok(DONE);
    };
    let reason = format!(
        "server {} is kept for diagnosis until {} UTC, or until its offering has failed {} more, since {rule}. A hold keeps it longer",
        server.id(),
        text::format_time(context.machine.since + millis(keep_for)),
        KEPT_PER_OFFERING - newer_failures,
    );
    let pause = left.min(context.scale(RECHECK_PLACE_AFTER));
    Ok(Wait::because(reason).until(Until::After(pause)).into())
}
