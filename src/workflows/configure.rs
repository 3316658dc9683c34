//! IDLE to CONFIGURED.

use super::{
    delete, drain,
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Wait, steps},
    },
    steps::{
        host_key, join_token, new_disk, node_size, safety_checks,
        server::{self, explained},
    },
};
use crate::{
    activities::{JobState, Program, Progress, ReadyNode, Route},
    domain::{
        code::Code,
        failing_cluster::Turn,
        fault::Fault,
        lifecycle::State,
        operation::Delay,
        safety::{Membership, Pods},
        server::{KeyState, Stamp},
        text,
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "turn" => wait_while_the_cluster_keeps_failing, overdue after 60;
        "reach" => powered_on_and_answering, overdue after 120;
        "prepare" => end_former_life, overdue after 120;
        "rebuild" => leave_no_other_clusters_data, overdue after 300;
        "rekey" => replace_a_host_key_that_pods_could_read, overdue after 60;
        "stamp" => stamp_cluster_on_server, overdue after 60;
        "hook" => run_hook_once, overdue after 240;
        "ready" => a_pod_can_land, overdue after 120;
        "revoke" => join_token::revoke, overdue after 60;
    },
    end: End::At(State::Configured),
};

/// It touches nothing, so that the machine can go back to IDLE if its turn never comes.
async fn wait_while_the_cluster_keeps_failing(run: &mut Run) -> Stepped {
    let (store, cluster) = (&run.worker_context.store, &run.binding()?.cluster);
    if let Some(failing) = store.failing_cluster(cluster).await? {
        let may_go = match failing.turn_of(
            run.operation(),
            run.worker_context.timing.cluster_back_off,
            run.clock.now(),
        ) {
            Turn::Go => true,
            Turn::Probe => store.start_probe(&run.lease, cluster, &failing).await?,
            Turn::Wait => false,
        };
        if !may_go {
            return Wait::on(failing.explain(cluster))
                .blocked(Code::ClusterNotJoining)
                .halt();
        }
    }
    // A join that began with little time left would fail for that alone.
    if is_held_back(run) {
        run.clock
            .move_deadline(Delay::FailingCluster, run.time_at_step());
    }
    Ok(())
}

/// Whether it is waiting for its turn, with its server untouched.
pub fn is_held_back(run: &Run) -> bool {
    run.journal
        .position
        .waiting
        .as_ref()
        .is_some_and(|reason| reason.code == Some(Code::ClusterNotJoining))
}

/// SSH is asked first, since it costs nothing of the cloud's rate limit.
async fn powered_on_and_answering(run: &mut Run) -> Stepped {
    let greeted = run.hosts().check_ssh(run.target()?).await;
    explained(run, greeted).await
}

async fn end_former_life(run: &mut Run) -> Stepped {
    if run.host()?.may_be_in_unknown_cluster() && !has_own_stamp(run).await? {
        return delete::refuse_a_server_in_use(run).await;
    }
    let is_moving = run
        .last_cluster()
        .is_some_and(|last| run.binding().is_ok_and(|next| next.cluster != *last));
    if !(is_moving || run.host()?.needs_reset) || has_own_stamp(run).await? {
        return Ok(());
    }
    safety_checks::may_touch(run).await?;
    if is_moving && !run.settings().reuses_disks && !run.journal.notes.has_started_reset {
        // The rebuild asks again, but by then the reset and the Node's removal have hidden any pods.
        delete::refuse_a_server_in_use(run).await?;
    } else {
        refuse_a_node_in_use(run).await?;
    }
    if run.host()?.needs_reset {
        drain::reset(run).await?;
    }
    if is_moving {
        delete::remove_node(run, Route::Api).await?;
    }
    Ok(())
}

/// Someone may have uncordoned its old Node. A cluster that stays away is most likely gone, and stops nothing.
async fn refuse_a_node_in_use(run: &mut Run) -> Stepped {
    if run.settings().trusts_hook || run.journal.notes.has_started_reset {
        return Ok(());
    }
    match safety_checks::ask_last_cluster(run).await {
        Ok(Progress::Blocked(pods)) => {
            run.host_mut()?.was_used_again = true;
            Err(Fault::rejected(
                Code::ServerInUse,
                format!("it is still in use in its last cluster: {pods}"),
            )
            .into())
        }
        Err(fault) if fault.code == Code::NodeNotFound => Ok(()),
        // Its reset left it no kubelet, so one that runs was started by someone else.
        Err(fault) if run.host()?.is_reset => {
            match safety_checks::pods_by_its_own_word(run, &fault).await? {
                Pods::Unknown(why) => Wait::on(why).coded(Code::ServerInUse).halt(),
                _ => Ok(()),
            }
        }
        Err(fault) if !safety_checks::has_cluster_stayed_silent(run) => {
            Wait::on(fault.cause()).coded(fault.code).halt()
        }
        _ => Ok(()),
    }
}

async fn leave_no_other_clusters_data(run: &mut Run) -> Stepped {
    if run.settings().reuses_disks || has_own_stamp(run).await? {
        return Ok(());
    }
    new_disk::renew_disk(run).await
}

/// A Create has seen to that, unless the server has been rebuilt since, or was launched by another version.
async fn replace_a_host_key_that_pods_could_read(run: &mut Run) -> Stepped {
    if run.host()?.key_state != KeyState::Own && !has_own_stamp(run).await? {
        safety_checks::may_touch(run).await?;
    }
    host_key::replace(run).await
}

