//! The processes of a chaos run, and the harm that can be done to them.

use std::{collections::HashMap, ops::Range, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use tokio::{sync::Mutex, time::sleep};

use super::promises::{Harm, now};
use crate::{
    simulator::{Mischief, Simulator},
    support::{
        balancer::Balancer, model_shard::Exchange, process::Signal, provider::Launch,
        redis::Cluster, *,
    },
};

const FLAGS: &str = "--time-scale=0.1 --lease=1500ms --retry-max=500ms --reconcile-interval=500ms \
    --cloud-rate=500 --lost-after=30s --shard-notice=1s --cool-down=1s --keep-failed=0 --offering-back-off=200ms \
    --shutdown-delay=200ms --transition-timeout=2m";
const FRONT_ENDS: usize = 2;
pub const CLUSTERS: [&str; 3] = ["web", "batch", "ml"];
/// Builds of this flavor never end, so only the deadline ends such a Create. The flavor costs the
/// most, so the shard buys it last.
pub const ENDLESS_FLAVOR: &str = "c2-15";
const OFFERINGS: &str = r#"[{"flavor": "b2-7", "count": 200}, {"flavor": "c2-7", "count": 200},
    {"flavor": "c2-15", "count": 4, "create_timeout": "3s"}]"#;
/// For the leases of a process that has died to run out, and for its clients to notice.
const AFTERMATH_MS: i64 = 3000;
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
}

/// The lanes run side by side, and each lane injects one fault at a time.
pub const LANES: [&[FaultKind]; 3] = {
    use self::FaultKind::*;
    [
        &[Kill, Pause, Terminate],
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
    ]
};

pub struct Rig {
    /// The front ends first.
    pub processes: Mutex<Vec<Provider>>,
    pub balancer: Balancer,
    pub simulator: Simulator,
    cluster: Mutex<Cluster>,
    node_urls: Vec<String>,
    /// Of the processes that have ended.
    logs: Mutex<String>,
    pub endings_collected_at: std::cell::Cell<i64>,
    pub harm: std::cell::RefCell<Harm>,
}

