//! What a loop does with the findings of one pass.

use std::collections::HashMap;

use crate::{
    activities::Outcome,
    domain::finding::Finding,
    store::{Store, findings::Topic},
};

pub const MOST_KEPT: usize = 5000;
/// In one pass. `stuck` has them all.
const MOST_LOGGED: usize = 50;

/// Writes only what has changed.
pub async fn file(store: &Store, topic: Topic, mut found: Vec<Finding>) -> Outcome {
    let before = store.findings(topic).await?;
    found.truncate(MOST_KEPT);
    carry_over(&before, &mut found);
    if found != before {
        store.save_findings(topic, &found).await?;
    }
    Ok(())
}

/// Puts them in order, gives those that were there `before` their first time, and logs only what has changed.
pub fn carry_over(before: &[Finding], findings: &mut Vec<Finding>) {
    let key = |finding: &Finding| (finding.code, finding.subject.clone());
    let mut earlier: HashMap<_, _> = before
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
    for Finding {
        code,
        subject,
        cause,
        ..
    } in new.into_iter().take(MOST_LOGGED)
    {
        tracing::warn!(%code, subject = subject.id(), cause, cure = code.cure(), "needs attention");
    }
    for (code, subject) in earlier.into_keys().take(MOST_LOGGED) {
        tracing::info!(%code, subject = subject.id(), "no longer needs attention");
    }
}
