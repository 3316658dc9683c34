//! Empties a Node, one eviction for each pod, in the same way on either route.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, json};

use super::{ClusterAccess, nodes, pods};
use crate::{
    activities::{Eviction, Outcome, Progress},
    domain::text,
};

/// On the `kubectl` route each is a login, and sshd takes only ten at once.
const AT_ONCE: usize = 6;
const MOST_NAMED: usize = 6;

/// The API server's answer to an eviction that we had the right to ask for.
#[derive(Debug, PartialEq, Eq)]
pub enum EvictionAnswer {
    /// The pod is ending or gone, or another has taken its name.
    Evicted,
    Refused(String),
}

/// Why a pod is still there.
enum PodDelay {
    /// It ends by itself.
    Temporary(String),
    /// It may take a person.
    Blocked(String),
}

impl EvictionAnswer {
    /// `None` if the message says that it is we who lack the right.
    pub fn refusal(message: &str) -> Option<Self> {
        (!message.contains("cannot create resource")).then(|| Self::Refused(message.into()))
    }
}

/// The UID spares any later pod of the same name.
pub fn request(pod: &Pod, grace_seconds: i64) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "name": pod.name_any(), "namespace": pod.namespace() },
        "deleteOptions": { "gracePeriodSeconds": grace_seconds, "preconditions": { "uid": pod.uid() } },
    })
}

pub async fn evict_all(way: &dyn ClusterAccess, eviction: Eviction<'_>) -> Outcome<Progress<()>> {
    let left = pods_to_move(way, eviction).await?;
    if left.is_empty() {
        return Ok(Progress::Done(()));
    }
    // One pod's refusal must not keep the others from being asked.
    let requests: Vec<_> = left
        .iter()
        .map(|pod| evict(way, pod, eviction.grace_seconds))
        .collect();
    let answers: Vec<_> = stream::iter(requests).buffered(AT_ONCE).collect().await;
    let answers: Vec<_> = answers.into_iter().collect::<Outcome<_>>()?;
    Ok(explain(way, &left, &answers).await)
}

/// Names the pods that a drain would have to move, if there are any. It evicts none.
pub async fn find_pods(way: &dyn ClusterAccess, eviction: Eviction<'_>) -> Outcome<Progress<()>> {
    let pods = pods_to_move(way, eviction).await?;
    let names: Vec<_> = pods.iter().map(pods::full_name).collect();
    if names.is_empty() {
        return Ok(Progress::Done(()));
    }
    Ok(Progress::Blocked(format!(
        "Node {} has {}",
        eviction.node,
        text::some_of(&names, MOST_NAMED)
    )))
}

async fn pods_to_move(way: &dyn ClusterAccess, eviction: Eviction<'_>) -> Outcome<Vec<Pod>> {
    let mut left = way.pods(eviction.node).await?;
    // A pod that tolerates the cordon is evicted once. Its replacement may land here again, and would for ever.
    let has_come_back = |pod: &Pod| {
        pods::tolerates_cordon(pod)
            && !pod
                .uid()
                .is_some_and(|uid| eviction.tolerating_pods.contains(&uid))
    };
    left.retain(|pod| pods::must_leave(pod) && !has_come_back(pod));
    if left.iter().any(pods::is_overdue)
        && !way
            .node(eviction.node)
            .await?
            .is_some_and(|node| nodes::is_alive(&node))
    {
        left.retain(|pod| !pods::is_overdue(pod));
    }
    Ok(left)
}

/// Evicting a pod that is already terminating shortens its grace, and no budget stands in the way.
async fn evict(
    way: &dyn ClusterAccess,
    pod: &Pod,
    calls_grace: Option<i64>,
) -> Outcome<EvictionAnswer> {
    let grace_seconds = pods::grace_seconds(pod, calls_grace);
    if pods::is_ending_within(pod, grace_seconds) {
        return Ok(EvictionAnswer::Evicted);
    }
    way.evict(pod, grace_seconds).await
}

/// Names the pods that remain, first those that may need a person.
async fn explain(
    way: &dyn ClusterAccess,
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
        // Budgets only add to the explanation, so we do without them if we may not read them.
        budgets.insert(
            namespace.clone(),
            way.budgets(&namespace).await.unwrap_or_default(),
        );
    }

    let mut named = Vec::new();
    let mut passing = Vec::new();
    for (pod, answer) in pods.iter().zip(answers) {
        let namespace = pod.namespace().unwrap_or_default();
        let name = pods::full_name(pod);
        match delay(
            pod,
            answer,
            budgets.get(&namespace).map_or(&[], Vec::as_slice),
        ) {
            PodDelay::Blocked(why) => named.push(format!("{name} ({why})")),
            PodDelay::Temporary(why) => passing.push(format!("{name} ({why})")),
        }
    }
    let is_blocked = !named.is_empty();
    named.append(&mut passing);
    let count = if pods.len() == 1 {
        "1 pod remains".into()
    } else {
        format!("{} pods remain", pods.len())
    };
    let reason = format!("{count}: {}", text::some_of(&named, MOST_NAMED));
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
