//! What a Pod object tells a drain.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::ResourceExt;

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Kubernetes's own default.
const DEFAULT_GRACE_SECONDS: i64 = 30;

pub fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// A DaemonSet's pod would come straight back, a mirror pod cannot be evicted, and a finished pod
/// runs nothing.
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

/// Whether the pod says anything about its Node's pod network. A pod that the kubelet turned away, or
/// that is being deleted, may never be started.
pub fn needs_pod_network(pod: &Pod) -> bool {
    let uses_host_network = pod.spec.as_ref().and_then(|spec| spec.host_network);
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    uses_host_network != Some(true)
        && phase != Some("Failed")
        && pod.metadata.deletion_timestamp.is_none()
}

/// A pod that has an address has its sandbox, whatever keeps its containers from running.
pub fn has_started(pod: &Pod) -> bool {
    let status = pod.status.as_ref();
    let is_pending = status.is_some_and(|status| status.phase.as_deref() == Some("Pending"));
    !is_pending || status.is_some_and(|status| status.pod_ip.is_some())
}

pub fn tolerates_cordon(pod: &Pod) -> bool {
    let tolerates = |toleration: &Toleration| {
        let key = toleration.key.as_deref().unwrap_or_default();
        let value = toleration.value.as_deref().unwrap_or_default();
        let effect = toleration.effect.as_deref().unwrap_or_default();
        // Only a toleration of every taint has no key.
        matches!(key, "" | CORDON_TAINT) && value.is_empty() && matches!(effect, "" | "NoSchedule")
    };
    pod.spec
        .iter()
        .filter_map(|spec| spec.tolerations.as_ref())
        .flatten()
        .any(tolerates)
}

/// The shorter of `max_grace` and the pod's own grace period, but at least one second. With no
/// grace at all, the Pod object would go while its containers still ran.
pub fn grace_seconds(pod: &Pod, max_grace: Option<i64>) -> i64 {
    let own = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.termination_grace_period_seconds);
    own.into_iter()
        .chain(max_grace)
        .min()
        .unwrap_or(DEFAULT_GRACE_SECONDS)
        .max(1)
}

/// Whether the pod is terminating, with no more than this grace period.
pub fn is_terminating_within(pod: &Pod, grace_seconds: i64) -> bool {
    pod.metadata
        .deletion_grace_period_seconds
        .is_some_and(|given| given <= grace_seconds)
}

/// Whether the pod is terminating and its grace period has run out.
pub fn is_overdue(pod: &Pod) -> bool {
    pod.metadata
        .deletion_timestamp
        .as_ref()
        .is_some_and(|due| due.0.as_second() < Timestamp::now().as_second())
}
