//! FAILED to a free slot with a new id, since the shard never lets an id leave FAILED.
//!
//! | What failed | Its server |
//! |---|---|
//! | Create, Delete | is deleted, unless it may be in use |
//! | Configure | is kept a while, then deleted once it is known to run no pods |
//! | Drain | is kept until a person decides |
//! | Its server was lost | is not deleted, even if it comes back |

use super::{
    delete, drain,
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Until, Wait, steps},
    },
    steps::{
        join_token, safety_checks,
        server::{explained, look, lost, require_active},
    },
};
use crate::{
    activities::{Filter, Job, JobState, Outcome, Program, probes},
    domain::{
        call::Blob,
        code::Code,
        fault::Fault,
        lifecycle::{DeleteApproval, Failure},
        machine::Host,
        safety::{Membership, Pods},
        server::{Owner, Status},
        text,
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "revoke" => join_token::revoke;
        "find" => find_an_unrecorded_server;
        "evidence" => save_evidence;
        "keep" => keep_for_a_person;
        "empty" => make_sure_it_runs_no_pods;
        "detach" => let_a_drained_node_give_up_its_volumes;
        "check" => refuse_a_server_in_use;
        "leave" => delete::remove_node_from_within;
        "delete" => delete::delete_until_gone;
        "forget" => delete::remove_node_from_without;
        "cool-down" => let_the_shard_see_the_failure;
    },
    end: End::Retired,
};

const KEPT_PER_OFFERING: isize = 3;
const CONSOLE_ATTEMPTS: u32 = 3;

/// A Create can fail with a launch unanswered. The reconciler deals with any server that shows up later.
async fn find_an_unrecorded_server(run: &mut Run) -> Stepped {
    if run.host.is_some() {
        return Ok(());
    }
    let (id, ownership) = (&run.machine.id, run.worker_context.ownership()?);
    let named = match run
        .cloud()
        .list(
            run.region(),
            Filter {
                name: Some(id.as_str()),
                ..Filter::default()
            },
        )
        .await
    {
        // Nothing can have been launched in a region that the project lacks.
        Err(fault) if fault.code == Code::UnknownRegion => Vec::new(),
        other => other?,
    };
    for server in named {
        if let Owner::Ours(origin) = ownership.owner_of(&server)
            && run
                .worker_context
                .store
                .snapshot(id, origin.operation.as_ref())
                .await?
                .has_spare_launch(&origin.host_key)
        {
            run.host = Some(Host::launched(id, &server, origin.host_key.clone()));
            break;
        }
    }
    Ok(())
}

async fn save_evidence(run: &mut Run) -> Stepped {
    let Some(host) = &run.host else { return Ok(()) };
    let server = run.cloud().read(run.region(), &host.server).await?;
    let Some(server) = server.filter(|server| server.status != Status::Deleted) else {
        return Ok(());
    };
    let console = match run.cloud().console_log(run.region(), &server.id).await {
        Err(fault) if !fault.is_final() && run.journal.position.attempts < CONSOLE_ATTEMPTS => {
            return Err(fault.into());
        }
        other => other,
    };
    let mut evidence = vec![
        ("server fault", Ok(server.fault.unwrap_or_default())),
        ("console log", console),
    ];
    let has_joined = matches!(safety_checks::membership(run)?, Membership::Joined(_));
    if has_joined && matches!(run.input.failure, Some(Failure::Configure | Failure::Drain)) {
        let (member, target) = (run.member()?, run.target()?);
        let (conditions, log, routes) = tokio::join!(
            run.clusters().conditions(member),
            probes::kubelet_log(run.hosts(), target),
            probes::routes(run.hosts(), target)
        );
        let conditions =
            conditions.map(|conditions| text::tail(&conditions.unwrap_or_default(), 20));
        evidence.extend([
            ("node conditions", conditions),
            ("kubelet log", log),
            ("routes", routes),
        ]);
    }
    for (title, found) in evidence {
        let found = found.unwrap_or_else(|fault| format!("could not be read: {}", fault.cause()));
        if !found.is_empty() {
            run.notes().evidence.insert(title.into(), found);
        }
    }
    Ok(())
}

async fn keep_for_a_person(run: &mut Run) -> Stepped {
    if run.host.is_none() || run.delete_approval == Some(DeleteApproval::Force) {
        return Ok(());
    }
    let (code, why) = match run.input.failure.unwrap_or(Failure::Unknown) {
        Failure::Configure => return keep_for_diagnosis(run).await,
        // Its loss has been confirmed already, so one more 404 is enough.
        Failure::Lost
            if run
                .cloud()
                .read(run.region(), &run.host()?.server)
                .await?
                .is_none() =>
        {
            run.notes().is_gone = true;
            return Ok(());
        }
        Failure::Create | Failure::Delete | Failure::MarkedFailed if run.binding().is_err() => {
            return Ok(());
        }
        Failure::Lost if run.binding().is_err() && run.delete_approval.is_some() => return Ok(()),
        Failure::Lost => (Code::ServerInUse, "was taken for lost, but is back"),
        Failure::Unknown => (Code::Imported, "has a past that we do not know"),
        Failure::Create | Failure::Delete | Failure::MarkedFailed | Failure::Drain => {
            (Code::ServerInUse, "may still run pods")
        }
    };
    let Some(server) = look(run).await? else {
        return Ok(());
    };
    let reason = format!(
        "server {} {why}, so it is kept until a person decides",
        server.id
    );
    Wait::on(reason)
        .blocked(code)
        .until(Until::After(run.polls(120)))
        .halt()
}

