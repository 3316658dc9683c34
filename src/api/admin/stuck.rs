//! What needs attention, and why. One cause makes one finding, however many machines it holds up.

use std::{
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

const RETRIES_THAT_WORRY: u32 = 3;
/// For an operation that no worker has yet left a word on.
const UNSTARTED_TOO_LONG_MS: Millis = 120_000;
const UNREADABLE_OPERATION_CURE: &str = "upgrade every worker, or else run `bigfleet-ovh cancel`";

/// What differs between machines that have the same trouble: ids, addresses and fingerprints.
static PARTICULARS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+(\.[0-9]+){3}|SHA256:[A-Za-z0-9+/]+")
        .expect("the pattern is valid")
});

pub struct Item {
    pub finding: Finding,
    next_step: &'static str,
}

/// What is true of the whole pool, at one time.
pub struct Setting<'a> {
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

/// While any of its Configures wait, they are the finding.
pub fn of_cluster(
    cluster: &ClusterId,
    record: &FailingCluster,
    pending: &[PendingOperation],
) -> Option<Item> {
    let mut reasons = pending
        .iter()
        .filter_map(|pending| pending.position.waiting.as_ref());
    let is_about_it = |reason: &Reason| {
        reason.code == Some(Code::ClusterNotJoining)
            && FailingCluster::is_explanation(&reason.text, cluster)
    };
    if !record.holds_configures() || reasons.any(is_about_it) {
        return None;
    }
    let subject = Subject::Cluster(cluster.to_string());
    let cause = record.explain(cluster);
    Some(
        Finding {
            code: Code::ClusterNotJoining,
            subject,
            cause,
            since: record.first_at,
            usd_per_hour: 0.0,
        }
        .into(),
    )
}

/// With no worker alive, they all have the one cause.
pub fn of_loop(name: &str, health: &ControllerHealth, setting: &Setting<'_>) -> Option<Item> {
    let mut finding = health
        .is_overdue(setting.now)
        .then(|| health.finding(name))?;
    if !setting.has_workers {
        (finding.code, finding.cause) = (
            Code::NoWorker,
            "healing has stopped, with no worker alive".into(),
        );
    }
    Some(finding.into())
}

pub fn of_operation(pending: &PendingOperation, setting: &Setting<'_>) -> Option<Item> {
    let PendingOperation {
        workflow, position, ..
    } = pending;
    let is_retrying = position.attempts >= RETRIES_THAT_WORRY;
    let waiting = position.waiting.as_ref();
    let at_step = |otherwise: &str| {
        let step = position.step.as_deref().unwrap_or("its first step");
        format!(
            "{workflow} at {step}: {}",
            waiting.map_or(otherwise, |reason| &reason.text)
        )
    };
    let waiting_code = waiting.and_then(|reason| reason.code);
    let overdue_at = if position.step.is_some() {
        position.overdue_at
    } else {
        Some(pending.accepted + UNSTARTED_TOO_LONG_MS)
    };

    let mut next_step = None;
    let (code, cause, since) = if setting.holds.contains_key(&pending.machine) {
        return None;
    } else if let Some(why) = &pending.unreadable {
        next_step = Some(UNREADABLE_OPERATION_CURE);
        (
            Code::Unreadable,
            format!("its {workflow} cannot be run: {why}"),
            pending.accepted,
        )
    } else if let Some((code, last_error)) = &pending.failure {
        let mut cause = last_error
            .strip_suffix(&format!(" [{code}: {}]", code.cure()))
            .unwrap_or(last_error)
            .to_owned();
        if let Some(reason) = waiting.filter(|_| position.is_blocked || is_retrying) {
            let now = if reason.text == cause {
                "it is kept until that changes"
            } else {
                &reason.text
            };
            (cause, next_step) = (format!("{cause}. Now {now}"), reason.code.map(Code::cure));
        }
        (*code, format!("FAILED: {cause}"), pending.accepted)
    } else if !setting.has_workers {
        (
            Code::NoWorker,
            "queued, with no worker alive".into(),
            pending.due.min(setting.now),
        )
    } else if pending.is_parked {
        (Code::Paused, format!("{workflow} is paused"), pending.due)
    } else if position.is_blocked || is_retrying || overdue_at.is_some_and(|at| setting.now > at) {
        (
            waiting_code.unwrap_or(Code::Slow),
            at_step("it is taking far longer than usual"),
            position.since.max(pending.accepted),
        )
    } else {
        return None;
    };
    let subject = Subject::Machine(pending.machine.to_string());
    let finding = Finding {
        code,
        subject,
        cause,
        since,
        usd_per_hour: position.usd_per_hour,
    };
    Some(Item {
        finding,
        next_step: next_step.unwrap_or(code.cure()),
    })
}

/// What stops everything comes first, then what costs the most, then what is most common.
pub fn group(mut items: Vec<Item>, now: Millis, most_subjects: usize) -> Vec<Stuck> {
    items.sort_by(|a, b| {
        (a.finding.since, &a.finding.subject).cmp(&(b.finding.since, &b.finding.subject))
    });
    items.dedup_by(|a, b| {
        (a.finding.code, &a.finding.subject) == (b.finding.code, &b.finding.subject)
    });
    let mut groups: HashMap<_, Stuck> = HashMap::new();
    for Item {
        finding:
            Finding {
                code,
                subject,
                cause,
                since,
                usd_per_hour,
            },
        next_step,
    } in items
    {
        let general = PARTICULARS
            .replace_all(&cause.replace(subject.id(), ""), "")
            .into_owned();
        let group = groups
            .entry((code, next_step, general))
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
        group.usd_so_far += usd_per_hour * elapsed(since, now).as_secs_f64() / 3600.0;
        if group.subjects.len() < most_subjects {
            group.subjects.push(subject);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    let is_local = |group: &Stuck| {
        !matches!(
            group.code,
            Code::StoreUnavailable | Code::NoWorker | Code::MassLoss | Code::LoopOverdue
        )
    };
    groups.sort_by(|a, b| {
        let dearest = b.usd_per_hour.total_cmp(&a.usd_per_hour);
        is_local(a)
            .cmp(&is_local(b))
            .then(dearest)
            .then((b.count, &a.cause).cmp(&(a.count, &b.cause)))
    });
    groups
}
