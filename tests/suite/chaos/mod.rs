//! Two front ends, three workers, Redis behind Sentinel and the simulator's cloud and clusters, under seeded faults.
//!
//! The seed fixes the faults and the demand. How they interleave is the machine's own.

mod faults;
mod promises;
mod timeline;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;
use tokio::time::Instant;

use self::{
    faults::Rig,
    promises::{Ended, History, ServerLife, now},
};
use crate::{
    simulator::Deleter,
    support::{model_shard::Shard, *},
};

const TICK: Duration = Duration::from_millis(50);

struct Size {
    operations: usize,
    /// Of processes, of Redis and of servers. Those of HTTP come on top.
    faults: usize,
    /// Each begins an equal share of the run, so that the last faults have no restore to cover their traces.
    restores: usize,
    most_machines: usize,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn short_chaos() {
    chaos(
        1,
        &Size {
            operations: 200,
            faults: 17,
            restores: 1,
            most_machines: 10,
        },
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it takes many minutes; ./dev chaos runs it"]
async fn long_chaos() {
    let seed = std::env::var("CHAOS_SEED")
        .ok()
        .filter(|seed| !seed.is_empty())
        .map_or_else(rand::random, |seed| seed.parse().unwrap());
    chaos(
        seed,
        &Size {
            operations: 10_000,
            faults: 500,
            restores: 5,
            most_machines: 80,
        },
    )
    .await;
}

async fn chaos(seed: u64, size: &Size) {
    println!("seed {seed}; ./dev chaos {seed} repeats the long run's faults");
    let rig = Rig::start(seed).await;
    let began = Instant::now();
    let mut player = Player {
        shard: Shard::new(rig.balancer.client.clone(), "shard"),
        history: History::default(),
        random: StdRng::seed_from_u64(seed),
        restores_seen: 0,
    };
    let (operations, is_over, injected) = (
        Cell::new(0),
        Cell::new(false),
        RefCell::new(BTreeMap::<String, usize>::new()),
    );

    let playing = async {
        let (mut demand, mut changed_at) = (BTreeMap::<&str, usize>::new(), Instant::now());
        for round in (0..).take_while(|_| !is_over.get()) {
            let is_met = demand.iter().all(|(cluster, wanted)| {
                player.shard.in_state(Configured, Some(cluster)).len() == *wanted
            });
            if is_met || changed_at.elapsed() > Duration::from_secs(3) {
                demand = faults::CLUSTERS
                    .map(|cluster| {
                        (
                            cluster,
                            player.random.random_range(0..=size.most_machines / 2),
                        )
                    })
                    .into();
                changed_at = Instant::now();
            }
            player.tick(&rig, &demand).await;
            if round % 20 == 0 {
                player.replay_a_token(&rig).await;
                player.collect_endings(&rig).await;
            }
            operations.set(
                player
                    .shard
                    .history
                    .iter()
                    .filter(|it| it.answer.is_ok())
                    .count(),
            );
        }
    };
    let harming = async {
        let mut random = StdRng::seed_from_u64(seed);
        let count = || injected.borrow().values().sum::<usize>();
        let lane = async |kinds: &[faults::FaultKind], seed: u64, round: usize| {
            let has_share = |done: usize, all: usize| done * size.restores >= all * round;
            let is_enough =
                || has_share(count(), size.faults) && has_share(operations.get(), size.operations);
            let mut random = StdRng::seed_from_u64(seed);
            let mut done = 0;
            // Each kind comes once, and then any.
            while done < kinds.len() || !is_enough() {
                tokio::time::sleep(Duration::from_millis(random.random_range(100..1000))).await;
                let kind = kinds
                    .get(done)
                    .or(kinds.choose(&mut random))
                    .copied()
                    .unwrap();
                if rig.inject(kind, &mut random).await {
                    *injected
                        .borrow_mut()
                        .entry(format!("{kind:?}"))
                        .or_default() += 1;
                    done += 1;
                }
                assert!(
                    began.elapsed().as_secs() < 120 + size.operations as u64,
                    "too little gets done"
                );
            }
        };
        for round in 1..=size.restores {
            until("a fleet to back up", async || operations.get() >= 30).await;
            rig.restore_an_older_backup().await;
            futures::future::join_all(
                faults::LANES.map(|kinds| lane(kinds, random.random(), round)),
            )
            .await;
        }
        is_over.set(true);
    };
    tokio::join!(playing, harming);

    rig.heal().await;
    let history = player.converge(&rig, seed).await;
    let injected = injected.into_inner();
    let over_http = rig.simulator.cloud().mischief_done;
    println!(
        "{} operations in {:.0?}; {} faults: {injected:?}; and {over_http} bad HTTP replies",
        operations.get(),
        began.elapsed(),
        injected.values().sum::<usize>()
    );
    println!(
        "{} servers, {} failures, {} replies lost",
        history.servers.len(),
        history.failures().len(),
        history.lost_replies().count()
    );
    let broken = promises::broken(&history);
    assert!(
        broken.is_empty(),
        "seed {seed}: {broken:#?}\nsearch {} for a machine's or a server's id",
        timeline::write(seed, &history, &rig.simulator)
    );
    assert!(
        history.replays.len() > 3 && history.servers.iter().any(|it| !it.hook_runs.is_empty()),
        "too little happened"
    );
}

struct Player {
    shard: Shard,
    history: History,
    random: StdRng,
    restores_seen: usize,
}

impl Player {
    async fn tick(&mut self, rig: &Rig, demand: &BTreeMap<&str, usize>) {
        // The shard is restarted after a restore, as the docs ask.
        let restores = rig
            .harm
            .borrow()
            .restores
            .iter()
            .filter(|restore| restore.end <= now())
            .count();
        if std::mem::replace(&mut self.restores_seen, restores) != restores {
            self.shard.inventory.clear();
        }
        let began = now();
        if self.shard.reconcile().await.is_ok() {
            self.shard.act(demand).await;
        }
        let new = self.shard.history[self.history.exchanges.len()..].iter();
        self.history
            .exchanges
            .extend(new.map(|exchange| (began, exchange.clone())));
        tokio::time::sleep(TICK).await;
    }

    /// As a shard that has been replaced, and does not know it. A restore takes marks back, so older tokens are spared.
    async fn replay_a_token(&mut self, rig: &Rig) {
        let restored_at = rig
            .harm
            .borrow()
            .restores
            .last()
            .map_or(0, |restore| restore.end);
        let recent = self
            .history
            .exchanges
            .iter()
            .rev()
            .take(200)
            .filter(|(at, _)| *at > restored_at);
        let answered: Vec<_> = recent
            .map(|(_, it)| it)
            .filter(|it| it.answer.is_ok())
            .collect();
        let Some(old) = answered.choose(&mut self.random) else {
            return;
        };
        let token = Token::new("shard".into(), 1, old.sequence);
        let kind = *KINDS.choose(&mut self.random).unwrap();
        let answer = rig
            .balancer
            .client
            .call(Call {
                machine: MachineId::new(&old.machine),
                token,
                request: request(kind),
            })
            .await;
        self.history
            .replays
            .push(answer.map_or_else(|status| status.code(), |_| tonic::Code::Ok));
    }

    /// From Redis itself, and as the run goes, since only the latest operations are kept.
    async fn collect_endings(&mut self, rig: &Rig) {
        let calls = rig.harm.borrow().calls.clone();
        let began = now();
        let acknowledged = self
            .history
            .exchanges
            .iter()
            .chain(&calls)
            .filter_map(|(_, it)| it.answer.clone().ok());
        let open: Vec<_> = acknowledged
            .filter(|id| !self.history.ended.contains_key(id))
            .collect();
        let Some(operations) = rig.operations(open).await else {
            return;
        };
        for (id, fields) in operations {
            let Some(ended) = Ended::of(&fields) else {
                continue;
            };
            self.history.ended.insert(id, ended);
        }
        rig.endings_collected_at.set(began);
    }

    async fn describe_unsettled(&self, rig: &Rig, processes: &[Provider], seed: u64) -> String {
        let status = processes[0].admin("status").await;
        let inventory = self.shard.inventory.iter();
        let moving: Vec<_> = inventory
            .filter(|(_, it)| !matches!(it.state, Speculative | Failed))
            .collect();
        let history = History {
            texts: rig.texts(processes).await,
            harm: rig.harm.take(),
            ..History::default()
        };
        let path = timeline::write(seed, &history, &rig.simulator);
        format!(
            "the fleet does not settle:\n{status}\nthe shard has {moving:?}\nsearch {path} for a machine's id"
        )
    }

    async fn converge(mut self, rig: &Rig, seed: u64) -> History {
        let demand = BTreeMap::from([("web", 3), ("batch", 1), ("ml", 0)]);
        let processes = rig.processes.lock().await;
        let api = &processes[0];
        let passes = async || {
            let counts = futures::future::join_all(
                processes
                    .iter()
                    .map(|it| it.metric("reconcile_total{outcome=\"success\"}")),
            )
            .await;
            counts.into_iter().sum::<f64>()
        };
        let reconciled = async || {
            let before = passes().await;
            until("the reconciler", async || passes().await > before + 3.0).await;
        };
        // What is left then is for a person: a failed drain, say.
        let is_settled = async |player: &mut Self| {
            player.tick(rig, &demand).await;
            let status = api.admin("status").await;
            if status["stuck"].to_string().contains("operation-lost") {
                api.cli("cancel --code=operation-lost --yes").await;
            }
            let is_empty = |list: &Value, is_open: &dyn Fn(&Value) -> bool| {
                !list.as_array().unwrap().iter().any(is_open)
            };
            is_empty(&status["queue"]["steps"], &|line| {
                line["workflow"] != "recycle"
            }) && is_empty(&status["offerings"], &|it| it["withdrawn"] != 0)
                && is_empty(&status["stuck"], &|it| {
                    status["machines"]["FAILED"] != 0
                        && it["cause"].as_str().unwrap().starts_with("FAILED")
                        && !it["cause"].as_str().unwrap().contains(". Now ")
                })
                && player.shard.in_state(Configured, None).len() == 4
                && [Idle, Creating, Configuring, Draining, Deleting]
                    .iter()
                    .all(|state| player.shard.in_state(*state, None).is_empty())
        };
        loop {
            let began = Instant::now();
            while !is_settled(&mut self).await {
                let has_time = began.elapsed() <= Duration::from_mins(1);
                assert!(
                    has_time,
                    "Settles: {}",
                    self.describe_unsettled(rig, &processes, seed).await
                );
            }
            reconciled().await;
            if is_settled(&mut self).await
                && rig
                    .simulator
                    .cloud()
                    .live()
                    .all(|server| server.task.is_none())
            {
                break;
            }
        }
        let settled_at = now();
        until("the last endings", async || {
            self.collect_endings(rig).await;
            rig.endings_collected_at.get() >= settled_at
        })
        .await;
        let before = (api.revision().await, rig.machine_records().await);
        reconciled().await;
        self.shard.reconcile().await.unwrap();

        let findings = api.findings().await;
        let machines: HashMap<_, _> = api
            .all()
            .await
            .into_iter()
            .map(|it| {
                (
                    it.id.clone(),
                    (it.our_state().unwrap(), it.host.map(|host| host.r#ref)),
                )
            })
            .collect();
        let mut texts = rig.texts(&processes).await;
        for id in self
            .shard
            .history
            .iter()
            .rev()
            .take(20)
            .map(|it| &it.machine)
        {
            let page = api
                .admin_request("GET", &format!("machines/{id}"))
                .send()
                .await
                .unwrap();
            texts.push(("a page", page.text().await.unwrap()));
        }
        let after = (api.revision().await, rig.machine_records().await);
        History {
            shard: self
                .shard
                .inventory
                .into_iter()
                .map(|(id, known)| (id, known.state))
                .collect(),
            machines,
            servers: server_lives(rig),
            reported: findings.iter().flat_map(subjects).collect(),
            harm: rig.harm.take(),
            moved_while_quiet: before != after,
            texts,
            ..self.history
        }
    }
}

fn server_lives(rig: &Rig) -> Vec<ServerLife> {
    let mut cloud = rig.simulator.cloud();
    cloud
        .servers
        .iter_mut()
        .for_each(crate::simulator::Server::note_hook_runs);
    let restores = rig.harm.borrow().restores.clone();
    let lives = cloud.servers.iter().map(|server| ServerLife {
        id: server.id.clone(),
        machine: server.name.clone(),
        is_live: server.status != "DELETED",
        was_harmed: server.was_harmed,
        was_deleted_by_outsider: server.deleter == Some(Deleter::Outsider),
        was_deleted_with_pods: server.had_pods_when_deleted,
        was_deleted_by_lost_work: server.status == "DELETED"
            && restores
                .iter()
                .any(|restore| restore.contains(&server.updated.as_millisecond())),
        hook_runs: server.guest.hook_runs.clone(),
    });
    lives.collect()
}
