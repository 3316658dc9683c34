//! Whether one machine, cluster, process or controller needs attention, and why.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    domain::{
        Millis,
        code::Code,
        controller_health::ControllerHealth,
        failing_cluster::FailingCluster,
        fault::without_cure,
        finding::{Finding, Subject},
        ids::{ClusterId, MachineId},
        lifecycle::WorkflowKind,
        operation::Reason,
    },
    store::{audit::AuditEntry, operations::list::PendingOperation, processes::Registry},
};

const RETRIES_TO_REPORT: u32 = 3;
/// An operation that no worker has saved a step for is overdue after this time.
const UNSTARTED_TOO_LONG_MS: Millis = 120_000;
const RETIRING_CURE: &str = "nothing; if it is the wrong machine, run `bigfleet-ovh cancel` now";
const RETIRED_CURE: &str = "nothing: it has been retired, and its server is on its way out";
const RETIRED_BUT_PARKED_CURE: &str = "it has been retired; end its hold, or the pause of recycle";
const SLOW_DELETION_MS: Millis = 300_000;
const QUIET_CLUSTER_CURE: &str = "remove the cause; the cluster's next Configure tries it again";
const UNREADABLE_OPERATION_CURE: &str = "upgrade every worker, or else run `bigfleet-ovh cancel`";

#[derive(Clone)]
pub struct Item {
    pub finding: Finding,
    pub next_step: &'static str,
    /// The workflow whose pause is the cause.
    pub paused: Option<String>,
    /// For a shard's finding. Among several shards, only a person can choose one to take machines over.
    pub only_listing_shard: Option<String>,
    /// For a roll's finding. Such a pause cannot be ended for one cluster.
    pub is_every_roll_paused: bool,
    pub is_server_deleted: bool,
    pub is_held: bool,
}

/// What is true of the whole pool, at one time.
pub struct PoolState<'a> {
    pub now: Millis,
    pub has_workers: bool,
    pub holds: &'a BTreeMap<MachineId, AuditEntry>,
}

impl From<Finding> for Item {
    fn from(finding: Finding) -> Self {
        Self {
            next_step: finding.code.cure(),
            finding,
            paused: None,
            only_listing_shard: None,
            is_every_roll_paused: false,
            is_server_deleted: false,
            is_held: false,
        }
    }
}

pub fn of_hold(id: &MachineId, hold: &AuditEntry, usd_per_hour: f64) -> Item {
    let subject = Subject::Machine(id.to_string());
    let cause = format!("held by {}: {}", hold.who, hold.why);
    Finding {
        code: Code::Held,
        subject,
        cause,
        since: hold.at,
        usd_per_hour,
    }
    .into()
}

/// While any of the cluster's Configures wait, they are reported in place of the cluster.
pub fn of_cluster(
    cluster: &ClusterId,
    record: &FailingCluster,
    pending: &[Arc<PendingOperation>],
) -> Option<Item> {
    let mut reasons = pending
        .iter()
        .filter_map(|pending| pending.position.waiting.as_ref());
    let is_about_cluster = |reason: &Reason| {
        reason.code == Some(Code::ClusterNotJoining)
            && FailingCluster::is_explanation(&reason.text, cluster)
    };
    if !record.holds_configures() || reasons.any(is_about_cluster) {
        return None;
    }
    let subject = Subject::Cluster(cluster.to_string());
    let cause = record.explain(cluster);
    let finding = Finding {
        code: Code::ClusterNotJoining,
        subject,
        cause,
        since: record.first_at,
        usd_per_hour: 0.0,
    };
    Some(Item {
        next_step: QUIET_CLUSTER_CURE,
        ..finding.into()
    })
}

/// For a pause that no operation has met yet.
pub fn of_pause(workflow: WorkflowKind, pause: &AuditEntry) -> Item {
    let finding = Finding {
        code: Code::Paused,
        subject: Subject::Workflow(workflow.to_string()),
        cause: format!("{workflow} is paused by {}: {}", pause.who, pause.why),
        since: pause.at,
        usd_per_hour: 0.0,
    };
    Item {
        paused: Some(workflow.to_string()),
        ..finding.into()
    }
}

/// Credentials that soon expire, and workers that could not sign in again.
pub fn of_credentials(registry: &Registry) -> Vec<Item> {
    let mut findings = Vec::new();
    for process in &registry.processes {
        for expiry in &process.credentials.expiries {
            findings.push(Finding {
                code: Code::CredentialExpiring,
                subject: Subject::Credential(expiry.what.clone()),
                cause: expiry.in_words(registry.now),
                since: expiry.near_since().max(process.started),
                usd_per_hour: 0.0,
            });
        }
        if let Some(error) = &process.credentials.sign_in_error {
            findings.push(Finding {
                code: Code::BadCredentials,
                subject: Subject::Process(process.id.clone()),
                cause: format!(
                    "it could not sign in again, so it still needs the old credential: {}",
                    error.cause
                ),
                since: error.ordered_at,
                usd_per_hour: 0.0,
            });
        }
    }
    findings.into_iter().map(Item::from).collect()
}

/// With no worker alive, every overdue controller has that one cause.
pub fn of_controller(name: &str, health: &ControllerHealth, pool: &PoolState<'_>) -> Option<Item> {
    if !health.is_overdue(pool.now) {
        return None;
    }
    let mut finding = health.finding(name);
    if !pool.has_workers {
        finding.code = Code::NoWorker;
        finding.cause = "healing has stopped, with no worker alive".into();
    }
    Some(finding.into())
}

