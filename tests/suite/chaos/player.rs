//! Plays the shard in a chaos run, and records the history that the checkers read.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    faults::Rig,
    promises::{Ended, History, ServerHistory, now},
    timeline,
};
use crate::{
    simulator::{Deleter, Server},
    support::{model_shard::Shard, *},
};

const TICK: Duration = Duration::from_millis(50);

pub struct Player {
    pub shard: Shard,
    history: History,
    pub random: StdRng,
    restores_seen: usize,
}

impl Player {
    pub fn new(rig: &Rig, seed: u64) -> Self {
        Self {
            shard: Shard::new(rig.balancer.client.clone(), "shard"),
            history: History::default(),
            random: StdRng::seed_from_u64(seed),
            restores_seen: 0,
        }
    }

    pub async fn tick(&mut self, rig: &Rig, demand: &BTreeMap<&str, usize>) {
        // The shard is restarted after a restore, as the docs ask.
        let restores = rig
            .harm
            .borrow()
            .restores
            .iter()
            .filter(|restore| restore.end <= now())
            .count();
        if self.restores_seen != restores {
            self.restores_seen = restores;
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

    /// Sends a used token, as a replaced shard would. A restore sets the fences back, so this skips
    /// the tokens from before the last restore.
    pub async fn replay_a_token(&mut self, rig: &Rig) {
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
            .map(|(_, exchange)| exchange)
            .filter(|exchange| exchange.answer.is_ok())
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

    /// Reads from Redis how operations ended. The run calls this often, because Redis keeps only
    /// the latest operations.
    pub async fn collect_endings(&mut self, rig: &Rig) {
        let calls = rig.harm.borrow().calls.clone();
        let began = now();
        let acknowledged = self
            .history
            .exchanges
            .iter()
            .chain(&calls)
            .filter_map(|(_, exchange)| exchange.answer.clone().ok());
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
            .filter(|(_, machine)| !matches!(machine.state, Speculative | Failed))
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

    /// Waits for the fleet to settle after the last fault, and completes the history.
    pub async fn converge(mut self, rig: &Rig, seed: u64) -> History {
        let processes = rig.processes.lock().await;
        self.wait_until_settled(rig, &processes, seed).await;
        let settled_at = now();
        until("the last endings", async || {
            self.collect_endings(rig).await;
            rig.endings_collected_at.get() >= settled_at
        })
        .await;
        self.into_history(rig, &processes).await
    }

    /// Waits until the fleet is settled, and is still settled after the reconciler has run.
    async fn wait_until_settled(&mut self, rig: &Rig, processes: &[Provider], seed: u64) {
        let api = &processes[0];
        loop {
            let began = Instant::now();
            while !self.try_to_settle(rig, api).await {
                let has_time = began.elapsed() <= Duration::from_mins(1);
                assert!(
                    has_time,
                    "Settles: {}",
                    self.describe_unsettled(rig, processes, seed).await
                );
            }
            wait_for_reconciler(processes).await;
            if self.try_to_settle(rig, api).await
                && rig
                    .simulator
                    .cloud()
                    .live()
                    .all(|server| server.task.is_none())
            {
                break;
            }
        }
    }

    /// Ticks once towards the final demand and cancels lost operations. Returns whether the fleet
    /// is settled.
    async fn try_to_settle(&mut self, rig: &Rig, api: &Provider) -> bool {
        let demand = BTreeMap::from([("web", 3), ("batch", 1), ("ml", 0)]);
        self.tick(rig, &demand).await;
        let status = api.admin("status").await;
        if status["stuck"].to_string().contains("operation-lost") {
            api.cli("cancel --code=operation-lost --yes").await;
        }
        !has_work_left(&status)
            && self.shard.in_state(Configured, None).len() == 4
            && [Idle, Creating, Configuring, Draining, Deleting]
                .iter()
                .all(|state| self.shard.in_state(*state, None).is_empty())
    }

    /// Adds the final state to the history, and notes whether a record changed meanwhile.
    async fn into_history(mut self, rig: &Rig, processes: &[Provider]) -> History {
        let api = &processes[0];
        let before = (api.revision().await, rig.machine_records().await);
        wait_for_reconciler(processes).await;
        self.shard.reconcile().await.unwrap();

        let findings = api.findings().await;
        let mut machines = HashMap::new();
        for machine in api.all().await {
            let state = machine.our_state().unwrap();
            let server_id = machine.host.map(|host| host.r#ref);
            machines.insert(machine.id, (state, server_id));
        }
        let mut texts = rig.texts(processes).await;
        for exchange in self.shard.history.iter().rev().take(20) {
            let id = &exchange.machine;
            let page = api
                .admin_request("GET", &format!("machines/{id}"))
                .send()
                .await
                .unwrap();
            texts.push(("a page", page.text().await.unwrap()));
        }
        let after = (api.revision().await, rig.machine_records().await);
        let inventory = self.shard.inventory.into_iter();
        History {
            shard: inventory.map(|(id, known)| (id, known.state)).collect(),
            machines,
            servers: server_histories(rig),
            reported: findings.iter().flat_map(subjects).collect(),
            harm: rig.harm.take(),
            moved_while_quiet: before != after,
            texts,
            ..self.history
        }
    }
}

/// Whether the provider still has work of its own. Work for a person, such as a failed drain, does
/// not count.
fn has_work_left(status: &Value) -> bool {
    let steps = status["queue"]["steps"].as_array().unwrap();
    let offerings = status["offerings"].as_array().unwrap();
    let stuck = status["stuck"].as_array().unwrap();
    let awaits_clean_up = |entry: &Value| {
        status["machines"]["FAILED"] != 0
            && entry["cause"].as_str().unwrap().starts_with("FAILED")
            && !entry["cause"].as_str().unwrap().contains(". Now ")
    };
    steps.iter().any(|step| step["workflow"] != "recycle")
        || offerings.iter().any(|offering| offering["withdrawn"] != 0)
        || stuck.iter().any(awaits_clean_up)
}

async fn wait_for_reconciler(processes: &[Provider]) {
    let before = reconciler_passes(processes).await;
    until("the reconciler", async || {
        reconciler_passes(processes).await > before + 3.0
    })
    .await;
}

async fn reconciler_passes(processes: &[Provider]) -> f64 {
    let counts = processes
        .iter()
        .map(|process| process.metric("reconcile_total{outcome=\"success\"}"));
    futures::future::join_all(counts).await.into_iter().sum()
}

fn server_histories(rig: &Rig) -> Vec<ServerHistory> {
    let mut cloud = rig.simulator.cloud();
    cloud.servers.iter_mut().for_each(Server::note_hook_runs);
    let restores = rig.harm.borrow().restores.clone();
    let histories = cloud.servers.iter().map(|server| ServerHistory {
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
    histories.collect()
}
