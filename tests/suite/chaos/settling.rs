//! Waits for the fleet to settle after the last fault, and completes the history.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use futures::future::join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    faults::cancel_lost_operations,
    history::{Ended, History, ServerHistory, ShardView, now},
    player::Player,
    rig::Rig,
    server_time::ServerTime,
    timeline,
};
use crate::{
    simulator::{Deleter, Server},
    support::*,
};

pub struct Settling<'a> {
    pub rig: &'a Rig,
    pub history: &'a RefCell<History>,
    pub players: Vec<Player<'a>>,
    pub seed: u64,
    pub patience: Duration,
}

/// Reads from Redis how operations ended. The run calls this often, because Redis keeps only the
/// latest operations.
pub async fn collect_endings(rig: &Rig, history: &RefCell<History>) {
    let began = now();
    let open: Vec<_> = {
        let history = history.borrow();
        let harm = rig.harm.borrow();
        let calls = history.exchanges.iter().chain(&harm.calls);
        let acknowledged = calls.filter_map(|(_, exchange)| exchange.answer.clone().ok());
        acknowledged
            .filter(|id| !history.ended.contains_key(id))
            .collect()
    };
    let Some(operations) = rig.operations(open).await else {
        return;
    };
    for (id, fields) in operations {
        history
            .borrow_mut()
            .ended
            .extend(Ended::of(&fields).map(|ended| (id, ended)));
    }
    rig.endings_collected_at.set(began);
}

