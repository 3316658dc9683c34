//! Carries out an operator's order: reads the facts, lets `domain::orders` decide, and writes the
//! changes and the audit entry in one transaction.

use redis::Cmd;

use super::{AuditEntry, MAX_ENTRIES};
use crate::{
    domain::{
        code::Code,
        fault::MachineError,
        ids::{ClusterId, MachineId},
        machine::Binding,
        operation::Position,
        orders::{
            self, Author, Change, Facts, OperationFacts, Order, Plan, RecordedState, UpkeepFacts,
        },
        shards::roster::Roster,
    },
    store::{
        Result, Store,
        fields::to_json,
        operations::{
            failing_clusters, failure,
            running::{self, RunningOperation},
        },
        shards,
        transaction::Transaction,
        upkeep,
    },
};

impl Store {
    /// `machine` is ignored by an order that is about the whole store.
    pub async fn give_order(
        &self,
        order: &Order,
        machine: &MachineId,
        author: Author<'_>,
        is_dry_run: bool,
    ) -> Result<OrderOutcome> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            tx.make_durable();
            let (facts, operation) = read_facts(self, &tx, order, machine).await?;
            let Plan { effect, changes } = match orders::decide(order, &facts, author) {
                Ok(plan) => plan,
                Err(why) => return Ok(OrderOutcome::Refused { why }),
            };
            if !is_dry_run {
                let entry = to_json(&AuditEntry {
                    at: tx.now().await?,
                    who: author.who.into(),
                    why: author.why.into(),
                    action: order.to_string(),
                    subject: order.audit_subject(machine),
                    effect: effect.clone(),
                });
                for change in changes {
                    apply(&tx, change, machine, operation.as_ref(), &entry).await?;
                }
                tx.append(&tx.keys.operators_audit(), &entry, MAX_ENTRIES);
            }
            Ok(OrderOutcome::Applies { effect })
        })
        .await
    }
}

pub enum OrderOutcome {
    Applies { effect: String },
    Refused { why: String },
}

async fn read_facts(
    store: &Store,
    tx: &Transaction,
    order: &Order,
    id: &MachineId,
) -> Result<(Facts, Option<RunningOperation>)> {
    let shard = match order {
        Order::ResetFence { shard } => shard.as_str(),
        _ => "",
    };
    let (machine, record, is_held, has_mark, paused, meta) = tokio::try_join!(
        running::read(tx, id),
        tx.fields(tx.keys.machine(id), &["binding", "verdict"]),
        tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())),
        tx.read(Cmd::hexists(tx.keys.marks(id), shard)),
        tx.read::<Vec<String>>(Cmd::hkeys(tx.keys.pauses())),
        tx.fields(tx.keys.meta(), &["foreign", "adopted"]),
    )?;
    let cluster = record
        .json("binding")
        .map(|binding: Binding| binding.cluster);
    let operation = match &machine.operation {
        Some(operation) => Some(read_operation_facts(tx, operation, cluster).await?),
        None => None,
    };
    let mut roster = Roster::default();
    if matches!(order, Order::Reassign { .. } | Order::Reoffer { .. }) {
        roster = store.roster().await?;
    }
    let mut owner = None;
    if matches!(order, Order::Reassign { .. }) && matches!(machine.state, RecordedState::Known(_)) {
        owner = store.machine(id).await?.and_then(|machine| machine.owner);
    }
    let mut upkeep = UpkeepFacts::default();
    if order.is_about_upkeep() {
        upkeep = upkeep::orders::read_facts(tx, order, id).await?;
    }
    let facts = Facts {
        upkeep,
        owner: owner.or_else(|| roster.first_shard().cloned()),
        named_shards: roster.named().map(|(shard, _)| shard.clone()).collect(),
        state: machine.state,
        operation,
        has_binding: record.has("binding"),
        delete_approval: record.parse("verdict"),
        is_held,
        has_mark,
        paused: paused.iter().filter_map(|name| name.parse().ok()).collect(),
        foreign_servers: meta.json("foreign"),
        adopted_stores: meta.json("adopted").unwrap_or_default(),
    };
    Ok((facts, machine.operation))
}

