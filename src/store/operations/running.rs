//! Which operation a machine is running, and whether Redis still has it.

use redis::Cmd;

use crate::{
    domain::{
        ids::{MachineId, OperationId},
        lifecycle::State,
        operation::StoredInput,
        orders::RecordedState,
    },
    store::{Result, Store, transaction::Transaction},
};

/// Keeps one round trip short.
const MACHINES_AT_ONCE: usize = 200;

pub struct MachineAndOperation {
    pub state: RecordedState,
    /// Present only if the state needs an operation, and a worker could claim it.
    pub operation: Option<RunningOperation>,
}

pub struct RunningOperation {
    pub id: OperationId,
    /// Text, since a newer version may have workflows that this one lacks.
    pub workflow: String,
    pub input: StoredInput,
    /// The last worker to claim it could not read it.
    pub is_unreadable: bool,
}

pub async fn read(tx: &Transaction, id: &MachineId) -> Result<MachineAndOperation> {
    let record = tx
        .fields(tx.keys.machine(id), &["state", "operation"])
        .await?;
    let state = match record.parse("state") {
        Some(state) => RecordedState::Known(state),
        None if record.has("state") || record.is_wrong_type() => RecordedState::Unreadable,
        None => RecordedState::Missing,
    };
    let named = record.text("operation").filter(|_| state.needs_operation());
    let Some(operation) = named.map(OperationId::new) else {
        return Ok(MachineAndOperation {
            state,
            operation: None,
        });
    };

    let names = &["machine", "ended", "kind", "terms", "unreadable"];
    let fields = tx.fields(tx.keys.operation(&operation), names).await?;
    let is_whole = fields.is("machine", id.as_str()) && !fields.has("ended");
    let operation = is_whole.then(|| RunningOperation {
        id: operation,
        workflow: fields.text("kind").unwrap_or_default(),
        input: fields.json("terms").unwrap_or_default(),
        is_unreadable: fields.has("unreadable"),
    });
    Ok(MachineAndOperation { state, operation })
}

impl Store {
    /// Queues any operation of these machines that the queue has lost.
    /// Gives the machines that have no operation, though their state needs one.
    pub async fn repair_queue(&self, machines: &[&MachineId]) -> Result<Vec<MachineId>> {
        let mut without_operation = Vec::new();
        for batch in machines.chunks(MACHINES_AT_ONCE) {
            for id in self.suspects_among(batch).await? {
                let is_lost = self
                    .transact(|tx| async move { repair_one(&tx, id).await })
                    .await?;
                if is_lost {
                    without_operation.push(id.clone());
                }
            }
        }
        Ok(without_operation)
    }

    /// A quick look that is not from one instant, so a healthy machine may be among the suspects.
    async fn suspects_among<'a>(&self, machines: &[&'a MachineId]) -> Result<Vec<&'a MachineId>> {
        let link = self.redis.link().await?;
        let keys = machines.iter().map(|id| self.keys.machine(id));
        let records = link.fields_of_each(keys, &["state", "operation"]).await?;

        let mut busy = Vec::new();
        let mut operations = Vec::new();
        for (id, record) in machines.iter().zip(&records) {
            if record.parse("state").is_some_and(State::needs_operation) {
                busy.push(*id);
                operations.push(OperationId::new(
                    record.text("operation").unwrap_or_default(),
                ));
            }
        }
        let keys = operations
            .iter()
            .map(|operation| self.keys.operation(operation));
        let stored = link.fields_of_each(keys, &["machine", "ended"]).await?;
        let due_times = operations
            .iter()
            .map(|operation| Cmd::zscore(self.keys.queue(), operation.as_str()));
        let due_times = link.read_all(due_times.collect()).await?;

        let mut suspects = Vec::new();
        for ((id, stored), due) in busy.into_iter().zip(stored).zip(due_times) {
            let is_queued = due.parse::<Option<f64>>()?.is_some();
            if !is_queued || !stored.is("machine", id.as_str()) || stored.has("ended") {
                suspects.push(id);
            }
        }
        Ok(suspects)
    }
}

/// True if the machine needs an operation and has none.
async fn repair_one(tx: &Transaction, id: &MachineId) -> Result<bool> {
    let machine = read(tx, id).await?;
    let Some(operation) = machine.operation else {
        return Ok(machine.state.needs_operation());
    };
    let name = operation.id.as_str();
    let queued: Option<f64> = tx.read(Cmd::zscore(tx.keys.queue(), name)).await?;
    let parked: Option<f64> = tx.read(Cmd::zscore(tx.keys.parked(), name)).await?;
    if queued.is_none() && parked.is_none() {
        tx.enqueue(&operation.id);
    }
    Ok(false)
}