impl Rig {
    pub async fn start(seed: u64) -> Self {
        let simulator = Simulator::start().await;
        let cluster = Cluster::start().await;
        let balancer = Balancer::new().await;
        let offerings = format!(
            "--offerings={}",
            simulator.folder.write("offerings.json", OFFERINGS)
        );
        let api = || {
            cluster
                .shared_by(Launch::quick())
                .with("--role=api --region=GRA11 --allow-unauthenticated")
                .with(&offerings)
        };
        let worker = || {
            cluster
                .shared_by(simulator.launch("--role=worker"))
                .with(&simulator.with_clusters(&CLUSTERS))
        };
        let launches =
            [api(), api(), worker(), worker(), worker()].map(|launch| launch.with(FLAGS).start());
        let processes = futures::future::join_all(launches).await;
        until("the store to open", async || {
            processes[0].probe("readyz").await.0 == 200
        })
        .await;
        balancer.point_at(&processes[..FRONT_ENDS]);
        {
            let mut cloud = simulator.cloud();
            cloud.random = StdRng::seed_from_u64(seed);
            cloud.mischief_share = 0.03;
            cloud.failing_builds = 0.02;
            cloud.runs_node_script = true;
            cloud.endless_flavor = ENDLESS_FLAVOR;
        }
        let node_urls = cluster.nodes.iter().map(Redis::url).collect();
        Self {
            processes: processes.into(),
            balancer,
            simulator,
            cluster: cluster.into(),
            node_urls,
            logs: Mutex::default(),
            endings_collected_at: 0.into(),
            harm: Harm::default().into(),
        }
    }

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
            }
            FaultKind::LoseKey => return self.lose_key().await,
            FaultKind::EndlessBuild => return self.begin_endless_build().await,
            FaultKind::UncordonDrained => self.simulator.cloud().uncordons_after_drain = true,
            FaultKind::RemoveStamp => {
                let mut cloud = self.simulator.cloud();
                let live = cloud
                    .servers
                    .iter_mut()
                    .filter(|server| server.deleter.is_none());
                let stamped =
                    live.filter(|server| server.metadata.contains_key("bigfleet-cluster"));
                let Some(server) = stamped.choose(random) else {
                    return false;
                };
                server.metadata.remove("bigfleet-cluster");
                self.note_fault(format!("{kind:?} of {} ({})", server.id, server.name));
            }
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
            FaultKind::Kill | FaultKind::Terminate | FaultKind::Pause
        ) {
            self.note_outage(began);
        }
        true
    }

    fn note_fault(&self, what: String) {
        self.harm
            .borrow_mut()
            .faults
            .push((jiff::Timestamp::now(), what));
    }

    fn note_outage(&self, began: i64) {
        self.harm
            .borrow_mut()
            .outages
            .push(began..now() + AFTERMATH_MS);
    }

    /// `meanwhile` runs while they are all down.
    async fn replace(&self, which: &[usize], signal: Signal, meanwhile: impl Future<Output = ()>) {
        let mut processes = self.processes.lock().await;
        for &index in which {
            processes[index].process.end(signal).await;
            self.logs.lock().await.push_str(&processes[index].log());
        }
        meanwhile.await;
        // A start may be refused while Redis is failing over, and a supervisor would try again.
        let launches = which.iter().map(|index| processes[*index].launch.clone());
        let starts = launches.map(async |launch| {
            until("a process to start", async || {
                launch.clone().try_start().await.ok()
            })
            .await
        });
        for (&index, started) in which.iter().zip(futures::future::join_all(starts).await) {
            processes[index] = started;
        }
        self.balancer.point_at(&processes[..FRONT_ENDS]);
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
            until("the restore", async || run("import").await).await;
        };
        self.replace(&[0, 1, 2, 3, 4], Signal::KILL, restoring)
            .await;
        self.note_fault("the backup was restored".into());
        self.note_outage(began);
        self.harm.borrow_mut().restores.last_mut().unwrap().end = now();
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
        let Ok(list) = self.balancer.client.list(wire::ListFilter::default()).await else {
            return false;
        };
        let is_free = |machine: &wire::Machine| {
            machine.instance_type == ENDLESS_FLAVOR && machine.our_state() == Some(Speculative)
        };
        let Some(machine) = list
            .machines
            .into_iter()
            .find(is_free)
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
                sequence: 0,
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

    pub async fn heal(&self) {
        self.cluster.lock().await.whole().await;
        let mut cloud = self.simulator.cloud();
        cloud.behave();
        cloud.failing_builds = 0.0;
        cloud.uncordons_after_drain = false;
    }

    /// Reads the operations that every node agrees on, so that no operation comes from a primary
    /// that is about to be replaced. Returns `None` if a node does not answer.
    pub async fn operations(
        &self,
        ids: Vec<String>,
    ) -> Option<Vec<(String, HashMap<String, String>)>> {
        let mut pipeline = ::redis::pipe();
        let names = [
            "machine", "accepted", "ended", "deadline", "unworked", "terms", "outcome", "error",
            "journal",
        ];
        // An empty pipeline is an error.
        pipeline.cmd("PING").ignore();
        for id in &ids {
            pipeline.hmget(format!("bigfleet:{{ovh-public}}:operation:{id}"), &names);
        }
        let read = async |url: &String| {
            let config = ::redis::AsyncConnectionConfig::new()
                .set_response_timeout(Some(Duration::from_secs(3)));
            let client = ::redis::Client::open(&**url).ok()?;
            let mut connection = client
                .get_multiplexed_async_connection_with_config(&config)
                .await
                .ok()?;
            pipeline
                .query_async::<Vec<Vec<Option<String>>>>(&mut connection)
                .await
                .ok()
        };
        let views: Option<Vec<_>> = futures::future::join_all(self.node_urls.iter().map(read))
            .await
            .into_iter()
            .collect();
        let views = views?;
        let agreed = ids
            .into_iter()
            .enumerate()
            .filter(|(index, _)| views.iter().all(|view| view[*index] == views[0][*index]));
        let named = |values: &[Option<String>]| {
            names
                .iter()
                .zip(values)
                .filter_map(|(name, value)| Some(((*name).to_owned(), value.clone()?)))
                .collect()
        };
        Some(
            agreed
                .map(|(index, id)| (id, named(&views[0][index])))
                .collect(),
        )
    }

    /// A digest of every machine's stored record.
    pub async fn machine_records(&self) -> String {
        let cluster = self.cluster.lock().await;
        let script = r#"local keys, all = redis.call("KEYS", "*:machine:*"), {} table.sort(keys)
            for at, key in ipairs(keys) do local it = redis.call("HGETALL", key) table.sort(it) all[at] = table.concat(it) end
            return redis.sha1hex(table.concat(all))"#;
        cluster.nodes[cluster.whole().await]
            .ask(&format!("EVAL '{script}' 0"))
            .await
    }

    /// Everywhere that a secret must not be.
    pub async fn texts(&self, processes: &[Provider]) -> Vec<(&'static str, String)> {
        let mut texts = vec![("a log", self.logs.lock().await.clone())];
        texts.extend(processes.iter().flat_map(|process| {
            [
                ("a log", process.log()),
                ("a command line", process.launch.flags.join(" ")),
            ]
        }));
        texts.extend(
            self.cluster
                .lock()
                .await
                .nodes
                .iter()
                .map(|node| ("a file of Redis's", node.folder.all_text())),
        );
        texts.extend(self.simulator.cloud().servers.iter().map(|server| {
            (
                "a command line on a server",
                server.guest.commands.join("\n"),
            )
        }));
        texts
    }
}
