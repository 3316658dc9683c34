//! Gathers the evidence that `domain::safety` rules on, and carries out its deletions.

use std::time::Duration;

use tokio::time::Instant;

use super::server::look;
use crate::{
    activities::{Deletion, Member, Outcome, Progress, probes},
    domain::{
        code::Code,
        fault::Fault,
        ids::{ClusterId, MachineId, Region},
        lifecycle::DeleteApproval,
        safety::{self, Decision, Evidence, Membership, Override, Permit, Pods, Record},
        server::Server,
        silence::Silence,
    },
    workflows::{
        WorkerContext,
        engine::{
            context::Run,
            workflow::{Stepped, Wait},
        },
    },
};

/// Steps that follow one another within this, under one claim, share a read.
const FRESH_FOR: Duration = Duration::from_secs(5);
const LEAST_SILENT_POLLS: u32 = 30;
/// No try usually follows another later than this.
const LONGEST_GAP_POLLS: u32 = 10;

/// What has just been learnt of the machine's server.
pub struct Reading {
    at: Instant,
    pub server: Server,
    pods: Pods,
}

impl Reading {
    pub fn of(server: Server) -> Self {
        Self {
            at: Instant::now(),
            server,
            pods: Pods::NotAsked,
        }
    }
}

/// `None` if the server is gone.
pub async fn fresh_server(run: &mut Run) -> Stepped<Option<Server>> {
    if run
        .reading
        .as_ref()
        .is_none_or(|reading| reading.at.elapsed() > FRESH_FOR)
    {
        run.reading = look(run).await?.map(Reading::of);
    }
    Ok(run.reading.as_ref().map(|reading| reading.server.clone()))
}

pub fn membership(run: &Run) -> Outcome<Membership> {
    Ok(Membership::of(
        &run.machine.phase,
        run.host()?,
        Some(run.operation()),
    ))
}

fn rule(run: &Run, server: &Server, pods: &Pods, order: Option<Override>) -> Outcome<Decision> {
    let record = Record::Names {
        machine: &run.machine.id,
        host: run.host()?,
        membership: membership(run)?,
    };
    Ok(safety::decide(&Evidence {
        record,
        server,
        ownership: &run.worker_context.settled_ownership()?,
        pods,
        order,
    }))
}

fn in_use(why: &str) -> Fault {
    Fault::rejected(Code::ServerInUse, why)
}

/// Comes before anything is done to a server or its Node. `None` if the server is gone, and can come to no harm.
pub async fn may_touch(run: &mut Run) -> Stepped<Option<Decision>> {
    let Some(server) = fresh_server(run).await? else {
        return Ok(None);
    };
    match rule(run, &server, &Pods::NotAsked, None)? {
        Decision::HandsOff(why) => Err(in_use(&why).into()),
        decision => {
            run.notes().checked_at = Some(run.clock.now());
            Ok(Some(decision))
        }
    }
}

/// As `may_touch`, and then makes sure that a server which has joined says so. The inner result is the stamp's.
pub async fn keep_stamped(run: &mut Run) -> Stepped<Outcome> {
    let (
        Some(Decision::DrainFirst {
            has_lost_stamp: true,
        }),
        Membership::Joined(stamp),
    ) = (may_touch(run).await?, membership(run)?)
    else {
        return Ok(Ok(()));
    };
    let stamped = run
        .cloud()
        .stamp(run.region(), &run.host()?.server, &stamp)
        .await;
    if let (Ok(()), Some(reading)) = (&stamped, &mut run.reading) {
        reading.server.stamp = Some(stamp);
        reading.server.drained = None;
        reading.server.removed_stamp = None;
    }
    Ok(stamped)
}

/// `None` if the server is gone.
pub async fn permit(run: &mut Run) -> Stepped<Option<Permit>> {
    let mut decision = rule_on_deletion(run, None).await?;
    if decision == Some(Decision::AskForPods) {
        let pods = pods_now(run).await?;
        decision = rule_on_deletion(run, Some(pods)).await?;
    }
    match decision {
        None => Ok(None),
        Some(Decision::MayDelete(permit)) => Ok(Some(permit)),
        Some(Decision::Postponed(code)) => Wait::on(format!("its deletion is {code}"))
            .coded(code)
            .halt(),
        Some(Decision::MayHavePods(why)) => Err(Fault::transient(Code::ServerInUse, why).into()),
        Some(Decision::HasPods(why) | Decision::HandsOff(why)) => Err(in_use(&why).into()),
        Some(Decision::DrainFirst { .. } | Decision::AskForPods) => Err(in_use(&format!(
            "server {} has joined a cluster, and has not been drained",
            run.host()?.server
        ))
        .into()),
    }
}

