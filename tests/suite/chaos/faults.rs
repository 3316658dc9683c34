//! The harm that a chaos run does.

use std::{ops::Range, time::Duration};

use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};
use serde_json::Value;
use tokio::time::sleep;

use super::{
    history::now,
    rig::{CLUSTERS, ENDLESS_FLAVOR, Rig},
};
use crate::{
    simulator::{Kubelet, Mischief, Server},
    support::{launch::Launch, model_shard::Exchange, process::Signal, *},
};

/// More than a small cluster's budget.
const MACHINES_IN_A_ROLL: usize = 3;
/// A long run would otherwise fill every slot with them.
const MAX_SERVERS_KEPT_IN_USE: usize = 10;
const LOSE_KEY: &str = "
    for _, operation in ipairs(redis.call('ZRANGE', ARGV[1] .. 'queue', 0, -1)) do
      local machine, kind = unpack(redis.call('HMGET', ARGV[1] .. 'operation:' .. operation, 'machine', 'kind'))
      if kind and kind ~= 'recycle' then
        redis.call('DEL', ARGV[1] .. 'operation:' .. operation)
        return machine
      end
    end";

#[derive(Clone, Copy, Debug)]
pub enum FaultKind {
    Kill,
    KillFrontEnds,
    Pause,
    Terminate,
    RestartRedis,
    KillPrimary,
    PausePrimary,
    OrderFailover,
    LoseKey,
    DeleteServer,
    StopServer,
    RebootServer,
    RemoveStamp,
    UncordonDrained,
    EndlessBuild,
    EmptyLists,
    DenyServers,
    HangService,
    KillKubelet,
    BreakKubelet,
    ClusterOutage,
    OrderRoll,
}

/// The lanes run side by side, and each lane injects one fault at a time.
pub const LANES: [&[FaultKind]; 4] = {
    use self::FaultKind::*;
    [
        &[Kill, KillFrontEnds, Pause, Terminate],
        &[
            LoseKey,
            RestartRedis,
            KillPrimary,
            PausePrimary,
            OrderFailover,
        ],
        &[
            EndlessBuild,
            UncordonDrained,
            RemoveStamp,
            DeleteServer,
            StopServer,
            RebootServer,
            EmptyLists,
            DenyServers,
            HangService,
        ],
        &[KillKubelet, OrderRoll, BreakKubelet, ClusterOutage],
    ]
};

/// As the finding advises. The order fails if there is no such finding.
pub async fn cancel_lost_operations(api: &Provider) {
    api.cli("cancel --code=operation-lost --yes").await;
}