async fn read_operation_facts(
    tx: &Transaction,
    operation: &RunningOperation,
    cluster: Option<ClusterId>,
) -> Result<OperationFacts> {
    let parked: Option<f64> = tx
        .read(Cmd::zscore(tx.keys.parked(), operation.id.as_str()))
        .await?;
    // Not watched, since every save changes it.
    let stored = tx
        .unwatched
        .fields(tx.keys.operation(&operation.id), &["position"])
        .await?;
    let position: Position = stored.json("position").unwrap_or_default();

    let mut waits_for_cluster = None;
    if let Some(cluster) = cluster.filter(|_| position.is_waiting_for(Code::ClusterNotJoining)) {
        waits_for_cluster = failing_clusters::read(tx, &cluster).await?.map(|_| cluster);
    }
    Ok(OperationFacts {
        workflow: operation.workflow.clone(),
        failure: operation.input.failure,
        is_unreadable: operation.is_unreadable,
        is_parked: parked.is_some(),
        waits_for_cluster,
    })
}

/// A change to the operation does nothing if the machine has none.
async fn apply(
    tx: &Transaction,
    change: Change,
    id: &MachineId,
    operation: Option<&RunningOperation>,
    entry: &str,
) -> Result<()> {
    match change {
        Change::WakeOperation => {
            if let Some(operation) = operation {
                tx.wake(&operation.id);
            }
        }
        Change::FailOperation { last_error } => {
            if let Some(operation) = operation {
                let error = MachineError {
                    code: Code::ByOperator,
                    last_error: &last_error,
                };
                let workflow = operation.workflow.parse().ok();
                failure::fail_operation(
                    tx,
                    id,
                    &operation.id,
                    workflow,
                    operation.input.clone(),
                    error,
                )
                .await?;
            }
        }
        Change::FailLostOperation { state, last_error } => {
            failure::fail_lost_operation(tx, id, state, &last_error).await?;
        }
        Change::BeginMarkFailed { first_step, input } => {
            failure::begin_mark_failed(tx, id, first_step, &input)
        }
        Change::ApproveDeletion(approval) => tx.write(Cmd::hset(
            tx.keys.machine(id),
            "verdict",
            approval.to_string(),
        )),
        Change::EndClusterBackoff(cluster) => failing_clusters::end_backoff(tx, &cluster).await?,
        Change::Hold => {
            tx.write(Cmd::hset(tx.keys.holds(), id.as_str(), entry));
            // A step that is running loses its lease, and the next claim parks the operation.
            if let Some(operation) = operation {
                tx.write(Cmd::hdel(
                    tx.keys.operation(&operation.id),
                    &["lease", "worker"],
                ));
                tx.wake(&operation.id);
            }
        }
        Change::Release => {
            tx.write(Cmd::hdel(tx.keys.holds(), id.as_str()));
            if let Some(operation) = operation {
                tx.unpark(&operation.id);
            }
        }
        Change::RemoveMark { shard } => tx.write(Cmd::hdel(tx.keys.marks(id), shard)),
        Change::Pause(workflow) => {
            tx.write(Cmd::hset(tx.keys.pauses(), workflow.to_string(), entry))
        }
        Change::Resume(workflow) => {
            tx.write(Cmd::hdel(tx.keys.pauses(), workflow.to_string()));
            tx.unpark_all();
        }
        Change::OrderRoll(order) => tx.write(Cmd::hset(
            tx.keys.roll_orders(),
            id.as_str(),
            to_json(&order),
        )),
        Change::CancelRoll => tx.write(Cmd::hdel(tx.keys.roll_orders(), id.as_str())),
        Change::PauseRoll(scope) => upkeep::orders::pause(tx, &scope, entry),
        Change::ResumeRoll(scopes) => upkeep::orders::resume(tx, &scopes),
        Change::Decommission => upkeep::decommission::begin(tx, entry),
        Change::CancelDecommission => tx.write(Cmd::del(tx.keys.decommission())),
        Change::SetOwner(shard) => shards::set_owner(tx, id, &shard),
        Change::Reoffer(shard) => shards::ask_for_reoffer(tx, shard.as_ref()).await?,
        Change::SetAdoptedStores(stores) => {
            tx.write(Cmd::hset(tx.keys.meta(), "adopted", to_json(&stores)));
            tx.write(Cmd::hdel(tx.keys.meta(), "foreign"));
        }
    }
    Ok(())
}
