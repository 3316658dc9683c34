//! Finds what an order acts on.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Admin, Refusal,
    views::{Filter, OrderRequest},
};
use crate::domain::text;

const LOOKUPS_AT_ONCE: usize = 32;
const OFFERINGS_NAMED: usize = 10;

impl Admin {
    /// What the order acts on: machines, a workflow, or the whole provider.
    pub(super) async fn subjects_of(
        &self,
        request: &OrderRequest,
    ) -> Result<BTreeSet<String>, Refusal> {
        let order = &request.order;
        let has_names = !request.machines.is_empty();
        if order.is_for_machines() {
            return match &request.filter {
                Some(filter) if !has_names => self.ids_matching(filter).await,
                None if has_names => self.ids_named(&request.machines).await,
                _ => Err(Refusal::BadRequest(format!(
                    "{order} takes either machines or a filter"
                ))),
            };
        }
        if has_names || request.filter.is_some() {
            return Err(Refusal::BadRequest(format!("{order} takes no machines")));
        }
        let subject = order
            .own_subject()
            .unwrap_or_else(|| self.api.provider.to_string());
        Ok(BTreeSet::from([subject]))
    }

    /// Every name is looked up before anything is done, so that a mistyped name changes nothing.
    async fn ids_named(&self, names: &[String]) -> Result<BTreeSet<String>, Refusal> {
        let found = stream::iter(names.to_vec()).map(|name| async move {
            let id = self.api.store.id_of(name.trim()).await?;
            id.map(|id| id.to_string()).ok_or_else(|| {
                Refusal::NotFound(format!("no machine, server or address is named {name:?}"))
            })
        });
        found.buffered(LOOKUPS_AT_ONCE).try_collect().await
    }

    async fn ids_matching(&self, filter: &Filter) -> Result<BTreeSet<String>, Refusal> {
        validate_filter(filter)?;
        if let Some(name) = &filter.offering {
            self.check_offering_exists(name.trim()).await?;
        }
        let selector = self.selector(filter).await?;
        let cache = self.api.inventory.current().await?;
        Ok(selector
            .select(&cache, 0)
            .iter()
            .map(|record| record.id.to_string())
            .collect())
    }

    async fn check_offering_exists(&self, name: &str) -> Result<(), Refusal> {
        let known = self.offerings().await?;
        if known.iter().any(|offering| offering.id == name) {
            return Ok(());
        }
        let ids: Vec<_> = known.iter().map(|offering| &offering.id).collect();
        Err(Refusal::NotFound(format!(
            "there is no offering {name:?}; there are {}",
            text::list_up_to(&ids, OFFERINGS_NAMED)
        )))
    }
}

/// An unset variable in a script must not widen an order.
fn validate_filter(filter: &Filter) -> Result<(), Refusal> {
    let parts = filter.parts();
    if parts.iter().any(|(_, value)| value.trim().is_empty()) {
        return Err(Refusal::BadRequest(
            "a part of the filter is empty; give it a value, or leave it out".into(),
        ));
    }
    if parts.is_empty() {
        return Err(Refusal::BadRequest(
            r#"the filter is empty; for every machine, give it "all": true"#.into(),
        ));
    }
    Ok(())
}