fn own_stamp(run: &Run) -> Stepped<Stamp> {
    Ok(Stamp {
        cluster: run.binding()?.cluster.clone(),
        operation: Some(run.operation().clone()),
    })
}

/// True only where the store has lost what this same Configure went on to do.
async fn has_own_stamp(run: &mut Run) -> Stepped<bool> {
    let server = safety_checks::fresh_server(run)
        .await?
        .ok_or_else(|| server::lost(run))?;
    Ok(server.was_stamped_by(&own_stamp(run)?))
}

/// The record first and then the server, both before the hook, so that neither ever hides a node.
async fn stamp_cluster_on_server(run: &mut Run) -> Stepped {
    if !matches!(safety_checks::membership(run)?, Membership::Joined(_)) {
        if !has_own_stamp(run).await? {
            safety_checks::may_touch(run).await?;
        }
        let (stamp, hook) = (own_stamp(run)?, run.settings().hook.clone());
        let host = run.host_mut()?;
        host.note_joining(stamp);
        host.hook = Some(hook);
        run.save().await?;
    }
    require_stamp(run).await
}

async fn require_stamp(run: &mut Run) -> Stepped {
    safety_checks::fresh_server(run)
        .await?
        .ok_or_else(|| server::lost(run))?;
    let stamped = safety_checks::keep_stamped(run).await?;
    explained(run, stamped).await
}

/// The node keeps the hook from starting twice. Once we have seen it start, we no longer even ask.
async fn run_hook_once(run: &mut Run) -> Stepped {
    let _room = run
        .clock
        .without_counting(
            Delay::LargeBlobs,
            run.worker_context.store.reserve_blob_memory(run.blob_bytes),
        )
        .await;
    let blob = run.worker_context.store.blob(run.operation()).await?;

    let has_started = run.journal.notes.has_started_hook;
    if !has_started {
        require_stamp(run).await?;
    }
    let join_credentials = if has_started {
        join_token::minted(run)?
    } else {
        join_token::mint(run).await?
    };
    let job = run.job(Program::Hook {
        cluster: &run.binding()?.cluster,
        blob: &blob,
        join_credentials: join_credentials.as_ref(),
    });
    let state = if has_started {
        run.hosts().poll(run.target()?, job)
    } else {
        run.hosts().start(run.target()?, job)
    };
    let state = state.await;
    let state = explained(run, state).await?;
    run.notes().has_started_hook |= state != JobState::Queued;
    ended_well(run, "hook", state)
}

/// Keeps a job's output as evidence, and turns its state into a step's end.
pub fn ended_well(run: &mut Run, job: &str, state: JobState) -> Stepped {
    let (output, ending) = match state {
        JobState::Exited(0, output) => (text::tail(&output, 10), Ok(())),
        JobState::Queued => (
            String::new(),
            Wait::on(format!("the {job} waits for another job on the server")).halt(),
        ),
        JobState::Running(output) => (output, Wait::on(format!("the {job} is running")).halt()),
        JobState::Exited(status, output) => {
            let how = if status == 124 {
                "timed out".into()
            } else {
                format!("exited with status {status}")
            };
            let last_lines = if output.is_empty() {
                "it printed nothing".into()
            } else {
                text::last_lines(&output, 600)
            };
            (
                output,
                Err(
                    Fault::rejected(Code::HookFailed, format!("the {job} {how}: {last_lines}"))
                        .into(),
                ),
            )
        }
        JobState::Interrupted(output) => {
            let cause =
                format!("the {job} was cut off before it exited, and is not safe to run again");
            (
                output,
                Err(Fault::rejected(Code::HookInterrupted, cause).into()),
            )
        }
        JobState::Absent => {
            let cause = format!("the {job} started, but the server has lost its record of that");
            (
                String::new(),
                Err(Fault::rejected(Code::HookInterrupted, cause).into()),
            )
        }
    };
    if !output.is_empty() {
        run.notes().evidence.insert(format!("{job} output"), output);
    }
    ending
}

async fn a_pod_can_land(run: &mut Run) -> Stepped {
    match run.clusters().wait_ready_and_uncordon(run.member()?).await {
        Ok(Progress::Done(node)) => record_node(run, node).await,
        Ok(Progress::Pending(why) | Progress::Blocked(why)) => {
            Wait::on(why).coded(Code::NodeNotReady).halt()
        }
        // A node that has only just joined may have no credentials yet.
        Err(fault) if fault.code == Code::KubectlFailed => {
            Wait::on(fault.cause()).coded(fault.code).halt()
        }
        Err(fault) => explained(run, Err(fault)).await,
    }
}

/// The shard takes a machine's size anew as it becomes CONFIGURED, so this is the moment to make it exact.
async fn record_node(run: &mut Run, ReadyNode { name, facts }: ReadyNode) -> Stepped {
    let mut differences = Vec::new();
    if let (Some(name), Some(facts)) = (&name, &facts) {
        let spec = node_size::correct_machine(&run.worker_context, &run.machine, facts).await?;
        let mut offerings = run.worker_context.store.offerings().await?;
        node_size::correct_offering(
            &run.worker_context,
            &mut offerings,
            &spec,
            run.host()?,
            facts,
        )
        .await?;
        differences = facts.differences(&spec, name);
    }
    for difference in &differences {
        run.note(difference);
    }
    let host = run.host_mut()?;
    (host.node, host.hook, host.was_found) = (name, None, false);
    host.differences = differences;
    Ok(())
}
