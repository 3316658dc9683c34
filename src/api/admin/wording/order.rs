//! The words that the pages and the commands both use for an order's preview and its result.

use std::collections::BTreeMap;

use crate::{
    api::admin::views::{OrderResult, Pods},
    domain::{orders::Order, text},
};

const PODS_NAMED: usize = 20;

/// Gathers the results that read the same, of those that apply or of those that do not.
pub fn by_effect(results: &[OrderResult], applies: bool) -> BTreeMap<&str, Vec<&OrderResult>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for result in results.iter().filter(|result| result.applies == applies) {
        groups
            .entry(result.effect.as_str())
            .or_default()
            .push(result);
    }
    groups
}

impl OrderResult {
    /// For example, `CONFIGURED in cluster prod`. `None` if the subject is no machine.
    pub fn place_in_words(&self) -> Option<String> {
        let state = self.state?;
        Some(match &self.cluster {
            Some(cluster) => format!("{state} in cluster {cluster}"),
            None => state.to_string(),
        })
    }

    pub fn pods_in_words(&self) -> Option<String> {
        Some(match self.pods.as_ref()? {
            Pods::Names(names) if names.is_empty() => {
                "it runs no pod that a drain would move".into()
            }
            Pods::Names(names) => format!(
                "{} would die: {}",
                text::count_of(names.len(), "pod"),
                text::list_up_to(names, PODS_NAMED)
            ),
            Pods::Unknown(why) => {
                format!("any pods would die, and which they are is not known: {why}")
            }
        })
    }
}

/// What an operator should expect after the order, if the order's effect does not say.
pub fn what_comes_next(order: &Order) -> Option<&'static str> {
    Some(match order {
        Order::Retire { .. } => {
            "Each slot returns under a new id, once its server is gone and its cool-down is over."
        }
        Order::Cancel => {
            "A machine that has failed needs attention until it is cleaned up, and its finding says what it waits for."
        }
        Order::Retry => "The machine's timeline shows how the try went.",
        Order::Hold => {
            "Any server that is not deleted yet is kept, and costs money, until the release."
        }
        Order::Pause { .. } => "Calls are still accepted, and wait until you resume the workflow.",
        Order::Roll => {
            "Machines leave a few at a time, and each cluster's view shows how far its roll has come."
        }
        Order::Decommission => {
            "When the last machine has gone, the provider lists what still bills."
        }
        Order::Reauthenticate => "Revoke the old credential only once no worker holds it.",
        Order::Adopt => {
            "The provider takes calls once it has rebuilt its store from those servers."
        }
        _ => return None,
    })
}
