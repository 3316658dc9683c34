//! Empties a Node, one eviction for each pod, in the same way on either route.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, json};

use super::{
    access::{ClusterAccess, EvictionAnswer},
    nodes, pods,
};
use crate::{
    activities::{Eviction, Outcome, Progress},
    domain::text,
};

/// On the `kubectl` route each eviction is a login, and sshd takes only ten logins at once.
const MAX_CONCURRENT_EVICTIONS: usize = 6;
const MAX_NAMED_PODS: usize = 6;

/// Why a pod is still there.
enum PodDelay {
    /// The delay ends by itself.
    Temporary(String),
    /// A person may have to act.
    Blocked(String),
}

/// The UID spares any later pod of the same name.
pub fn request(pod: &Pod, grace_seconds: i64) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name_any(), "namespace": pod.namespace() },
        "deleteOptions": {
            "gracePeriodSeconds": grace_seconds,
            "preconditions": { "uid": pod.uid() },
        },
    })
}

pub async fn evict_all(
    access: &dyn ClusterAccess,
    eviction: Eviction<'_>,
) -> Outcome<Progress<()>> {
    let remaining = pods_to_move(access, eviction).await?;
    if remaining.is_empty() {
        return Ok(Progress::Done(()));
    }
    // A refusal for one pod must not keep us from evicting the other pods.
    let requests: Vec<_> = remaining
        .iter()
        .map(|pod| evict(access, pod, eviction.grace_seconds))
        .collect();
    let answers: Vec<_> = stream::iter(requests)
        .buffered(MAX_CONCURRENT_EVICTIONS)
        .collect()
        .await;
    let answers: Vec<_> = answers.into_iter().collect::<Outcome<_>>()?;
    Ok(explain(access, &remaining, &answers).await)
}

/// Names the pods that a drain would have to move, and evicts no pod.
pub async fn find_pods(
    access: &dyn ClusterAccess,
    eviction: Eviction<'_>,
) -> Outcome<Progress<()>> {
    let pods = pods_to_move(access, eviction).await?;
    let names: Vec<_> = pods.iter().map(pods::full_name).collect();
    if names.is_empty() {
        return Ok(Progress::Done(()));
    }
    Ok(Progress::Blocked(format!(
        "Node {} has {}",
        eviction.node,
        text::list_up_to(&names, MAX_NAMED_PODS)
    )))
}

async fn pods_to_move(access: &dyn ClusterAccess, eviction: Eviction<'_>) -> Outcome<Vec<Pod>> {
    let mut remaining = access.pods(eviction.node).await?;
    // We evict a pod that tolerates the cordon only once. Its replacement may land here again, and
    // evicting that pod too would never end.
    let has_come_back = |pod: &Pod| {
        pods::tolerates_cordon(pod)
            && !pod
                .uid()
                .is_some_and(|uid| eviction.tolerating_pods.contains(&uid))
    };
    remaining.retain(|pod| pods::must_leave(pod) && !has_come_back(pod));
    if remaining.iter().any(pods::is_overdue) {
        // On a dead node, nothing will ever confirm that an overdue pod has ended.
        let node = access.node(eviction.node).await?;
        if eviction.is_node_broken || !node.as_ref().is_some_and(nodes::is_alive) {
            remaining.retain(|pod| !pods::is_overdue(pod));
        }
    }
    Ok(remaining)
}

/// Evicting a pod that is already terminating shortens its grace, and no budget prevents that.
async fn evict(
    access: &dyn ClusterAccess,
    pod: &Pod,
    max_grace: Option<i64>,
) -> Outcome<EvictionAnswer> {
    let grace_seconds = pods::grace_seconds(pod, max_grace);
    if pods::is_terminating_within(pod, grace_seconds) {
        return Ok(EvictionAnswer::Evicted);
    }
    access.evict(pod, grace_seconds).await
}

/// Names the pods that remain. The pods that may need a person come first.
async fn explain(
    access: &dyn ClusterAccess,
    pods: &[Pod],
    answers: &[EvictionAnswer],
) -> Progress<()> {
    let refused = pods
        .iter()
        .zip(answers)
        .filter(|(_, answer)| **answer != EvictionAnswer::Evicted);
    let namespaces: BTreeSet<_> = refused
        .map(|(pod, _)| pod.namespace().unwrap_or_default())
        .collect();
    let mut budgets = BTreeMap::new();
    for namespace in namespaces {
        // Budgets only add to the explanation, so we go on if we may not read them.
        let listed = access.budgets(&namespace).await.unwrap_or_default();
        budgets.insert(namespace, listed);
    }

    let mut blocked = Vec::new();
    let mut temporary = Vec::new();
    for (pod, answer) in pods.iter().zip(answers) {
        let namespace = pod.namespace().unwrap_or_default();
        let name = pods::full_name(pod);
        let namespace_budgets: &[PodDisruptionBudget] =
            budgets.get(&namespace).map_or(&[], Vec::as_slice);
        match delay(pod, answer, namespace_budgets) {
            PodDelay::Blocked(why) => blocked.push(format!("{name} ({why})")),
            PodDelay::Temporary(why) => temporary.push(format!("{name} ({why})")),
        }
    }
    let is_blocked = !blocked.is_empty();
    let descriptions = [blocked, temporary].concat();
    let count = if pods.len() == 1 {
        "1 pod remains".into()
    } else {
        format!("{} pods remain", pods.len())
    };
    let reason = format!(
        "{count}: {}",
        text::list_up_to(&descriptions, MAX_NAMED_PODS)
    );
    if is_blocked {
        Progress::Blocked(reason)
    } else {
        Progress::Pending(reason)
    }
}

fn delay(pod: &Pod, answer: &EvictionAnswer, budgets: &[PodDisruptionBudget]) -> PodDelay {
    let EvictionAnswer::Refused(message) = answer else {
        return PodDelay::Temporary("terminating".into());
    };
    if message.contains("because it is being terminated") {
        return PodDelay::Temporary("its namespace is being deleted, which will remove it".into());
    }
    let covering: Vec<_> = budgets
        .iter()
        .filter(|budget| covers(budget, pod))
        .collect();
    PodDelay::Blocked(match covering[..] {
        [budget] if allows_none(budget) => {
            format!("disruption budget {} allows 0", budget.name_any())
        }
        [] | [_] => format!("its eviction was refused: {message}"),
        _ => {
            let names: Vec<_> = covering.iter().map(|budget| budget.name_any()).collect();
            format!(
                "no pod under more than one disruption budget can be evicted; keep one of {}",
                names.join(", ")
            )
        }
    })
}

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let selector = budget
        .spec
        .as_ref()
        .and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
    selector.is_some_and(|selector| selector.matches(pod.labels()))
}

fn allows_none(budget: &PodDisruptionBudget) -> bool {
    budget
        .status
        .as_ref()
        .is_none_or(|status| status.disruptions_allowed < 1)
}
