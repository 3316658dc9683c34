//! IDLE to CONFIGURED.

use super::{
    delete, drain, join_token, node_size,
    plan::{End, Plan, Stepped, Wait, steps},
    run::Run,
    server::explained,
};
use crate::{
    activities::{Admitted, JobState, Program, Progress, Route},
    domain::{
        failing_cluster::Turn,
        fault::{Code, Fault},
        lifecycle::State,
        server::Stamp,
        text,
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "turn" => wait_while_the_cluster_keeps_failing, overdue after 60;
        "reach" => powered_on_and_answering, overdue after 120;
        "prepare" => end_former_life, overdue after 120;
        "stamp" => stamp_cluster_on_server, overdue after 60;
        "hook" => run_hook_once, overdue after 240;
        "ready" => a_pod_can_land, overdue after 120;
        "revoke" => join_token::revoke, overdue after 60;
    },
    end: End::At(State::Configured),
};

/// It touches nothing, so that the machine can go back to IDLE if its turn never comes.
async fn wait_while_the_cluster_keeps_failing(run: &mut Run) -> Stepped {
    let (store, cluster) = (&run.world.store, &run.binding()?.cluster);
    if let Some(failing) = store.failing_cluster(cluster).await? {
        let may_go = match failing.turn_of(run.operation(), run.world.timing.cluster_back_off, run.clock.now()) {
            Turn::Go => true,
            Turn::Probe => store.start_probe(&run.lease, &failing).await?,
            Turn::Wait => false,
        };
        if !may_go {
            return Wait::on(failing.explain(cluster)).blocked(Code::ClusterNotJoining).halt();
        }
    }
    // A join that began with little time left would fail for that alone.
    if is_held_back(run) {
        run.clock.move_deadline(run.time_at_step());
    }
    Ok(())
}

/// Whether it is waiting for its turn, with its server untouched.
pub fn is_held_back(run: &Run) -> bool {
    run.journal.position.waiting.as_ref().is_some_and(|reason| reason.code == Some(Code::ClusterNotJoining))
}

/// SSH is asked first, since it costs nothing of the cloud's rate limit.
async fn powered_on_and_answering(run: &mut Run) -> Stepped {
    let greeted = run.hosts().greet(run.target()?).await;
    explained(run, greeted).await
}

async fn end_former_life(run: &mut Run) -> Stepped {
    if run.host()?.needs_reset {
        drain::reset(run).await?;
    }
    if run.last_cluster() != Some(&run.binding()?.cluster) {
        delete::remove_node(run, Route::Api).await?;
    }
    Ok(())
}

/// Before the hook, so that a server with no stamp is known to run no pods.
async fn stamp_cluster_on_server(run: &mut Run) -> Stepped {
    let stamp = Stamp { cluster: run.binding()?.cluster.clone(), operation: Some(run.operation().clone()) };
    let host = run.host_mut()?;
    (host.stamp, host.is_reset) = (Some(stamp.clone()), false);
    let stamped = run.cloud().stamp(run.region(), &run.host()?.server, &stamp).await;
    explained(run, stamped).await
}

/// The node keeps the hook from starting twice. Once we have seen it start, we no longer even ask.
async fn run_hook_once(run: &mut Run) -> Stepped {
    let has_started = run.journal.notes.has_started_hook;
    let invitation = if has_started { join_token::minted(run)? } else { join_token::mint(run).await? };
    let job =
        run.job(Program::Hook { cluster: &run.binding()?.cluster, blob: run.blob()?, invitation: invitation.as_ref() });
    let state = if has_started { run.hosts().poll(run.target()?, job) } else { run.hosts().start(run.target()?, job) };
    let state = state.await;
    let state = explained(run, state).await?;
    run.notes().has_started_hook = true;
    ended_well(run, "hook", state)
}

/// Keeps a job's output as evidence, and turns its state into a step's end.
pub fn ended_well(run: &mut Run, job: &str, state: JobState) -> Stepped {
    let (output, ending) = match state {
        JobState::Exited(0, output) => (text::tail(&output, 10), Ok(())),
        JobState::Running(output) => (output, Wait::on(format!("the {job} is running")).halt()),
        JobState::Exited(status, output) => {
            let how = if status == 124 { "timed out".into() } else { format!("exited with status {status}") };
            let last_lines =
                if output.is_empty() { "it printed nothing".into() } else { text::last_lines(&output, 600) };
            (output, Err(Fault::rejected(Code::HookFailed, format!("the {job} {how}: {last_lines}")).into()))
        }
        JobState::Interrupted(output) => {
            let cause = format!("the {job} was cut off before it exited, and is not safe to run again");
            (output, Err(Fault::rejected(Code::HookInterrupted, cause).into()))
        }
        JobState::Absent => {
            let cause = format!("the {job} started, but the server has lost its record of that");
            (String::new(), Err(Fault::rejected(Code::HookInterrupted, cause).into()))
        }
    };
    if !output.is_empty() {
        run.notes().evidence.insert(format!("{job} output"), output);
    }
    ending
}

async fn a_pod_can_land(run: &mut Run) -> Stepped {
    match run.clusters().admit(run.member()?).await {
        Ok(Progress::Done(node)) => record_node(run, node).await,
        Ok(Progress::Pending(why) | Progress::Blocked(why)) => Wait::on(why).coded(Code::NodeNotReady).halt(),
        // A node that has only just joined may have no credentials yet.
        Err(fault) if fault.code == Code::KubectlFailed => Wait::on(fault.cause()).coded(fault.code).halt(),
        Err(fault) => explained(run, Err(fault)).await,
    }
}

/// The shard takes a machine's size anew as it becomes CONFIGURED, so this is the moment to make it exact.
async fn record_node(run: &mut Run, Admitted { name, facts }: Admitted) -> Stepped {
    let mut differences = Vec::new();
    if let (Some(name), Some(facts)) = (&name, &facts) {
        let shape = node_size::correct_machine(&run.world, &run.machine, facts).await?;
        let mut offerings = run.world.store.offerings().await?;
        node_size::correct_offering(&run.world, &mut offerings, &shape, run.host()?, facts).await?;
        differences = facts.differences(&shape, name);
    }
    for difference in &differences {
        run.note(difference);
    }
    let host = run.host_mut()?;
    host.node = name;
    host.differences = differences;
    Ok(())
}
