//! Stores and logs the findings of one controller's pass.

use std::collections::HashMap;

use crate::{
    activities::Outcome,
    domain::finding::Finding,
    store::{Store, findings::Topic},
};

pub const MAX_KEPT: usize = 5000;
/// For each pass. `bigfleet-ovh stuck` shows every finding.
const MAX_LOGGED: usize = 50;

/// Writes only what has changed.
pub async fn save(store: &Store, topic: Topic, mut found: Vec<Finding>) -> Outcome {
    let previous = store.findings(topic).await?;
    found.truncate(MAX_KEPT);
    carry_over(&previous, &mut found);
    if found != previous {
        store.save_findings(topic, &found).await?;
    }
    Ok(())
}

/// Sorts the findings, and logs those that have appeared or gone. A finding that the previous pass
/// also had keeps its original `since`.
pub fn carry_over(previous: &[Finding], findings: &mut Vec<Finding>) {
    let key = |finding: &Finding| (finding.code, finding.subject.clone());
    let mut earlier: HashMap<_, _> = previous
        .iter()
        .map(|finding| (key(finding), finding.since))
        .collect();
    findings.sort_by_key(key);
    findings.dedup_by_key(|finding| key(finding));
    let mut new = Vec::new();
    for finding in findings {
        match earlier.remove(&key(finding)) {
            Some(since) => finding.since = since,
            None => new.push(&*finding),
        }
    }
    for finding in new.into_iter().take(MAX_LOGGED) {
        tracing::warn!(
            code = %finding.code,
            subject = finding.subject.id(),
            cause = finding.cause,
            cure = finding.code.cure(),
            "needs attention"
        );
    }
    for (code, subject) in earlier.into_keys().take(MAX_LOGGED) {
        tracing::info!(%code, subject = subject.id(), "no longer needs attention");
    }
}
