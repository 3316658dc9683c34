//! Describes one machine.

use std::sync::Arc;

use super::{
    Admin, Refusal, grouping,
    views::{self, Description, Mark, Retirement},
};
use crate::{
    api::grpc::wire,
    domain::{
        call::Token,
        code::Code,
        finding::{Finding, Subject},
        lifecycle::WorkflowKind,
        machine::{Host, Machine},
        orders::Order,
    },
    store::{
        self,
        machines::describe::{MachineDetails, OperationDetails},
        operations::list::PendingOperation,
    },
};

impl Admin {
    pub(super) async fn details_of(&self, name: &str) -> Result<MachineDetails, Refusal> {
        let details = self.api.store.machine_details(name.trim()).await?;
        details.ok_or_else(|| {
            Refusal::NotFound(format!(
                "no machine, retired machine, server or address is named {name:?}"
            ))
        })
    }

    pub async fn describe(&self, name: &str) -> Result<Description, Refusal> {
        let details = self.details_of(name).await?;
        let stuck = self.stuck_for_machine(&details).await?;
        let mut retirement = None;
        if details.is_ordered_retired {
            let applicable = self
                .applicable(vec![Order::Cancel], details.id.as_str())
                .await?;
            let waiting = details.operations.last().filter(|operation| {
                operation.workflow.parse() == Ok(WorkflowKind::MarkFailed)
                    && operation.worker.is_none()
            });
            retirement = Some(Retirement {
                waits_until: waiting.and_then(|operation| operation.due),
                can_be_called_off: !applicable.is_empty(),
            });
        }
        let view = match &details.machine {
            Ok(machine) => Some(self.detailed_view(machine, &details).await?),
            Err(_) => None,
        };
        let machine = details.machine.as_ref().ok();
        let host = machine.and_then(|machine| machine.phase.host());
        let operations = details.operations.into_iter();
        Ok(Description {
            now: details.now,
            id: details.id.to_string(),
            is_retired: details.is_retired,
            machine: view,
            retirement,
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

    /// Unlike a search's view, this view names the server of a machine that is still CREATING.
    async fn detailed_view(
        &self,
        machine: &Machine,
        details: &MachineDetails,
    ) -> store::Result<views::Machine> {
        let host = machine.phase.host();
        let shard = machine.owner.clone().or(self.first_shard().await?);
        Ok(views::Machine {
            since: machine.since,
            is_withdrawn: machine.is_withdrawn,
            shard: shard.map(|shard| shard.to_string()),
            server: host.map(|host| host.server.to_string()),
            image: host.and_then(Host::image_in_words).map(Into::into),
            image_id: host.and_then(Host::image_id).map(Into::into),
            address: host.and_then(|host| Some(host.address?.to_string())),
            created: host.and_then(Host::created),
            is_held: details.hold.is_some(),
            is_server_deleted: host.is_some() && !details.has_server(),
            ..self.basic_view(
                wire::own_fields(machine, ""),
                machine.phase.state(),
                &machine.spec,
            )
        })
    }

    async fn stuck_for_machine(
        &self,
        details: &MachineDetails,
    ) -> store::Result<Vec<views::Stuck>> {
        let pending = pending_operation(details).map(Arc::new);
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
        Ok(grouping::group(items, details.now, None))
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

fn pending_operation(details: &MachineDetails) -> Option<PendingOperation> {
    let operation = details.running_operation()?;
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
        is_ordered_retired: details.is_ordered_retired,
        failure: last_error.map(|error| (details.code, error.to_owned())),
        unreadable: operation.unreadable.clone(),
    })
}

fn mark_view(token: Token) -> Mark {
    Mark {
        shard: token.shard,
        epoch: token.epoch,
        sequence: token.sequence,
    }
}
