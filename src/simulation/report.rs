//! What one run did, and which promises it broke. Any part of the run may add to it.

use std::{cell::RefCell, collections::BTreeMap, fmt::Display, sync::LazyLock};

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::clock;
use crate::app::model_shard::BLOB_MARK;

const MAX_BREACHES: usize = 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Of every log line, with its time.
    pub digest: String,
    pub simulated_seconds: u64,
    /// The operations that ended, by workflow.
    pub operations: BTreeMap<String, usize>,
    /// By kind. Requests that were refused or left unanswered come on top.
    pub faults: BTreeMap<String, usize>,
    pub bad_replies: usize,
    pub breaches: Vec<String>,
}

/// The promises of `docs/promises.md`.
#[derive(Clone, Copy, Debug)]
pub enum Promise {
    Fenced,
    Settles,
    Survives,
    OneServer,
    HookOnce,
    SparesTheLiving,
    ShardAgrees,
    OwnMachines,
    Quiet,
    Secret,
    CountedOnce,
    NoDip,
    NoStampede,
}

thread_local! {
    static REPORT: RefCell<Report> = RefCell::default();
}

impl Report {
    pub fn add(&mut self, other: Self) {
        self.simulated_seconds += other.simulated_seconds;
        self.bad_replies += other.bad_replies;
        self.breaches.extend(other.breaches);
        for (ours, theirs) in [
            (&mut self.operations, other.operations),
            (&mut self.faults, other.faults),
        ] {
            for (name, count) in theirs {
                *ours.entry(name).or_default() += count;
            }
        }
    }

    pub fn operation_count(&self) -> usize {
        self.operations.values().sum()
    }

    pub fn fault_count(&self) -> usize {
        self.faults.values().sum()
    }
}

pub fn take() -> Report {
    REPORT.take()
}

pub fn breach(promise: Promise, what: impl Display) {
    let at = clock::elapsed().as_secs_f64();
    REPORT.with_borrow_mut(|report| {
        if report.breaches.len() < MAX_BREACHES {
            report
                .breaches
                .push(format!("{promise:?}, at {at:.3}: {what}"));
        }
    });
}

pub fn count_operation(workflow: &str) {
    REPORT.with_borrow_mut(|report| *report.operations.entry(workflow.into()).or_default() += 1);
}

pub fn count_fault(kind: impl Display, subject: impl Display) {
    tracing::info!("fault: {kind} {subject}");
    REPORT.with_borrow_mut(|report| *report.faults.entry(kind.to_string()).or_default() += 1);
}

pub fn count_bad_reply() {
    REPORT.with_borrow_mut(|report| report.bad_replies += 1);
}

pub fn check_for_secrets(place: &str, bytes: &[u8]) {
    // A blob, a private key or a join token.
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let token = r"(?-u:\b)[a-z0-9]{6}\.[a-z0-9]{16}(?-u:\b)";
        Regex::new(&format!("{BLOB_MARK}|PRIVATE KEY|{token}")).unwrap()
    });
    if SECRET.is_match(bytes) {
        let text = String::from_utf8_lossy(bytes);
        breach(Promise::Secret, format!("{place} has one: {text:.300}"));
    }
}
