//! Finds the machines that no worker will ever come to: their record cannot be read, or their operation is gone.

use super::findings;
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        finding::{Finding, Subject},
        ids::MachineId,
    },
    store::findings::Topic,
    workflows::worker_context::WorkerContext,
};

pub async fn check(worker: &WorkerContext) -> Outcome {
    let machines = worker.store.occupied().await?;
    let since = worker.now()?;
    let finding = |id: &MachineId, code, cause, usd_per_hour| Finding {
        code,
        subject: Subject::Machine(id.to_string()),
        cause,
        since,
        usd_per_hour,
    };
    let mut found = Vec::new();
    for (id, record) in &machines {
        found.extend(
            record
                .as_ref()
                .err()
                .map(|error| finding(id, Code::Unreadable, error.to_string(), 0.0)),
        );
    }
    for id in worker
        .store
        .repair_queue(&machines.keys().collect::<Vec<_>>())
        .await?
    {
        let Some(Ok(machine)) = machines.get(&id) else {
            continue;
        };
        let cause = format!(
            "it is {}, but Redis no longer has its operation",
            machine.phase.state()
        );
        let usd_per_hour = machine
            .phase
            .host()
            .map_or(0.0, |_| machine.spec.usd_per_hour);
        found.push(finding(&id, Code::OperationLost, cause, usd_per_hour));
    }
    findings::file(&worker.store, Topic::Records, found).await
}