impl Settling<'_> {
    pub async fn run(mut self) -> History {
        let rig = self.rig;
        self.tick_until(&rig.processes.lock().await, Self::is_calm)
            .await;
        rig.hasten_forgetting().await;

        let processes = rig.processes.lock().await;
        loop {
            self.tick_until(&processes, Self::is_settled).await;
            self.tick_while(wait_for_reconciler(&processes)).await;
            let has_no_task = rig
                .simulator
                .cloud()
                .live()
                .all(|server| server.task.is_none());
            if has_no_task && self.is_settled(&processes[0]).await {
                break;
            }
        }
        let settled_at = now();
        let history = self.history;
        self.tick_while(until("the last endings", async || {
            collect_endings(rig, history).await;
            rig.endings_collected_at.get() >= settled_at
        }))
        .await;
        self.into_history(&processes).await
    }

    async fn tick(&mut self) {
        join_all(self.players.iter_mut().map(Player::tick)).await;
    }

    /// The shards go on listing, so that none goes silent and has its slots dealt away.
    async fn tick_while(&mut self, work: impl Future<Output = ()>) {
        let mut work = std::pin::pin!(work);
        loop {
            let tick = self.tick();
            let mut tick = std::pin::pin!(tick);
            tokio::select! {
                () = &mut tick => {}
                () = &mut work => return tick.await,
            }
        }
    }

    async fn tick_until(
        &mut self,
        processes: &[Provider],
        is_done: impl AsyncFn(&Self, &Provider) -> bool,
    ) {
        let began = Instant::now();
        loop {
            self.tick().await;
            if is_done(self, &processes[0]).await {
                return;
            }
            let has_time = began.elapsed() <= self.patience;
            assert!(
                has_time,
                "Settles: {}",
                self.describe_unsettled(processes).await
            );
        }
    }

    /// Whether demand is met, and no work is under way. Also cancels lost operations.
    async fn is_calm(&self, api: &Provider) -> bool {
        let status = api.admin("status").await;
        if status["stuck"].to_string().contains("operation-lost") {
            cancel_lost_operations(api).await;
        }
        self.act_as_operator(api, &status).await;
        // A machine that is DRAINING shows as work, unless it waits for a person.
        let is_at_rest = |player: &Player<'_>| {
            let moving = [Idle, Creating, Configuring, Deleting];
            player.is_demand_met()
                && moving
                    .iter()
                    .all(|state| player.shard.in_state(*state, None).is_empty())
        };
        !has_work_left(&status) && self.players.iter().all(is_at_rest)
    }

    /// Resumes a roll that has stopped, and empties a Node that someone uncordoned under a replacement.
    async fn act_as_operator(&self, api: &Provider, status: &Value) {
        let mut left_unrepaired = HashSet::new();
        for finding in status["stuck"].as_array().unwrap() {
            let cause = finding["cause"].as_str().unwrap();
            if finding["code"] == "roll-stopped" {
                api.cli("roll resume").await;
            } else if finding["code"] == "server-in-use" && cause.starts_with("replacement at") {
                for id in subjects(finding) {
                    self.rig.simulator.operator()(&id);
                }
            } else if cause.contains("too many of its cluster's nodes") {
                left_unrepaired.extend(subjects(finding));
            }
        }
        if status["rolls"]["ordered"] != 0 {
            api.cli("roll cancel").await;
        }
        let mut in_blocked_rolls = HashSet::new();
        if status["machines"]["DRAINING"] == count_in_blocked_rolls(status) {
            in_blocked_rolls.extend(api.ids(Draining).await);
        }
        let mut history = self.history.borrow_mut();
        history.left_unrepaired = left_unrepaired;
        history.in_blocked_rolls = in_blocked_rolls;
    }

    /// As `is_calm`, once the provider has also dealt with what the shards wrote off.
    async fn is_settled(&self, api: &Provider) -> bool {
        let views = self.views(api).await;
        let findings = api.findings().await;
        self.is_calm(api).await
            && !findings.iter().any(awaits_being_forgotten)
            && self.history.borrow().disagreements(&views).is_empty()
    }

    /// The free slots of each offering that has fewer of them than there are shards. They never rest.
    async fn slots_taking_turns(&self, api: &Provider) -> Vec<String> {
        let mut by_flavor = HashMap::<_, Vec<_>>::new();
        for machine in api.all().await {
            if machine.our_state() == Some(Speculative) {
                by_flavor
                    .entry(machine.instance_type)
                    .or_default()
                    .push(machine.id);
            }
        }
        let scarce = by_flavor
            .into_values()
            .filter(|slots| slots.len() < self.players.len());
        scarce.flatten().collect()
    }

    async fn read_revision_and_records(&self, api: &Provider) -> BTreeSet<String> {
        let taking_turns = self.slots_taking_turns(api).await;
        let mut lines = self.rig.machine_records().await;
        for slot in &taking_turns {
            lines.retain(|line| !line.contains(&format!("{slot} owner ")));
        }
        if taking_turns.is_empty() {
            lines.insert(format!("the revision is {:?}", api.revision().await));
        }
        lines
    }

    async fn views(&self, api: &Provider) -> Vec<ShardView> {
        let mut views = Vec::new();
        for player in &self.players {
            let listed = peek(&api.dial_as(player.id)).await.machines.into_iter();
            let believed = player.shard.inventory.iter();
            views.push(ShardView {
                theirs: believed
                    .map(|(id, known)| (id.clone(), known.state))
                    .collect(),
                ours: listed
                    .map(|machine| (machine.id.clone(), machine.our_state().unwrap()))
                    .collect(),
            });
        }
        for slot in self.slots_taking_turns(api).await {
            for view in &mut views {
                view.theirs.remove(&slot);
                view.ours.remove(&slot);
            }
        }
        views
    }

    async fn describe_unsettled(&self, processes: &[Provider]) -> String {
        let status = processes[0].admin("status").await;
        let views = self.views(&processes[0]).await;
        let disagreements = self.history.borrow().disagreements(&views);
        let history = History {
            texts: self.rig.texts(processes).await,
            harm: self.rig.harm.take(),
            ..History::default()
        };
        let path = timeline::write(self.seed, &history, &self.rig.simulator);
        format!(
            "the fleet does not settle:\n{status}\n{disagreements:#?}\nsearch {path} for a machine's id"
        )
    }

    /// Adds the final state to the history, and notes whether a record changed meanwhile.
    async fn into_history(mut self, processes: &[Provider]) -> History {
        let rig = self.rig;
        let api = &processes[0];
        let before = self.read_revision_and_records(api).await;
        self.tick_while(wait_for_reconciler(processes)).await;
        let after = self.read_revision_and_records(api).await;
        let moved_while_quiet = before.symmetric_difference(&after).cloned().collect();
        self.tick_until(processes, Self::is_settled).await;
        let shards = self.views(api).await;

        let costs = api.costs().await;
        let findings = api.findings().await;
        let mut machines = HashMap::new();
        for machine in api.all().await {
            let state = machine.our_state().unwrap();
            let server_id = machine.host.map(|host| host.r#ref);
            machines.insert(machine.id, (state, server_id));
        }
        let history = self.history.take();
        let disruptions = rig.simulator.cloud().disruptions.clone();
        let mut texts = rig.texts(processes).await;
        for (_, exchange) in history.exchanges.iter().rev().take(20) {
            let page = api.admin_request("GET", &format!("machines/{}", exchange.machine));
            texts.push(("a page", page.send().await.unwrap().text().await.unwrap()));
        }
        let mut history = History {
            shards,
            machines,
            servers: server_histories(rig),
            disruptions,
            reported: findings.iter().flat_map(subjects).collect(),
            harm: rig.harm.take(),
            moved_while_quiet,
            texts,
            ..history
        };
        history.server_time =
            ServerTime::of(&costs, &rig.simulator.cloud(), &history.failure_times());
        history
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
    steps
        .iter()
        .any(|step| step["workflow"] != "recycle" && step["step"] != "new-node")
        || status["machines"]["DRAINING"] != count_in_blocked_rolls(status)
        || offerings.iter().any(|offering| offering["withdrawn"] != 0)
        || stuck.iter().any(awaits_clean_up)
}

/// The machines that are DRAINING and go on serving, since too many of their cluster's nodes are
/// unhealthy. `stuck` asks a person to look.
fn count_in_blocked_rolls(status: &Value) -> u64 {
    let rolls = status["rolls"]["clusters"].as_array().unwrap();
    let blocked = rolls
        .iter()
        .filter(|roll| roll["waits_for"] == "over 20% of its nodes are unhealthy");
    blocked.map(|roll| roll["waiting"].as_u64().unwrap()).sum()
}

fn awaits_being_forgotten(finding: &Value) -> bool {
    finding["code"] == "forgotten" && !finding["cause"].as_str().unwrap().starts_with("FAILED")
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
