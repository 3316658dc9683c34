//! Reads, in a transaction, the facts on which an order is decided.

use redis::Cmd;

use crate::{
    domain::{
        code::Code,
        ids::{ClusterId, MachineId, OperationId},
        machine::Binding,
        operation::Position,
        orders::{Facts, OperationFacts, Order, RecordedState, UpkeepFacts},
        shards::roster::Roster,
    },
    store::{
        Result, Store,
        operations::{
            failing_clusters,
            running::{self, RunningOperation},
        },
        transaction::Transaction,
        upkeep,
    },
};

pub(super) struct SubjectFacts {
    pub facts: Facts,
    pub operation: Option<RunningOperation>,
    pub cluster: Option<ClusterId>,
}

pub(super) async fn read_facts(
    store: &Store,
    tx: &Transaction,
    order: &Order,
    id: &MachineId,
    is_chosen_by_filter: bool,
) -> Result<SubjectFacts> {
    let shard = match order {
        Order::ResetFence { shard } => shard.as_str(),
        _ => "",
    };
    let (machine, record, is_held, has_mark, paused, meta) = tokio::try_join!(
        running::read(tx, id),
        tx.fields(tx.keys.machine(id), &["binding", "verdict", "last", "code"]),
        tx.read(Cmd::hexists(tx.keys.holds(), id.as_str())),
        tx.read(Cmd::hexists(tx.keys.marks(id), shard)),
        tx.read::<Vec<String>>(Cmd::hkeys(tx.keys.pauses())),
        tx.fields(tx.keys.meta(), &["foreign", "adopted"]),
    )?;
    let cluster = record
        .json("binding")
        .map(|binding: Binding| binding.cluster);
    let operation = match &machine.operation {
        Some(operation) => {
            // Every save changes the position, so only the order that rests on it watches it.
            let calls_off = *order == Order::Cancel && record.has("verdict");
            Some(read_operation_facts(tx, operation, cluster.clone(), calls_off).await?)
        }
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
    let coming_failure = machine
        .operation
        .as_ref()
        .and_then(|operation| operation.input.failure_reason.as_ref());
    let facts = Facts {
        last_operation: record.text("last").map(OperationId::new),
        failure_code: coming_failure.map_or(record.parse("code"), |reason| reason.code),
        upkeep,
        owner: owner.or_else(|| roster.first_shard().cloned()),
        named_shards: roster.named().map(|(shard, _)| shard.clone()).collect(),
        state: machine.state,
        operation,
        has_binding: record.has("binding"),
        delete_approval: record.parse("verdict"),
        is_held,
        is_chosen_by_filter,
        has_mark,
        paused: paused.iter().filter_map(|name| name.parse().ok()).collect(),
        foreign_servers: meta.json("foreign"),
        adopted_stores: meta.json("adopted").unwrap_or_default(),
    };
    Ok(SubjectFacts {
        facts,
        operation: machine.operation,
        cluster,
    })
}

async fn read_operation_facts(
    tx: &Transaction,
    operation: &RunningOperation,
    cluster: Option<ClusterId>,
    watches_position: bool,
) -> Result<OperationFacts> {
    let parked: Option<f64> = tx
        .read(Cmd::zscore(tx.keys.parked(), operation.id.as_str()))
        .await?;
    let stored = tx
        .unwatched
        .fields(tx.keys.operation(&operation.id), &["position"])
        .await?;
    if watches_position {
        tx.watch(&stored.read);
    }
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
        position,
        waits_for_cluster,
    })
}
