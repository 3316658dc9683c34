//! What a Pod object tells a drain.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::ResourceExt;

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Kubernetes's own default.
const USUAL_GRACE_SECONDS: i64 = 30;

pub fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// A DaemonSet's pod would come straight back, a mirror pod cannot be evicted, and a finished one runs nothing.
pub fn must_leave(pod: &Pod) -> bool {
    let is_daemon = pod
        .owner_references()
        .iter()
        .any(|owner| owner.kind == "DaemonSet");
    let is_mirror = pod
        .annotations()
        .contains_key("kubernetes.io/config.mirror");
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    !is_daemon && !is_mirror && !matches!(phase, Some("Succeeded" | "Failed"))
}

pub fn tolerates_cordon(pod: &Pod) -> bool {
    let tolerates = |toleration: &Toleration| {
        let [key, value, effect] = [&toleration.key, &toleration.value, &toleration.effect]
            .map(|part| part.as_deref().unwrap_or_default());
        // Only a toleration of every taint has no key.
        matches!(key, "" | CORDON_TAINT) && value.is_empty() && matches!(effect, "" | "NoSchedule")
    };
    pod.spec
        .iter()
        .filter_map(|spec| spec.tolerations.as_ref())
        .flatten()
        .any(tolerates)
}

/// The shorter of the call's grace and its own. With none at all, its record would go while its containers still ran.
pub fn grace_seconds(pod: &Pod, calls_grace: Option<i64>) -> i64 {
    let own = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.termination_grace_period_seconds);
    own.into_iter()
        .chain(calls_grace)
        .min()
        .unwrap_or(USUAL_GRACE_SECONDS)
        .max(1)
}

/// Whether it is terminating, with no more than this grace.
pub fn is_ending_within(pod: &Pod, grace_seconds: i64) -> bool {
    pod.metadata
        .deletion_grace_period_seconds
        .is_some_and(|given| given <= grace_seconds)
}

/// Its grace has run out. On a dead node, nothing will ever confirm that it has ended.
pub fn is_overdue(pod: &Pod) -> bool {
    pod.metadata
        .deletion_timestamp
        .as_ref()
        .is_some_and(|due| due.0.as_second() < Timestamp::now().as_second())
}
