//! CONFIGURED to IDLE.

use std::time::Duration;

use super::{
    configure::ended_well,
    delete,
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Wait, steps},
    },
    steps::{
        safety_checks,
        server::{self, explained},
    },
};
use crate::{
    activities::{JobState, Outcome, Program, Progress, Route},
    domain::{
        code::Code,
        fault::Fault,
        lifecycle::State,
        safety::{Membership, Pods},
        server::Status,
        text,
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "cordon" => cordon, overdue after 60;
        "evict" => evict_until_empty, overdue after 120;
        "detach" => wait_for_volumes_to_detach;
        "reset" => reset_unless_unreachable, overdue after 120;
        "unstamp" => clear_stamp, overdue after 60;
    },
    end: End::At(State::Idle),
};

const DETACH_TIMEOUT: Duration = Duration::from_mins(2);
/// A long eviction looks at its pods far more often than the cloud's rate limit would let it look at its server.
const POLLS_BETWEEN_CHECKS: u32 = 30;
const MOST_VOLUMES_NAMED: usize = 4;

async fn cordon(run: &mut Run) -> Stepped {
    may_drain(run).await?;
    let cordoned = run.clusters().cordon(run.member()?).await;
    let node = match cordoned {
        Err(fault)
            if matches!(fault.code, Code::NodeNotFound | Code::KubectlFailed)
                && never_joined(run, &fault).await =>
        {
            run.note("it was found with a stamp, but has no Node and runs no pod, so there is nothing to drain");
            run.host_mut()?.note_drained();
            return Ok(());
        }
        // A cluster may remove the Node of a server that is gone.
        Err(fault) if fault.code == Code::NodeNotFound => {
            server::look(run).await?.ok_or_else(|| server::lost(run))?;
            return Err(fault.into());
        }
        other => explained(run, other).await?,
    };
    run.host_mut()?.node = Some(node);
    Ok(())
}

/// The stamp goes on before the hook, and a store that was lost in between took it for a node.
async fn never_joined(run: &Run, silence: &Fault) -> bool {
    let is_in_doubt = run
        .host
        .as_ref()
        .is_some_and(|host| host.was_found && host.node.is_none());
    is_in_doubt && safety_checks::pods_by_its_own_word(run, silence).await == Ok(Pods::None)
}

fn has_nothing_to_drain(run: &Run) -> bool {
    run.host
        .as_ref()
        .is_some_and(|host| host.is_drained && host.node.is_none())
}

/// The record knows that it has joined, so a stamp that cannot be put back stops nothing.
pub async fn may_drain(run: &mut Run) -> Stepped {
    if let Err(fault) = safety_checks::keep_stamped(run).await? {
        run.note(&format!("could not put its stamp back: {}", fault.cause()));
    }
    Ok(())
}

pub async fn evict_until_empty(run: &mut Run) -> Stepped {
    if has_nothing_to_drain(run) {
        return Ok(());
    }
    let checked_at = run
        .journal
        .notes
        .checked_at
        .filter(|_| run.journal.position.waiting.is_some());
    if checked_at.is_none_or(|at| run.since(at) >= run.polls(POLLS_BETWEEN_CHECKS)) {
        safety_checks::may_touch(run).await?;
    }
    if run.journal.notes.tolerating_pods.is_none() {
        let listed = run
            .clusters()
            .tolerating_pods(run.member()?, cordoned_node(run)?)
            .await;
        run.notes().tolerating_pods = Some(explained(run, listed).await?);
    }
    let eviction = run.eviction(cordoned_node(run)?);
    let evicted = run.clusters().evict(run.member()?, eviction).await;
    if evicted
        .as_ref()
        .is_err_and(|fault| fault.code == Code::KubectlFailed)
    {
        run.notes().past_drains += 1;
    }
    match explained(run, evicted).await? {
        Progress::Done(()) => {
            run.notes().past_drains += 1;
            run.host_mut()?.note_drained();
            Ok(())
        }
        Progress::Pending(why) => Wait::on(why).halt(),
        // A budget often holds a pod for a moment, while its replacement starts.
        Progress::Blocked(why) if run.time_at_step() < run.polls(30) => {
            Wait::on(why).coded(Code::DrainBlocked).halt()
        }
        Progress::Blocked(why) => Wait::on(why).blocked(Code::DrainBlocked).halt(),
    }
}

