//! Looks at one cluster's Nodes again and again, in a task of its own, so that a cluster which hangs
//! delays no other.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    activities::{Member, NodeWatch, Outcome, Target},
    domain::{
        Millis, elapsed,
        ids::ClusterId,
        machine::Machine,
        timing::ScaledDuration,
        upkeep::{
            health::{ClusterHealth, NodeHealth, Symptom, View},
            policy::Policy,
        },
    },
    workflows::worker_context::WorkerContext,
};

const LOOK_EVERY: ScaledDuration = ScaledDuration::from_secs(30);
/// While a repair or a roll is under way, and after a look that failed.
const LOOK_SOON: ScaledDuration = ScaledDuration::from_secs(5);
/// With no kubeconfig, a look signs in to every server.
const ASK_SERVERS_EVERY: ScaledDuration = ScaledDuration::from_mins(3);
const SERVERS_ASKED_AT_ONCE: usize = 8;
/// A view is stale once this many looks are missing.
const MISSED_LOOKS: u32 = 3;

pub struct Observer {
    assignment: watch::Sender<Assignment>,
    view: watch::Receiver<Arc<View>>,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub struct Assignment {
    pub machines: Arc<[Machine]>,
    pub is_urgent: bool,
}

struct Task {
    worker: Arc<WorkerContext>,
    policy: Arc<Policy>,
    cluster: ClusterId,
    assignment: watch::Receiver<Assignment>,
    /// `None` while the cluster has no kubeconfig, and after a fault, since the file may have changed.
    watch: Option<Box<dyn NodeWatch>>,
    /// The latest look went through the servers.
    asks_servers: bool,
}

impl Observer {
    pub fn start(
        worker: Arc<WorkerContext>,
        policy: Arc<Policy>,
        cluster: ClusterId,
        first: Assignment,
    ) -> Self {
        let (assignment, receiver) = watch::channel(first);
        let (sender, view) = watch::channel(Arc::new(View::NotReadYet));
        let task = Task {
            worker,
            policy,
            cluster,
            assignment: receiver,
            watch: None,
            asks_servers: false,
        };
        Self {
            assignment,
            view,
            task: AbortOnDropHandle::new(tokio::spawn(task.run(sender))),
        }
    }

    /// False after a panic.
    pub fn is_running(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn assign(&self, assignment: Assignment) {
        self.assignment.send_replace(assignment);
    }

    pub fn view(&self, now: Millis) -> Arc<View> {
        let view = self.view.borrow().clone();
        match *view {
            View::Seen { at, usual_gap, .. } if elapsed(at, now) > usual_gap * MISSED_LOOKS => {
                Arc::new(View::Lost("its answers are too slow".into()))
            }
            _ => view,
        }
    }
}

impl Task {
    async fn run(mut self, views: watch::Sender<Arc<View>>) {
        loop {
            let view = self
                .look()
                .await
                .unwrap_or_else(|fault| View::Lost(fault.cause().into()));
            views.send_replace(Arc::new(view));
            self.wait_for_next_look().await;
        }
    }

    fn usual_pause(&self) -> Duration {
        self.worker.timing.scale(if self.asks_servers {
            ASK_SERVERS_EVERY
        } else {
            LOOK_EVERY
        })
    }

    async fn look(&mut self) -> Outcome<View> {
        let began = Instant::now();
        let machines = self.assignment.borrow().machines.clone();
        let members: Vec<_> = machines
            .iter()
            .filter_map(|machine| member(machine, &self.cluster))
            .collect();
        self.asks_servers = false;
        let watch = match self.watch.take() {
            Some(watch) => Some(watch),
            None => {
                self.worker
                    .activities
                    .clusters
                    .watch_nodes(&self.cluster)
                    .await?
            }
        };
        let health = if let Some(mut watch) = watch {
            let health = watch
                .health(&members, &self.policy.unhealthy_conditions)
                .await?;
            self.watch = Some(watch);
            health
        } else {
            self.asks_servers = true;
            ask_servers(&self.worker, &self.policy, &members).await?
        };
        Ok(View::Seen {
            at: self.worker.store.now().await?,
            usual_gap: self.usual_pause() + began.elapsed(),
            health,
        })
    }

    async fn wait_for_next_look(&mut self) {
        let soon = self.worker.timing.scale(LOOK_SOON);
        let pause = self.usual_pause();
        let Some(watch) = &mut self.watch else {
            return tokio::time::sleep(if self.asks_servers { pause } else { soon }).await;
        };
        let began = Instant::now();
        loop {
            watch.follow(soon).await;
            if began.elapsed() >= pause || self.assignment.borrow().is_urgent {
                return;
            }
        }
    }
}

/// `None` for a machine with no server.
pub fn member<'a>(machine: &'a Machine, cluster: &'a ClusterId) -> Option<Member<'a>> {
    let target = Target {
        machine: &machine.id,
        spec: &machine.spec,
        host: machine.phase.host()?,
    };
    Some(Member { target, cluster })
}

/// If no server can tell, it is the cluster that we cannot see.
async fn ask_servers(
    worker: &WorkerContext,
    policy: &Policy,
    members: &[Member<'_>],
) -> Outcome<ClusterHealth> {
    let clusters = &worker.activities.clusters;
    let questions: Vec<_> = members
        .iter()
        .map(|member| clusters.health(*member, &policy.unhealthy_conditions))
        .collect();
    let answers: Vec<_> = stream::iter(questions)
        .buffered(SERVERS_ASKED_AT_ONCE)
        .collect()
        .await;
    if let Some(Err(fault)) = answers.first()
        && answers.iter().all(Result::is_err)
    {
        return Err(fault.clone());
    }
    let mut cluster = ClusterHealth::default();
    for (member, answer) in members.iter().zip(answers) {
        let health = answer.unwrap_or_else(|fault| NodeHealth {
            is_exempt: false,
            symptom: Some(Symptom::Unanswered(fault.cause().into())),
        });
        cluster.nodes.insert(member.target.machine.clone(), health);
    }
    Ok(cluster)
}
