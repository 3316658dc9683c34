//! Describes one machine.

use super::{
    Admin, Refusal,
    machines::machine_view,
    stuck,
    views::{self, Description, Mark},
};
use crate::{
    api::grpc::wire,
    domain::{
        call::Token,
        code::Code,
        finding::{Finding, Subject},
        ids::ShardId,
        machine::Machine,
    },
    store::{
        self,
        machines::describe::{MachineDetails, OperationDetails},
        operations::list::PendingOperation,
    },
};

impl Admin {
    pub async fn describe(&self, name: &str) -> Result<Description, Refusal> {
        let Some(details) = self.api.store.machine_details(name.trim()).await? else {
            return Err(Refusal::NotFound(format!(
                "no machine, retired machine, server or address is named {name:?}"
            )));
        };
        let stuck = self.stuck_for_machine(&details).await?;
        let first_shard = self.first_shard().await?;
        let machine = details.machine.as_ref().ok();
        let host = machine.and_then(|machine| machine.phase.host());
        let operations = details.operations.into_iter();
        Ok(Description {
            now: details.now,
            id: details.id.to_string(),
            is_retired: details.is_retired,
            machine: machine.map(|machine| detailed_view(machine, first_shard, &self.api.provider)),
            address: host.and_then(|host| Some(host.address?.to_string())),
            node: host.and_then(|host| host.node.clone()),
            stuck,
            hold: details.hold,
            marks: details.marks.into_iter().map(mark_view).collect(),
            operations: operations
                .map(|operation| self.operation_view(operation))
                .collect(),
        })
    }

    async fn stuck_for_machine(
        &self,
        details: &MachineDetails,
    ) -> store::Result<Vec<views::Stuck>> {
        let pending = pending_operation(details);
        let registry = self.api.store.registry().await?;
        let mut items = self
            .stuck_items(pending.as_slice(), &registry, |subject| {
                subject == details.id.as_str()
            })
            .await?;
        if let Err(error) = &details.machine
            && items.is_empty()
        {
            let finding = Finding {
                code: Code::Unreadable,
                subject: Subject::Machine(details.id.to_string()),
                cause: error.to_string(),
                since: details.now,
                usd_per_hour: 0.0,
            };
            items.push(finding.into());
        }
        Ok(stuck::group(items, details.now, 1))
    }

    fn operation_view(&self, operation: OperationDetails) -> views::Operation {
        let steps = self.steps(&operation.workflow);
        let journal = operation.journal;
        views::Operation {
            id: operation.id.to_string(),
            workflow: operation.workflow,
            steps: steps.into_iter().map(Into::into).collect(),
            accepted: operation.accepted,
            deadline: operation.deadline,
            deadline_moved_ms: journal.notes.extensions,
            ended: operation.ended,
            outcome: operation.outcome,
            error: operation.error,
            worker: operation.worker,
            due: operation.due,
            position: journal.position,
            history: journal.history,
            evidence: journal.notes.evidence,
        }
    }
}

/// The machine's last operation, unless that operation has ended.
fn pending_operation(details: &MachineDetails) -> Option<PendingOperation> {
    let operation = details.operations.last()?;
    if operation.ended.is_some() {
        return None;
    }
    let machine = details.machine.as_ref().ok();
    let last_error = machine.and_then(|machine| machine.phase.error());
    Some(PendingOperation {
        machine: details.id.clone(),
        workflow: operation.workflow.clone(),
        position: operation.journal.position.clone(),
        accepted: operation.accepted,
        due: operation.due.unwrap_or(details.now),
        worker: operation.worker.clone(),
        is_parked: operation.due.is_none(),
        failure: last_error.map(|error| (details.code, error.to_owned())),
        unreadable: operation.unreadable.clone(),
    })
}

/// Unlike a search's view, this view names the server of a machine that is still CREATING.
fn detailed_view(
    machine: &Machine,
    first_shard: Option<ShardId>,
    provider: &str,
) -> views::Machine {
    let mut view = machine_view(
        wire::own_fields(machine, ""),
        machine.phase.state(),
        machine.since,
        machine.is_withdrawn,
        &machine.spec,
        provider,
    );
    view.shard = machine
        .owner
        .clone()
        .or(first_shard)
        .map(|shard| shard.to_string());
    view.server = machine.phase.host().map(|host| host.server.to_string());
    view
}

fn mark_view(token: Token) -> Mark {
    Mark {
        shard: token.shard,
        epoch: token.epoch,
        sequence: token.sequence,
    }
}
