//! A person who gives orders, wise or not, and who does what `stuck` asks.

use std::time::Duration;

use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::{clock::sleep_secs, pool::Pool, report::count_fault, world::SharedWorld};
use crate::{
    api::admin::{Admin, views::Stuck},
    domain::{code::Code, finding::Subject, ids::ServerId},
};

const PATIENCE: Duration = Duration::from_secs(10);
/// More than a steady cluster's budget.
const MACHINES_IN_A_ROLL: usize = 4;
const WORKFLOWS: [&str; 6] = [
    "create",
    "configure",
    "drain",
    "delete",
    "recycle",
    "replace",
];

pub struct Operator<'a> {
    pub pool: &'a Pool,
    pub world: &'a SharedWorld,
}

impl Operator<'_> {
    /// Asks again until some front end answers.
    pub async fn ask<T>(&self, question: impl AsyncFn(Admin) -> Option<T>) -> T {
        loop {
            if let Some(admin) = self.pool.admin()
                && let Ok(Some(answer)) = tokio::time::timeout(PATIENCE, question(admin)).await
            {
                return answer;
            }
            sleep_secs(1..2).await;
        }
    }

    /// The order may turn out not to apply.
    async fn order(&self, mut order: Value) {
        order["who"] = "operator".into();
        order["why"] = "simulated".into();
        tracing::info!("the operator orders {order}");
        let request = serde_json::from_value(order).unwrap();
        self.ask(async |admin| match admin.order(&request).await {
            Err(crate::api::admin::Refusal::Store(_)) => None,
            _ => Some(()),
        })
        .await;
    }

    pub async fn stuck(&self) -> Vec<Stuck> {
        self.ask(async |admin| Some(admin.attention().await.ok()?.stuck))
            .await
    }

    fn some_machine(&self) -> Option<String> {
        let world = self.world.get();
        let server = world.servers.values().choose(&mut rand::rng())?;
        Some(server.name().into())
    }

    pub async fn hold_for_a_while(&self) {
        if let Some(machine) = self.some_machine() {
            count_fault("Hold", &machine);
            self.order(json!({ "action": "hold", "machines": [machine] }))
                .await;
            sleep_secs(1..60).await;
            self.order(json!({ "action": "release", "machines": [machine] }))
                .await;
        }
    }

    pub async fn pause_for_a_while(&self) {
        let workflow = WORKFLOWS.into_iter().choose(&mut rand::rng()).unwrap();
        count_fault("Pause", workflow);
        self.order(json!({ "action": "pause", "workflow": workflow }))
            .await;
        sleep_secs(1..30).await;
        self.order(json!({ "action": "resume", "workflow": workflow }))
            .await;
    }

    /// No order without `--force` may cost a pod, whatever the machine is doing.
    pub async fn order_on_a_whim(&self, action: &str) {
        if let Some(machine) = self.some_machine() {
            count_fault(format!("Order:{action}"), &machine);
            if action != "retry" {
                self.world.get().harmed.insert(machine.clone());
            }
            self.order(json!({ "action": action, "machines": [machine] }))
                .await;
        }
    }

    pub async fn roll_some_machines(&self) {
        let machines: Vec<_> = {
            let world = self.world.get();
            let cluster = world.steady_demand.keys().choose(&mut rand::rng()).unwrap();
            let serving = world
                .servers
                .values()
                .filter(|server| server.is_serving(cluster));
            let names = serving.map(|server| server.name().to_owned());
            names.sample(&mut rand::rng(), MACHINES_IN_A_ROLL)
        };
        count_fault("Order:roll", machines.join(" "));
        self.order(json!({ "action": "roll", "machines": machines }))
            .await;
    }

    /// Gives the findings that it has dealt with, or has left.
    pub async fn attend_to_findings(&self) -> Vec<Stuck> {
        let findings = self.stuck().await;
        for finding in &findings {
            if finding.code == Code::RollStopped {
                self.order(json!({ "action": "resume-roll" })).await;
            }
            if finding.code == Code::StrayServer {
                for stray in &finding.subjects {
                    self.world
                        .get()
                        .delete_stray(&ServerId::new(stray.subject.id()));
                }
            }
            if finding.code == Code::RepairRecurs {
                machines_of(finding).for_each(|machine| self.world.get().power_on(machine));
            }
            if finding.cause.contains("too many of its cluster's nodes") {
                self.world.get().mend_kubelets();
            }
            if finding.code == Code::ServerInUse || finding.cause.contains(". Now ") {
                for machine in machines_of(finding) {
                    self.remove_by_hand(machine).await;
                }
            }
        }
        findings
    }

    /// Empties a machine that is kept for a person, and has it deleted.
    async fn remove_by_hand(&self, machine: &str) {
        let described = self
            .ask(async |admin| admin.api.store.machine_details(machine).await.ok())
            .await;
        let is_failed = described.is_some_and(|details| {
            !details.is_retired
                && details
                    .machine
                    .is_ok_and(|machine| machine.phase.error().is_some())
        });
        self.world.get().empty_node(machine);
        if is_failed {
            self.world.get().give_up(machine);
            self.order(json!({ "action": "retire", "force": true, "machines": [machine] }))
                .await;
        }
    }
}

fn machines_of(finding: &Stuck) -> impl Iterator<Item = &str> {
    finding
        .subjects
        .iter()
        .filter_map(|stuck| match &stuck.subject {
            Subject::Machine(id) => Some(id.as_str()),
            _ => None,
        })
}
