//! What needs attention, and why. One cause makes one finding, however many machines it affects.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use regex::Regex;

use super::views::Stuck;
use crate::{
    domain::{
        Millis,
        code::Code,
        controller_health::ControllerHealth,
        elapsed,
        failing_cluster::FailingCluster,
        finding::{Finding, Subject},
        ids::{ClusterId, MachineId},
        operation::Reason,
    },
    store::{audit::AuditEntry, operations::list::PendingOperation},
};

const RETRIES_TO_REPORT: u32 = 3;
/// An operation that no worker has saved a step for is overdue after this time.
const UNSTARTED_TOO_LONG_MS: Millis = 120_000;
const SECONDS_PER_HOUR: f64 = 3600.0;
const UNREADABLE_OPERATION_CURE: &str = "upgrade every worker, or else run `bigfleet-ovh cancel`";

/// What differs between machines that have the same trouble: ids, addresses and fingerprints.
static VARYING_DETAILS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+(\.[0-9]+){3}|SHA256:[A-Za-z0-9+/]+")
        .expect("the pattern is valid")
});

pub struct Item {
    pub finding: Finding,
    next_step: &'static str,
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
    pending: &[PendingOperation],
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
    Some(finding.into())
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
    if pool.holds.contains_key(&pending.machine) {
        return None;
    }
    if let Some(why) = &pending.unreadable {
        let cause = format!("its {workflow} cannot be run: {why}");
        let mut item = operation_item(pending, Code::Unreadable, cause, pending.accepted);
        item.next_step = UNREADABLE_OPERATION_CURE;
        return Some(item);
    }
    if let Some((code, last_error)) = &pending.failure {
        return Some(of_failure(pending, *code, last_error));
    }
    if !pool.has_workers {
        let cause = "queued, with no worker alive".to_owned();
        let since = pending.due.min(pool.now);
        return Some(operation_item(pending, Code::NoWorker, cause, since));
    }
    if pending.is_parked {
        let cause = format!("{workflow} is paused");
        return Some(operation_item(pending, Code::Paused, cause, pending.due));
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
fn of_failure(pending: &PendingOperation, code: Code, last_error: &str) -> Item {
    let cure_suffix = format!(" [{code}: {}]", code.cure());
    let error = last_error.strip_suffix(&cure_suffix).unwrap_or(last_error);
    let waiting = pending.position.waiting.as_ref();
    let Some(reason) = waiting.filter(|_| is_blocked_or_retrying(pending)) else {
        return operation_item(pending, code, format!("FAILED: {error}"), pending.accepted);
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
    let cause = format!("{} at {step}: {why}", pending.workflow);
    let code = waiting.and_then(|reason| reason.code).unwrap_or(Code::Slow);
    operation_item(pending, code, cause, position.since.max(pending.accepted))
}

fn operation_item(pending: &PendingOperation, code: Code, cause: String, since: Millis) -> Item {
    Item::from(Finding {
        code,
        subject: Subject::Machine(pending.machine.to_string()),
        cause,
        since,
        usd_per_hour: pending.position.usd_per_hour,
    })
}

/// Merges the items that have one cause. The most urgent group comes first.
pub fn group(mut items: Vec<Item>, now: Millis, max_subjects: usize) -> Vec<Stuck> {
    items.sort_by(|a, b| {
        (a.finding.since, &a.finding.subject).cmp(&(b.finding.since, &b.finding.subject))
    });
    items.dedup_by(|a, b| {
        (a.finding.code, &a.finding.subject) == (b.finding.code, &b.finding.subject)
    });
    let mut groups: HashMap<_, Stuck> = HashMap::new();
    for Item { finding, next_step } in items {
        let Finding {
            code,
            subject,
            cause,
            since,
            usd_per_hour,
        } = finding;
        let without_subject = cause.replace(subject.id(), "");
        let general_cause = VARYING_DETAILS
            .replace_all(&without_subject, "")
            .into_owned();
        let group = groups
            .entry((code, next_step, general_cause))
            .or_insert_with(|| Stuck {
                code,
                cause,
                next_step: next_step.into(),
                count: 0,
                subjects: Vec::new(),
                since,
                usd_per_hour: 0.0,
                usd_so_far: 0.0,
            });
        group.count += 1;
        group.usd_per_hour += usd_per_hour;
        group.usd_so_far += usd_per_hour * elapsed(since, now).as_secs_f64() / SECONDS_PER_HOUR;
        if group.subjects.len() < max_subjects {
            group.subjects.push(subject);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(by_urgency);
    groups
}

/// What stops everything comes first, then what costs the most, then what is most common.
fn by_urgency(a: &Stuck, b: &Stuck) -> Ordering {
    stops_everything(b)
        .cmp(&stops_everything(a))
        .then(b.usd_per_hour.total_cmp(&a.usd_per_hour))
        .then(b.count.cmp(&a.count))
        .then(a.cause.cmp(&b.cause))
}

fn stops_everything(group: &Stuck) -> bool {
    matches!(
        group.code,
        Code::StoreUnavailable | Code::NoWorker | Code::MassLoss | Code::LoopOverdue
    )
}
