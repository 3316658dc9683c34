//! An order, and what comes of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Filter;
use crate::domain::{lifecycle::State, orders::Order};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderRequest {
    #[serde(flatten)]
    pub order: Order,
    /// By id, server id or address.
    #[serde(default)]
    pub machines: Vec<String>,
    #[serde(default)]
    pub filter: Option<Filter>,
    pub who: String,
    pub why: String,
    #[serde(default)]
    pub dry_run: bool,
    /// Each subject's `preview`, from a dry run. The order then reaches just these subjects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previewed: Option<BTreeMap<String, String>>,
    /// The caller's name for the order, which makes it safe to send twice. So does `previewed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Gathered so that they can be refused: a misspelt `dry_run` must not act.
    #[serde(flatten)]
    pub other_fields: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "they are fields of the JSON")]
pub struct OrderResult {
    pub provider: Option<String>,
    pub subject: String,
    pub applies: bool,
    /// What the order does, or why it does not apply.
    pub effect: String,
    /// It had been done already, and was not done again.
    pub is_repeat: bool,
    /// It does not apply, but would with `force`.
    pub needs_force: bool,
    /// The machine's state, latest operation and cluster, before the order.
    pub state: Option<State>,
    pub operation: Option<String>,
    pub cluster: Option<String>,
    pub is_server_gone: bool,
    /// For `previewed`. Only a dry run that applies has it.
    pub preview: Option<String>,
    /// The pods that would die. Only the dry run of a forced order has them.
    pub pods: Option<Pods>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pods {
    Names(Vec<String>),
    /// Why they are not known.
    Unknown(String),
}

/// The reply to a confirmation whose preview no longer holds.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
pub struct StalePreview {
    pub error: String,
    /// The results of a new dry run.
    pub preview: Vec<OrderResult>,
}

impl OrderRequest {
    pub fn dry_run(order: Order, machines: Vec<String>, filter: Option<Filter>) -> Self {
        Self {
            order,
            machines,
            filter,
            who: String::new(),
            why: String::new(),
            dry_run: true,
            previewed: None,
            id: None,
            other_fields: BTreeMap::new(),
        }
    }
}

impl OrderResult {
    /// The `previewed` that confirms a dry run.
    pub fn previews(results: &[Self]) -> BTreeMap<String, String> {
        results
            .iter()
            .filter_map(|result| Some((result.subject.clone(), result.preview.clone()?)))
            .collect()
    }
}