impl Rig {
    /// Returns once the fault is over. Returns false if there was nothing to harm.
    pub async fn inject(&self, kind: FaultKind, random: &mut StdRng) -> bool {
        let which = random.random_range(0..5);
        let time = Duration::from_millis(random.random_range(100..2500));
        let began = now();
        self.note_fault(format!(
            "{kind:?}, on process or node {which} if on any, for up to {time:?}"
        ));
        match kind {
            FaultKind::Kill => self.replace(&[which], Signal::KILL, async {}).await,
            FaultKind::KillFrontEnds => {
                let refuse_connections = async {
                    self.point_balancers_at(&[]);
                    sleep(time / 2).await;
                };
                self.replace(&[0, 1], Signal::KILL, refuse_connections)
                    .await;
            }
            FaultKind::Terminate => self.replace(&[which], Signal::TERM, async {}).await,
            FaultKind::Pause => {
                let process = &mut self.processes.lock().await[which].process;
                process.signal(Signal::STOP);
                sleep(time).await;
                process.signal(Signal::CONT);
            }
            FaultKind::RestartRedis
            | FaultKind::KillPrimary
            | FaultKind::PausePrimary
            | FaultKind::OrderFailover => {
                self.harm_redis(kind, which % 3, time).await;
                self.note_outage(began);
                // A failover stops everything for seconds, and the run needs time in which things
                // happen.
                sleep(time * 3).await;
                // A lost key waits for a person, and its shard's demand waits with it.
                cancel_lost_operations(&self.processes.lock().await[0]).await;
            }
            FaultKind::KillKubelet => return self.harm_kubelet(Kubelet::Killed, random),
            FaultKind::BreakKubelet => return self.harm_kubelet(Kubelet::Broken, random),
            FaultKind::OrderRoll => return self.order_roll(random).await,
            FaultKind::ClusterOutage => {
                let cluster = CLUSTERS[which % CLUSTERS.len()];
                self.simulator.cloud().clusters_away.insert(cluster.into());
                sleep(time * 2).await;
                self.simulator.cloud().clusters_away.clear();
            }
            FaultKind::LoseKey => return self.lose_key().await,
            FaultKind::EndlessBuild => return self.begin_endless_build().await,
            FaultKind::UncordonDrained => {
                self.empty_kept_nodes().await;
                self.simulator.cloud().uncordons_after_drain = true;
            }
            FaultKind::RemoveStamp => return self.remove_stamp(random),
            FaultKind::HangService => {
                let service = ["/compute/", "/kubernetes/", "auth/tokens"][which % 3];
                self.simulator.cloud().misbehave(
                    service,
                    usize::MAX,
                    Mischief::ActThenStall(time * 2),
                );
                // Nobody would otherwise ask Keystone.
                if service == "auth/tokens" {
                    self.simulator.cloud().tokens.clear();
                }
                sleep(time).await;
                self.simulator.cloud().forget_rules();
            }
            FaultKind::DeleteServer | FaultKind::StopServer | FaultKind::RebootServer => {
                let mut cloud = self.simulator.cloud();
                let running = cloud
                    .servers
                    .iter_mut()
                    .filter(|server| server.status == "ACTIVE" && server.task.is_none());
                let Some(server) = running.choose(random) else {
                    return false;
                };
                server.was_harmed = true;
                self.note_fault(format!("{kind:?} of {} ({})", server.id, server.name));
                match kind {
                    FaultKind::DeleteServer => server.delete_behind_our_back(),
                    FaultKind::StopServer => server.become_("SHUTOFF"),
                    _ => server.become_("HARD_REBOOT"),
                }
            }
            FaultKind::EmptyLists | FaultKind::DenyServers => {
                let lie = |is_on: bool| {
                    let mut cloud = self.simulator.cloud();
                    cloud.lists_nothing = is_on;
                    cloud.denies_servers = is_on && matches!(kind, FaultKind::DenyServers);
                };
                lie(true);
                sleep(time / 4).await;
                lie(false);
            }
        }
        if matches!(
            kind,
            FaultKind::Kill | FaultKind::KillFrontEnds | FaultKind::Terminate | FaultKind::Pause
        ) {
            self.note_outage(began);
        }
        true
    }

    /// Takes a backup, lets the fleet move on, and then puts the backup in the store's place.
    pub async fn restore_an_older_backup(&self) {
        let folder = Folder::new();
        let file = folder.path("backup.json");
        let cluster = self.cluster.lock().await;
        let began = now();
        self.harm.borrow_mut().restores.push(Range {
            start: began,
            end: i64::MAX,
        });
        let run = async |verb: &str| {
            cluster
                .shared_by(Launch::default().with(verb).with(&file))
                .run()
                .await
                .status
                == 0
        };
        let primary = cluster.whole().await;
        let launches = self.simulator.cloud().servers.len();
        until("a backup", async || run("export").await).await;
        self.note_fault("a backup was taken".into());
        // The backup leaves out the operations that have ended.
        let backed_up_at = now();
        until("their endings to be noted", async || {
            self.endings_collected_at.get() > backed_up_at
        })
        .await;
        self.simulator
            .until("the fleet to move on", |cloud| {
                cloud.servers.len() > launches + 2
            })
            .await;
        let restoring = async {
            cluster.nodes[primary].run("FLUSHALL").await;
            self.harm.borrow_mut().undone.push(began..now());
            until("the restore", async || run("import").await).await;
        };
        self.replace(&[0, 1, 2, 3, 4], Signal::KILL, restoring)
            .await;
        self.note_fault("the backup was restored".into());
        self.note_outage(began);
        self.harm.borrow_mut().restores.last_mut().unwrap().end = now();
    }

    /// One at a time in each cluster, or else repairs would be stopped throughout the run. If they are
    /// stopped all the same, a person restarts the kubelets.
    fn harm_kubelet(&self, kubelet: Kubelet, random: &mut StdRng) -> bool {
        let mut cloud = self.simulator.cloud();
        let is_harmed = |server: &Server| {
            server.guest.kubelet != Kubelet::Works
                && server.guest.may_run_pods
                && server.deleter.is_none()
        };
        let unharmed = CLUSTERS
            .into_iter()
            .filter(|cluster| !cloud.members(cluster).any(is_harmed));
        let serving = unharmed
            .flat_map(|cluster| cloud.members(cluster))
            .filter(|server| server.is_serving());
        let Some(id) = serving.choose(random).map(|server| server.id.clone()) else {
            if random.random_ratio(1, 10) {
                cloud.mend_kubelets();
            }
            return false;
        };
        let server = cloud.server(&id);
        server.harm_kubelet(kubelet);
        self.note_fault(format!(
            "the kubelet of {} ({}) has died",
            server.id, server.name
        ));
        true
    }