fn cordoned_node(run: &Run) -> Outcome<&str> {
    let uncordoned = || Fault::rejected(Code::Internal, "draining a Node that was not cordoned");
    run.host()?.node.as_deref().ok_or_else(uncordoned)
}

/// Once its kubelet has gone, a volume is detached only by force, minutes later, while its pod waits elsewhere.
pub async fn wait_for_volumes_to_detach(run: &mut Run) -> Stepped {
    if has_nothing_to_drain(run) {
        return Ok(());
    }
    let why = match run
        .if_quick(
            run.clusters()
                .attached_volumes(run.member()?, cordoned_node(run)?),
        )
        .await
    {
        Ok(volumes) if volumes.is_empty() => return Ok(()),
        Ok(volumes) => format!(
            "volumes are still attached: {}",
            text::some_of(&volumes, MOST_VOLUMES_NAMED)
        ),
        Err(fault) => fault.cause().into(),
    };
    if !run.has_waited(DETACH_TIMEOUT) {
        return Wait::on(why).halt();
    }
    run.note(&format!(
        "went on without waiting any longer for its volumes: {why}"
    ));
    Ok(())
}

/// The node is empty, so a dead host must not keep it from IDLE. Its next Configure resets it first.
async fn reset_unless_unreachable(run: &mut Run) -> Stepped {
    match start_reset(run).await? {
        Err(fault)
            if matches!(
                fault.code,
                Code::SshUnreachable | Code::SshDenied | Code::HostKeyMismatch
            ) =>
        {
            // One that is running would go on, and could end after the next join.
            if run.journal.notes.has_started_reset || !run.has_lost_patience() {
                return Wait::on(fault.cause()).coded(fault.code).halt();
            }
            run.note(&format!(
                "went on without the reset hook: {}",
                fault.cause()
            ));
            run.host_mut()?.needs_reset = true;
            Ok(())
        }
        other => end_reset(run, other?).await,
    }
}

pub async fn reset(run: &mut Run) -> Stepped {
    let state = start_reset(run).await?;
    let state = explained(run, state).await?;
    end_reset(run, state).await
}

/// The inner result is the server's.
async fn start_reset(run: &mut Run) -> Stepped<Outcome<JobState>> {
    if !run.journal.notes.has_started_reset {
        safety_checks::may_touch(run).await?;
    }
    let cluster = run
        .last_cluster()
        .map_or_else(|| run.binding().map(|binding| &binding.cluster), Ok)?;
    let state = run
        .hosts()
        .start(run.target()?, run.job(Program::Reset { cluster }))
        .await;
    run.notes().has_started_reset |= matches!(state, Ok(JobState::Running(_)));
    Ok(state)
}

async fn end_reset(run: &mut Run, state: JobState) -> Stepped {
    if state != JobState::Absent {
        ended_well(run, "reset hook", state)?;
        run.host_mut()?.is_reset = true;
        safety_checks::may_touch(run).await?;
        // Its kubelet is gone, and a Node that still looked Ready would pass for the next life's.
        delete::remove_node(run, Route::Api).await?;
    }
    run.host_mut()?.needs_reset = false;
    Ok(())
}

async fn clear_stamp(run: &mut Run) -> Stepped {
    run.host_mut()?.note_drained();
    safety_checks::may_touch(run).await?;
    let Membership::Joined(stamp) = safety_checks::membership(run)? else {
        return Ok(());
    };
    match run
        .cloud()
        .clear_stamp(run.region(), &run.host()?.server, &stamp)
        .await
    {
        // Nova lets nobody change a server in ERROR. The record says that this stamp is spent.
        Err(fault) if fault.code == Code::ServerBusy => match server::look(run).await? {
            Some(server) if server.status == Status::Error => Ok(()),
            _ => explained(run, Err(fault)).await,
        },
        other => explained(run, other).await,
    }
}