async fn keep_for_diagnosis(run: &mut Run) -> Stepped {
    let time = run.worker_context.timing.keep_failed;
    let left = time.saturating_sub(run.since(run.machine.since));
    let is_first_look = run.journal.position.waiting.is_none();
    let is_gone = run
        .server_update
        .take()
        .is_some_and(|server| server.is_leaving())
        || (is_first_look && look(run).await?.is_none());
    if left.is_zero()
        || is_gone
        || run.delete_approval.is_some()
        || !run
            .worker_context
            .store
            .keep_server(&run.machine, KEPT_PER_OFFERING)
            .await?
    {
        return Ok(());
    }
    let reason = format!(
        "server {} is kept for {} for diagnosis",
        run.host()?.server,
        text::span(time)
    );
    Wait::on(reason)
        .until(Until::After(left.min(run.polls(10))))
        .halt()
}

/// Only a failed Configure leaves this in doubt: its server never joined, or it is drained now.
async fn make_sure_it_runs_no_pods(run: &mut Run) -> Stepped {
    if run.input.failure != Some(Failure::Configure)
        || run.delete_approval == Some(DeleteApproval::Force)
    {
        return Ok(());
    }
    // Its record says so, whatever has become of its stamp.
    let has_joined =
        run.host.is_some() && matches!(safety_checks::membership(run)?, Membership::Joined(_));
    if !has_joined || safety_checks::fresh_server(run).await?.is_none() {
        return Ok(());
    }
    drain::may_drain(run).await?;
    if hook_is_running(run).await.unwrap_or(false) {
        return Wait::on("the hook is still running")
            .until(Until::After(run.polls(10)))
            .halt();
    }
    // A name from an earlier life proves nothing about this one.
    run.host_mut()?.node = None;
    match run.clusters().cordon(run.member()?).await {
        Ok(node) => {
            run.host_mut()?.node = Some(node);
            drain::evict_until_empty(run).await
        }
        // It never joined, or joined in a way that we cannot see. The server itself can tell which.
        Err(fault) if matches!(fault.code, Code::NodeNotFound | Code::KubectlFailed) => {
            if let Pods::Unknown(why) = safety_checks::pods_by_its_own_word(run, &fault).await? {
                let server = safety_checks::fresh_server(run)
                    .await?
                    .ok_or_else(|| lost(run))?;
                require_active(run, &server).await?;
                let cause = format!("it may run pods, and cannot be drained: {why}");
                return Err(Fault::rejected(Code::ServerInUse, cause).into());
            }
            run.host_mut()?.note_drained();
            Ok(())
        }
        Err(fault) => explained(run, Err(fault)).await,
    }
}

async fn let_a_drained_node_give_up_its_volumes(run: &mut Run) -> Stepped {
    let has_evicted = run.journal.notes.tolerating_pods.is_some();
    if !has_evicted
        || run.delete_approval == Some(DeleteApproval::Force)
        || run.host()?.node.is_none()
    {
        return Ok(());
    }
    drain::wait_for_volumes_to_detach(run).await
}

/// An earlier version kept no note of its drain, so a clean-up that it began is drained again.
async fn refuse_a_server_in_use(run: &mut Run) -> Stepped {
    make_sure_it_runs_no_pods(run).await?;
    delete::refuse_a_server_in_use(run).await
}

async fn hook_is_running(run: &Run) -> Outcome<bool> {
    let Some((cluster, Some(operation))) = run
        .host()?
        .stamp
        .as_ref()
        .map(|stamp| (&stamp.cluster, &stamp.operation))
    else {
        return Ok(false);
    };
    // The blob is gone, so its output can no longer be made safe, and is not kept.
    let no_blob = Blob(Vec::new());
    let job = run.job(Program::Hook {
        cluster,
        blob: &no_blob,
        join_credentials: None,
    });
    let job = Job {
        operation,
        hook: run.host()?.hook.as_deref().unwrap_or(job.hook),
        ..job
    };
    Ok(matches!(
        run.hosts().poll(run.target()?, job).await?,
        JobState::Running(_)
    ))
}

async fn let_the_shard_see_the_failure(run: &mut Run) -> Stepped {
    let left = run
        .worker_context
        .timing
        .cool_down
        .saturating_sub(run.since(run.machine.since));
    if left.is_zero() {
        return Ok(());
    }
    Wait::on("its server is gone; its slot returns after a cool-down")
        .until(Until::After(left))
        .halt()
}