    /// As an operator would, it also resumes a roll that the faults have stopped.
    async fn order_roll(&self, random: &mut StdRng) -> bool {
        let chosen: Vec<_> = {
            let cloud = self.simulator.cloud();
            let serving = cloud.live().filter(|server| server.is_serving());
            serving
                .map(|server| server.name.clone())
                .sample(random, MACHINES_IN_A_ROLL)
        };
        self.harm
            .borrow_mut()
            .machines_ordered_rolled
            .extend(chosen.clone());
        let api = &self.processes.lock().await[0];
        api.cli("roll resume").await;
        !chosen.is_empty()
            && api
                .cli(&format!("roll --yes {}", chosen.join(" ")))
                .await
                .out
                .contains("in its turn")
    }

    /// As the finding asks of a person, so that the clean-ups go on.
    async fn empty_kept_nodes(&self) {
        let said = self.processes.lock().await[0].cli("stuck --json").await;
        // Redis may be failing over.
        let Ok(report) = serde_json::from_str::<Value>(&said.out) else {
            return;
        };
        let findings = report["stuck"].as_array().unwrap().iter();
        let in_use = findings.filter(|finding| finding["code"] == "server-in-use");
        for id in in_use.flat_map(subjects).skip(MAX_SERVERS_KEPT_IN_USE) {
            self.simulator.operator()(&id);
        }
    }

    fn remove_stamp(&self, random: &mut StdRng) -> bool {
        let mut cloud = self.simulator.cloud();
        let live = cloud
            .servers
            .iter_mut()
            .filter(|server| server.deleter.is_none());
        let stamped = live.filter(|server| server.metadata.contains_key("bigfleet-cluster"));
        let Some(server) = stamped.choose(random) else {
            return false;
        };
        server.metadata.remove("bigfleet-cluster");
        self.note_fault(format!("RemoveStamp of {} ({})", server.id, server.name));
        true
    }

    async fn lose_key(&self) -> bool {
        let cluster = self.cluster.lock().await;
        let primary = &cluster.nodes[cluster.whole().await];
        let lost = primary
            .try_ask::<Option<String>>(&format!("EVAL \"{LOSE_KEY}\" 0 {PREFIX}"))
            .await
            .ok()
            .flatten();
        self.harm
            .borrow_mut()
            .machines_with_lost_keys
            .extend(lost.clone());
        lost.is_some()
    }

    async fn begin_endless_build(&self) -> bool {
        let free_slots = wire::ListFilter {
            states: vec![wire::MachineState::Speculative.into()],
            ..wire::ListFilter::default()
        };
        let Ok(list) = self.balancer.client.list(free_slots).await else {
            return false;
        };
        let is_endless = |machine: &wire::Machine| machine.instance_type == ENDLESS_FLAVOR;
        let Some(machine) = list
            .machines
            .into_iter()
            .find(is_endless)
            .map(|machine| machine.id)
        else {
            return false;
        };
        let call = Call {
            machine: MachineId::new(&machine),
            token: None,
            request: Request::Create,
        };
        let Ok(ack) = self.balancer.client.call(call).await else {
            return false;
        };
        let kind = CallKind::Create;
        let answer = Ok(ack.operation_id);
        self.harm.borrow_mut().calls.push((
            now(),
            Exchange {
                machine,
                kind,
                token: None,
                answer,
            },
        ));
        true
    }

    async fn harm_redis(&self, kind: FaultKind, any: usize, time: Duration) {
        let mut cluster = self.cluster.lock().await;
        let primary = cluster.whole().await;
        match kind {
            FaultKind::RestartRedis | FaultKind::KillPrimary => {
                let node = if matches!(kind, FaultKind::KillPrimary) {
                    primary
                } else {
                    any
                };
                cluster.nodes[node].kill().await;
                if matches!(kind, FaultKind::KillPrimary) {
                    cluster.moves_from(primary).await;
                }
                cluster.nodes[node].revive().await;
            }
            FaultKind::PausePrimary => {
                cluster.nodes[primary].process.signal(Signal::STOP);
                sleep(time).await;
                cluster.nodes[primary].process.signal(Signal::CONT);
            }
            _ => {
                until("a failover to begin", async || {
                    cluster.sentinels[any]
                        .try_ask::<()>("SENTINEL FAILOVER main")
                        .await
                        .is_ok()
                })
                .await;
                sleep(time).await;
            }
        }
    }
}
