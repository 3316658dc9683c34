//! One cause makes one finding, however many machines it affects.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap, HashSet},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    advice,
    stuck::Item,
    views::{Stuck, StuckSubject},
};
use crate::domain::{Millis, code::Code, elapsed, finding::Subject, offering::short_hash};

const SECONDS_PER_HOUR: f64 = 3600.0;
const ID_LENGTH: usize = 8;

/// What differs between machines that have the same trouble, or from one minute to the next.
static VARYING_DETAILS: LazyLock<Regex> = LazyLock::new(|| {
    let id = "[0-9a-f]{8}-[0-9a-f-]{27}";
    let address = r"[0-9]+(\.[0-9]+){3}";
    let fingerprint = "SHA256:[A-Za-z0-9+/]+";
    let time = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?";
    let run_of_failures = "[0-9]+ Configures in a row, .*";
    Regex::new(&[id, address, fingerprint, time, run_of_failures].join("|"))
        .expect("the pattern is valid")
});

/// The most urgent finding comes first. `cluster` is the one cluster that the items are from, if any.
pub fn group(mut items: Vec<Item>, now: Millis, cluster: Option<&str>) -> Vec<Stuck> {
    let order = |item: &Item| (item.is_server_deleted, item.finding.since);
    items.sort_by(|a, b| (order(a), &a.finding.subject).cmp(&(order(b), &b.finding.subject)));
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert((item.finding.code, item.finding.subject.clone())));

    let mut by_cause: HashMap<_, Vec<Item>> = HashMap::new();
    for item in items {
        let finding = &item.finding;
        let without_subject = match &finding.subject {
            // Each has a time and a cure of its own.
            Subject::Credential(_) => finding.cause.clone(),
            subject => finding.cause.replace(subject.id(), ""),
        };
        let general_cause = VARYING_DETAILS
            .replace_all(&without_subject, "")
            .into_owned();
        by_cause
            .entry((
                finding.code,
                item.next_step,
                item.paused.clone(),
                general_cause,
            ))
            .or_default()
            .push(item);
    }
    let mut groups: Vec<_> = by_cause
        .into_iter()
        .map(|(cause, items)| merge(&short_hash(&cause)[..ID_LENGTH], items, now, cluster))
        .collect();
    groups.sort_by(by_urgency);
    groups
}

fn merge(id: &str, items: Vec<Item>, now: Millis, cluster: Option<&str>) -> Stuck {
    let first = &items[0];
    let mut group = Stuck {
        id: id.into(),
        code: first.finding.code,
        cause: first.finding.cause.clone(),
        next_step: advice::with_arguments(first, &advice::selection(&items, id, cluster)),
        count: items.len(),
        subjects: Vec::new(),
        since: first.finding.since,
        usd_per_hour: 0.0,
        usd_so_far: 0.0,
        paused: first.paused.clone(),
        held: 0,
        states: BTreeMap::new(),
        shared: Vec::new(),
    };
    for Item {
        finding,
        is_server_deleted,
        is_held,
        ..
    } in items
    {
        group.since = group.since.min(finding.since);
        group.usd_per_hour += finding.usd_per_hour;
        group.usd_so_far +=
            finding.usd_per_hour * elapsed(finding.since, now).as_secs_f64() / SECONDS_PER_HOUR;
        group.held += usize::from(is_held);
        group.subjects.push(StuckSubject {
            subject: finding.subject,
            is_server_deleted,
            is_held,
        });
    }
    group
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