pub fn of_operation(pending: &PendingOperation, pool: &PoolState<'_>) -> Option<Item> {
    let workflow = &pending.workflow;

    if let Some(why) = &pending.unreadable {
        let cause = format!("its {workflow} cannot be run: {why}");
        let mut item = operation_item(pending, Code::Unreadable, cause, pending.accepted);
        item.next_step = UNREADABLE_OPERATION_CURE;
        return Some(item);
    }
    if let Some((code, last_error)) = &pending.failure {
        let is_cleared = pending.is_ordered_retired
            && pending.position.has_no_server()
            && !is_blocked_or_retrying(pending);
        return (!is_cleared).then(|| of_failure(pending, *code, last_error, pool.now));
    }
    // A hold explains why nothing moves, but not what had gone wrong before.
    if pool.holds.contains_key(&pending.machine) {
        return is_blocked_or_retrying(pending).then(|| of_slow_step(pending));
    }
    if !pool.has_workers {
        let cause = "queued, with no worker alive".to_owned();
        let since = pending.due.min(pool.now);
        return Some(operation_item(pending, Code::NoWorker, cause, since));
    }
    if pending.is_parked {
        let cause = format!("{workflow} is paused");
        return Some(Item {
            paused: Some(workflow.clone()),
            ..operation_item(pending, Code::Paused, cause, pending.due)
        });
    }
    if is_blocked_or_retrying(pending) || is_overdue(pending, pool.now) {
        return Some(of_slow_step(pending));
    }
    None
}

fn is_blocked_or_retrying(pending: &PendingOperation) -> bool {
    pending.position.is_blocked || pending.position.attempts >= RETRIES_TO_REPORT
}

fn is_overdue(pending: &PendingOperation, now: Millis) -> bool {
    if pending.position.step.is_none() {
        return now > pending.accepted + UNSTARTED_TOO_LONG_MS;
    }
    pending
        .position
        .overdue_at
        .is_some_and(|overdue_at| now > overdue_at)
}

/// A FAILED machine. If its clean-up is stuck as well, the item also gives that reason.
fn of_failure(pending: &PendingOperation, code: Code, last_error: &str, now: Millis) -> Item {
    // The error ends with the cure as it read when the machine failed.
    let error = without_cure(last_error);
    let waiting = pending.position.waiting.as_ref();
    let is_deletion_slow = pending.position.step.as_deref() == Some("delete")
        && now > pending.position.since + SLOW_DELETION_MS;
    let Some(reason) = waiting.filter(|_| is_blocked_or_retrying(pending) || is_deletion_slow)
    else {
        let mut item = operation_item(pending, code, format!("FAILED: {error}"), pending.accepted);
        if pending.is_ordered_retired {
            item.next_step = if pending.is_parked {
                RETIRED_BUT_PARKED_CURE
            } else {
                RETIRED_CURE
            };
        }
        return item;
    };
    let current = if reason.text == error {
        "it is kept until that changes"
    } else {
        &reason.text
    };
    let cause = format!("FAILED: {error}. Now {current}");
    let mut item = operation_item(pending, code, cause, pending.accepted);
    if let Some(waiting_code) = reason.code {
        item.next_step = waiting_code.cure();
    }
    item
}

fn of_slow_step(pending: &PendingOperation) -> Item {
    let position = &pending.position;
    let waiting = position.waiting.as_ref();
    let step = position.step.as_deref().unwrap_or("its first step");
    let why = waiting.map_or("it is taking far longer than usual", |reason| &reason.text);
    let cause = if pending.workflow.parse() == Ok(WorkflowKind::MarkFailed) {
        // It has one step, whose reason says it all.
        why.to_owned()
    } else {
        format!(
            "{} at {step}: {why}",
            WorkflowKind::name_in_words(&pending.workflow)
        )
    };
    let code = waiting.and_then(|reason| reason.code).unwrap_or(Code::Slow);
    let mut item = operation_item(pending, code, cause, position.since.max(pending.accepted));
    if code == Code::ByOperator {
        item.next_step = RETIRING_CURE;
    }
    item
}

fn operation_item(pending: &PendingOperation, code: Code, cause: String, since: Millis) -> Item {
    let finding = Finding {
        code,
        subject: Subject::Machine(pending.machine.to_string()),
        cause,
        since,
        usd_per_hour: pending.position.usd_per_hour,
    };
    Item {
        is_server_deleted: pending.position.is_server_gone,
        ..finding.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::operation::Position;

    #[test]
    fn a_failed_machine_whose_server_will_not_go_says_so_once_the_deletion_is_slow() {
        let pending = PendingOperation {
            machine: MachineId::new("m"),
            workflow: WorkflowKind::CleanUp.to_string(),
            position: Position {
                step: Some("delete".into()),
                waiting: Some(Reason {
                    code: Some(Code::ServerBusy),
                    text: "server s is not gone yet".into(),
                }),
                ..Position::default()
            },
            accepted: 0,
            due: 0,
            worker: None,
            is_parked: false,
            failure: None,
            is_ordered_retired: true,
            unreadable: None,
        };
        let at = |now| of_failure(&pending, Code::HookFailed, "it broke", now);

        let on_time = at(SLOW_DELETION_MS);
        assert_eq!(on_time.finding.cause, "FAILED: it broke");
        assert_eq!(on_time.next_step, RETIRED_CURE);

        let slow = at(SLOW_DELETION_MS + 1);
        assert_eq!(
            slow.finding.cause,
            "FAILED: it broke. Now server s is not gone yet"
        );
        assert_eq!(slow.next_step, Code::ServerBusy.cure());
    }
}
