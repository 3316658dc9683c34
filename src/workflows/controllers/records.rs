//! Finds the machines that no worker will ever claim: their record cannot be read, or their
//! operation is gone.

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
        if let Err(error) = record {
            found.push(finding(id, Code::Unreadable, error.to_string(), 0.0));
        }
    }
    let ids: Vec<_> = machines.keys().collect();
    let without_operation = worker.store.repair_queue(&ids).await?;
    for id in without_operation {
        let Some(Ok(machine)) = machines.get(&id) else {
            continue;
        };
        let cause = format!(
            "it is {}, but Redis no longer has its operation",
            machine.phase.state()
        );
        let has_server = machine.phase.host().is_some();
        let usd_per_hour = if has_server {
            machine.spec.usd_per_hour
        } else {
            0.0
        };
        found.push(finding(&id, Code::OperationLost, cause, usd_per_hour));
    }
    findings::save(&worker.store, Topic::Records, found).await
}
