//! Carries an operator's order out on the machines that it names.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Admin, Refusal,
    machines::{matching, own_fields, shard_of},
    views::{Filter, OrderRequest, OrderResult},
};
use crate::{
    domain::{ids::MachineId, orders::Author, text},
    store::audit::orders::OrderOutcome,
};

const MAX_AUTHOR_CHARS: usize = 300;
/// Enough orders to share Redis's syncs, and few enough that the shard's calls get through.
const ORDERS_AT_ONCE: usize = 32;
const OFFERINGS_NAMED: usize = 10;

impl Admin {
    pub async fn order(&self, request: &OrderRequest) -> Result<Vec<OrderResult>, Refusal> {
        refuse_unknown_fields(request)?;
        let who = scrub_and_shorten(&request.who);
        let why = scrub_and_shorten(&request.why);
        if !request.dry_run && (who.is_empty() || why.is_empty()) {
            return Err(Refusal::BadRequest(
                "say who gives the order and why; both go in the audit trail".into(),
            ));
        }
        let subjects = self.subjects_of(request).await?;
        let author = Author {
            who: &who,
            why: &why,
        };
        let results = stream::iter(subjects)
            .map(|subject| async move { self.give_order(request, subject, author).await });
        results.buffered(ORDERS_AT_ONCE).try_collect().await
    }

    async fn give_order(
        &self,
        request: &OrderRequest,
        subject: String,
        author: Author<'_>,
    ) -> Result<OrderResult, Refusal> {
        let order = &request.order;
        let machine = MachineId::new(&subject);
        let store = &self.api.store;
        let outcome = store
            .give_order(order, &machine, author, request.dry_run)
            .await?;
        let (applies, effect) = match outcome {
            OrderOutcome::Applies { effect } => (true, effect),
            OrderOutcome::Refused { why } => (false, why),
        };
        if applies && !request.dry_run {
            tracing::warn!(
                action = %order,
                subject,
                who = author.who,
                why = author.why,
                "an operator gave an order"
            );
        }
        Ok(OrderResult {
            provider: Some(self.api.provider.to_string()),
            subject,
            applies,
            effect,
        })
    }

    /// What the order acts on: machines, a workflow, or the whole provider.
    async fn subjects_of(&self, request: &OrderRequest) -> Result<BTreeSet<String>, Refusal> {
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
        found.buffered(ORDERS_AT_ONCE).try_collect().await
    }

    async fn ids_matching(&self, filter: &Filter) -> Result<BTreeSet<String>, Refusal> {
        validate_filter(filter)?;
        let mut id_sets = Vec::new();
        if let Some(code) = &filter.code {
            id_sets.push(self.stuck_with(code).await?);
        }
        if filter.outdated {
            id_sets.push(self.outdated_ids().await?);
        }
        if filter.rolling {
            id_sets.push(self.rolling_ids().await?);
        }
        if let Some(name) = &filter.offering {
            self.check_offering_exists(name).await?;
        }
        let offering = filter.offering.as_deref().unwrap_or_default();
        let cluster = filter.cluster.as_ref();
        let shard = filter.shard.as_deref();
        let first_shard = self.first_shard().await?;
        let cache = self.api.inventory.current().await?;
        let records = matching(&cache, 0, filter.state, offering)
            .filter(|record| id_sets.iter().all(|ids| ids.contains(&*record.id)))
            .filter(|record| shard.is_none() || shard_of(record, first_shard.as_ref()) == shard)
            .filter(|record| cluster.is_none_or(|cluster| own_fields(*record).cluster == *cluster));
        Ok(records.map(|record| record.id.to_string()).collect())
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

fn refuse_unknown_fields(request: &OrderRequest) -> Result<(), Refusal> {
    let order = &request.order;
    let known_fields = serde_json::to_value(order).unwrap_or_default();
    for name in request.other_fields.keys() {
        if known_fields.get(name).is_none() {
            return Err(Refusal::BadRequest(format!(
                "{order} has no field {name:?}; nothing was done"
            )));
        }
    }
    Ok(())
}

fn scrub_and_shorten(words: &str) -> String {
    text::scrub(words).chars().take(MAX_AUTHOR_CHARS).collect()
}

fn validate_filter(filter: &Filter) -> Result<(), Refusal> {
    let Filter {
        state,
        offering,
        cluster,
        shard,
        code,
        outdated,
        rolling,
        all,
    } = filter;
    let mut given_texts = [code, offering, cluster, shard]
        .into_iter()
        .flatten()
        .peekable();
    let is_empty = given_texts.peek().is_none() && state.is_none() && !outdated && !rolling;
    if given_texts.any(String::is_empty) {
        return Err(Refusal::BadRequest(
            "a part of the filter is empty; give it a value, or leave it out".into(),
        ));
    }
    if is_empty && !all {
        return Err(Refusal::BadRequest(
            r#"the filter is empty; for every machine, give it "all": true"#.into(),
        ));
    }
    Ok(())
}