/// It reads the server again if asking for its `pods` took long. `None` if the server is gone.
async fn rule_on_deletion(run: &mut Run, pods: Option<Pods>) -> Stepped<Option<Decision>> {
    fresh_server(run).await?;
    if let (Some(reading), Some(pods)) = (&mut run.reading, pods) {
        reading.pods = pods;
    }
    let Some(reading) = &run.reading else {
        return Ok(None);
    };
    Ok(Some(rule(
        run,
        &reading.server,
        &reading.pods,
        strongest_order(run).await?,
    )?))
}

/// A pause stops the next claim, but not a step that is running.
async fn strongest_order(run: &Run) -> Outcome<Option<Override>> {
    let snapshot = run
        .worker_context
        .store
        .snapshot(&run.machine.id, None)
        .await?;
    Ok(if snapshot.is_held {
        Some(Override::Hold)
    } else if snapshot.paused.contains(&run.workflow) {
        Some(Override::Pause)
    } else {
        (run.delete_approval == Some(DeleteApproval::Force)).then_some(Override::Force)
    })
}

/// Asks the cluster that a drained server was in, and then the server itself.
async fn pods_now(run: &mut Run) -> Stepped<Pods> {
    let pods = match ask_last_cluster(run).await {
        Ok(Progress::Done(())) => Pods::None,
        Ok(Progress::Blocked(pods)) => {
            run.host_mut()?.was_used_again = true;
            Pods::Some(pods)
        }
        Ok(Progress::Pending(why)) => return Wait::on(why).halt(),
        Err(fault) => pods_by_its_own_word(run, &fault).await?,
    };
    // The next check must not be answered by this one's job.
    run.notes().past_drains += 1;
    match pods {
        // One bad answer must not leave the ruling to weaker evidence.
        Pods::Unknown(why) if !has_cluster_stayed_silent(run) => {
            Wait::on(why).coded(Code::ServerInUse).halt()
        }
        pods => Ok(pods),
    }
}

/// Whether the Node that a drain emptied is still so.
pub async fn ask_last_cluster(run: &mut Run) -> Outcome<Progress<()>> {
    // No kubeconfig has that name, so the server's own `kubectl` is asked.
    let unknown = ClusterId::new("");
    let member = Member {
        target: run.target()?,
        cluster: run.last_cluster().unwrap_or(&unknown),
    };
    let asked_at = run.clock.now();
    let answer = run
        .if_quick(run.clusters().confirm_empty(member, run.eviction("")))
        .await;

    let this_try = asked_at..run.clock.now();
    let before = run.journal.position.cluster_silence;
    run.journal.position.cluster_silence = match answer {
        Ok(_) => None,
        Err(_) => Some(Silence::after_failed_try(
            before,
            this_try,
            run.polls(LONGEST_GAP_POLLS),
        )),
    };
    answer
}

/// Whether `ask_last_cluster` has failed for so long that weaker evidence must do.
pub fn has_cluster_stayed_silent(run: &Run) -> bool {
    let silence = run.journal.position.cluster_silence;
    silence
        .is_some_and(|silence| run.is_long_enough(silence.length(), run.polls(LEAST_SILENT_POLLS)))
}

/// For when its cluster could not tell, for the reason given.
pub async fn pods_by_its_own_word(run: &Run, silence: &Fault) -> Outcome<Pods> {
    let may_have_joined = run.last_cluster().is_some() || run.host()?.may_be_in_unknown_cluster();
    let is_outside = run.host()?.is_reset || !may_have_joined;
    let doubt = |more: &str| Pods::Unknown(format!("{}; and {more}", silence.cause()));
    Ok(match probes::workload(run.hosts(), run.target()?).await {
        // With no Node, a kubelet is given no pod.
        Ok(it) if it.has_kubelet && silence.code != Code::NodeNotFound => {
            doubt("it runs a kubelet")
        }
        // With no cluster and no kubelet, what runs is the image's own.
        Ok(it) if it.has_containers && (it.has_kubelet || !is_outside) => {
            doubt("it runs containers")
        }
        Ok(_) => Pods::None,
        Err(_) if is_outside && !run.host()?.was_used_again && has_cluster_stayed_silent(run) => {
            Pods::None
        }
        Err(fault) => doubt(fault.cause()),
    })
}

/// The one caller of Nova's delete.
pub async fn delete_server(
    worker_context: &WorkerContext,
    region: &Region,
    machine: &MachineId,
    permit: Permit,
) -> Outcome<Deletion> {
    worker_context
        .store
        .record_deletion(machine, &permit)
        .await?;
    worker_context.activities.cloud.delete(region, permit).await
}
