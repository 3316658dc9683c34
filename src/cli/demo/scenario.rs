//! What the demo's shard does, and the progress that the demo prints.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    api::admin::{
        Admin,
        views::{Operation, Search},
    },
    app::model_shard::Shard,
    cli::output::say,
    domain::{lifecycle::State, operation::EventKind},
};

const TICK: Duration = Duration::from_millis(150);
const DRAIN_BLOCKED_CLUSTER: &str = "fault-drain-block";
/// Each of these clusters gets one machine, once. That machine stays stuck for the user to inspect.
const FAULTY_CLUSTERS: [&str; 3] = [
    "fault-error",
    "fault-readiness-block",
    DRAIN_BLOCKED_CLUSTER,
];
const WEB_MACHINES: usize = 5;
const BATCH_MACHINES: usize = 3;
/// The one machine of `DRAIN_BLOCKED_CLUSTER` joins too.
const MACHINES_THAT_JOIN: usize = WEB_MACHINES + BATCH_MACHINES + 1;
/// Each faulty cluster causes one finding, and so does the slot whose Create fails.
const EXPECTED_FINDINGS: usize = FAULTY_CLUSTERS.len() + 1;

pub struct Scenario<'a> {
    shard: Shard,
    admin: &'a Admin,
    /// How many of each operation's events have been printed.
    printed: HashMap<String, usize>,
    started: Instant,
}

impl<'a> Scenario<'a> {
    pub fn new(shard: Shard, admin: &'a Admin) -> Self {
        Self {
            shard,
            admin,
            printed: HashMap::new(),
            started: Instant::now(),
        }
    }

    pub async fn run(mut self) -> Result<()> {
        self.shard.idle_hold = Duration::from_secs(1);

        say!(
            "\nA shard wants 11 machines. \
             Its cheapest slot, and three of its clusters, are rigged to fail.\n"
        );
        let mut demand = BTreeMap::from([("web", WEB_MACHINES), ("batch", BATCH_MACHINES)]);
        demand.extend(FAULTY_CLUSTERS.map(|cluster| (cluster, 1)));
        while self.joined_count() < MACHINES_THAT_JOIN {
            self.tick(&demand).await?;
            for cluster in FAULTY_CLUSTERS {
                if self.has_machine_in(cluster) {
                    demand.remove(cluster);
                }
            }
        }

        say!("\nThe batch is over, so the shard drains its machines and gives them back.\n");
        demand.insert("batch", 0);
        demand.insert(DRAIN_BLOCKED_CLUSTER, 0);
        while self.is_giving_back() || self.admin.attention().await?.stuck.len() < EXPECTED_FINDINGS
        {
            self.tick(&demand).await?;
        }
        Ok(())
    }

    fn joined_count(&self) -> usize {
        ["web", "batch", DRAIN_BLOCKED_CLUSTER]
            .into_iter()
            .map(|cluster| self.shard.in_state(State::Configured, Some(cluster)).len())
            .sum()
    }

    fn has_machine_in(&self, cluster: &str) -> bool {
        self.shard
            .inventory
            .values()
            .any(|machine| machine.record.cluster == cluster)
    }

    fn is_giving_back(&self) -> bool {
        self.shard.inventory.values().any(|machine| {
            machine.record.cluster == "batch"
                || matches!(machine.state, State::Idle | State::Deleting)
        })
    }

    async fn tick(&mut self, demand: &BTreeMap<&str, usize>) -> Result<()> {
        self.shard.act(demand).await;
        tokio::time::sleep(TICK).await;
        self.shard.reconcile().await?;
        for machine in self.admin.machines(&Search::default()).await?.machines {
            let operations = self.admin.describe(&machine.id).await?.operations;
            for operation in &operations {
                // "recycle" is the stored name of the clean-up workflow.
                if operation.workflow != "recycle" {
                    self.print_progress(&machine.id, operation);
                }
            }
        }
        Ok(())
    }

    fn print_progress(&mut self, machine_id: &str, operation: &Operation) {
        let printed = self
            .printed
            .insert(operation.id.clone(), operation.history.len());
        if let Some(progress) = describe_progress(operation, printed.unwrap_or(0)) {
            let seconds = self.started.elapsed().as_secs_f64();
            say!(
                "{seconds:5.1}s  {machine_id:<24} {:<10} {progress}",
                operation.workflow
            );
        }
    }
}

/// Sums up the events that follow the first `printed` events, if there are any.
fn describe_progress(operation: &Operation, printed: usize) -> Option<String> {
    let new_events = operation.history.get(printed..)?;
    let last = new_events.last()?;
    let done_steps: Vec<_> = new_events
        .iter()
        .filter(|event| event.what == EventKind::Done)
        .map(|event| event.step.as_str())
        .collect();
    let done_steps = done_steps.join(", ");
    Some(match &operation.outcome {
        Some(outcome) if last.what == EventKind::Failed => format!("{outcome}: {}", last.detail),
        Some(outcome) => format!("{done_steps} done → {outcome}"),
        None if last.what == EventKind::Done => format!("{done_steps} done"),
        None => format!("{} is {}: {}", last.step, last.what, last.detail),
    })
}
