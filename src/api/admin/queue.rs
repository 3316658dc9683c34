//! Counts the pending operations at each step of each workflow.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Admin,
    views::{Counts, Queue, QueueStep},
};
use crate::{
    domain::{Millis, lifecycle::WorkflowKind},
    store::{self, operations::list::PendingOperation},
};

impl Admin {
    pub async fn queue(&self) -> store::Result<Queue> {
        let now = self.api.store.now().await?;
        self.queue_of(&self.api.store.pending().await?, now).await
    }

    pub(super) async fn queue_of(
        &self,
        pending: &[Arc<PendingOperation>],
        now: Millis,
    ) -> store::Result<Queue> {
        let mut queue = Queue::default();
        let mut rows = BTreeMap::<_, QueueStep>::new();
        let mut steps_by_workflow = BTreeMap::new();
        for operation in pending {
            let (workflow, names) = steps_by_workflow
                .entry(&operation.workflow)
                .or_insert_with_key(|name| (name.parse::<WorkflowKind>().ok(), self.steps(name)));
            let saved_step = operation.position.step.as_deref();
            let step = saved_step.or(names.first().copied()).unwrap_or_default();
            let step_index = names.iter().position(|name| *name == step);
            let sort_key = (*workflow, step_index, step);
            let row = rows.entry(sort_key).or_insert_with(|| QueueStep {
                workflow: operation.workflow.clone(),
                step: step.into(),
                ..QueueStep::default()
            });
            row.oldest_ms = row.oldest_ms.max(now.saturating_sub(operation.accepted));
            count_operation(&mut row.counts, operation, now);
            count_operation(&mut queue.total, operation, now);
            if !operation.is_parked {
                let ready_ms = now.saturating_sub(operation.due);
                queue.oldest_ready_ms = queue.oldest_ready_ms.max(ready_ms);
            }
        }
        for (workflow, entry) in self.api.store.pauses().await? {
            queue.paused.insert(workflow.to_string(), entry);
        }
        queue.steps = rows.into_values().collect();
        Ok(queue)
    }
}

fn count_operation(counts: &mut Counts, operation: &PendingOperation, now: Millis) {
    if operation.is_parked {
        counts.parked += 1;
    } else if operation.due <= now {
        counts.ready += 1;
    } else if operation.worker.is_some() {
        counts.running += 1;
    } else if operation.position.attempts > 0 {
        counts.retrying += 1;
    } else {
        counts.waiting += 1;
    }
}
