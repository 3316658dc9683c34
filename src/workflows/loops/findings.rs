//! What a loop does with the findings of one pass.

use std::collections::HashMap;

use crate::domain::finding::Finding;

pub const MOST_KEPT: usize = 5000;

/// Puts them in order, gives those that were there `before` their first time, and logs only what has changed.
pub fn carry_over(before: &[Finding], findings: &mut Vec<Finding>) {
    let key = |finding: &Finding| (finding.code, finding.subject.clone());
    let mut earlier: HashMap<_, _> = before.iter().map(|finding| (key(finding), finding.since)).collect();
    findings.sort_by_key(key);
    findings.dedup_by_key(|finding| key(finding));
    for finding in findings {
        let (code, subject) = (finding.code, finding.subject.id());
        if let Some(since) = earlier.remove(&key(finding)) {
            finding.since = since;
        } else {
            tracing::warn!(%code, subject, cause = finding.cause, cure = code.cure(), "needs attention");
        }
    }
    for (code, subject) in earlier.into_keys() {
        tracing::info!(%code, subject = subject.id(), "no longer needs attention");
    }
}
