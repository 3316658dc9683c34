//! Carries an operator's order out on the machines that it names.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Admin, Refusal,
    machines::own_fields,
    views::{Filter, OrderRequest, OrderResult},
};
use crate::{
    domain::{
        ids::MachineId,
        orders::{Author, Order},
        text,
    },
    store::audit::orders::OrderOutcome,
};

const MOST_WORD_CHARS: usize = 300;
/// Enough to share Redis's syncs, and few enough to leave it to the shard between them.
const ORDERS_AT_ONCE: usize = 32;

impl Admin {
    pub async fn order(&self, request: &OrderRequest) -> Result<Vec<OrderResult>, Refusal> {
        let OrderRequest {
            order,
            machines,
            filter,
            dry_run,
            ..
        } = request;
        let own_fields = serde_json::to_value(order).unwrap_or_default();
        if let Some(name) = request
            .other_fields
            .keys()
            .find(|name| own_fields.get(name).is_none())
        {
            return Err(Refusal::BadRequest(format!(
                "{order} has no field {name:?}; nothing was done"
            )));
        }
        let [who, why] = [&request.who, &request.why].map(|words| {
            text::scrub(words)
                .chars()
                .take(MOST_WORD_CHARS)
                .collect::<String>()
        });
        if !dry_run && (who.is_empty() || why.is_empty()) {
            return Err(Refusal::BadRequest(
                "say who gives the order and why; both go in the audit trail".into(),
            ));
        }
        let subjects = match (order.is_for_machines(), filter, machines.is_empty()) {
            (false, None, true) => BTreeSet::from([match order {
                Order::Pause { workflow } | Order::Resume { workflow } => workflow.to_string(),
                _ => self.api.provider.to_string(),
            }]),
            (false, ..) => return Err(Refusal::BadRequest(format!("{order} takes no machines"))),
            (true, Some(filter), true) => self.filtered(filter).await?,
            (true, None, false) => self.named(machines).await?,
            (true, ..) => {
                return Err(Refusal::BadRequest(format!(
                    "{order} takes either machines or a filter"
                )));
            }
        };
        let author = Author {
            who: &who,
            why: &why,
        };
        let results = stream::iter(subjects).map(|subject| async move {
            let machine = MachineId::new(&subject);
let (applies, effect) = match self.api.store.give_order(order, &machine, author, *dry_run).await? {
    OrderOutcome::Applies { effect } => (true, effect),
    OrderOutcome::Refused { why } => (false, why),
};
if applies && !dry_run {
                tracing::warn!(action = %order, subject, who = author.who, why = author.why, "an operator gave an order");
            }

            Ok(OrderResult { provider: Some(self.api.provider.to_string()), subject, applies, effect })
        });
        results.buffered(ORDERS_AT_ONCE).try_collect().await
    }

    /// Every name is looked up before anything is done, so that a mistyped one changes nothing.
    async fn named(&self, names: &[String]) -> Result<BTreeSet<String>, Refusal> {
        let found = stream::iter(names.to_vec()).map(|name| async move {
            let id = self.api.store.id_of(name.trim()).await?;
            id.map(|id| id.to_string()).ok_or_else(|| {
                Refusal::NotFound(format!("no machine, server or address is named {name:?}"))
            })
        });
        found.buffered(ORDERS_AT_ONCE).try_collect().await
    }

    async fn filtered(&self, filter: &Filter) -> Result<BTreeSet<String>, Refusal> {
        if [&filter.code, &filter.offering, &filter.cluster]
            .into_iter()
            .flatten()
            .any(String::is_empty)
        {
            return Err(Refusal::BadRequest(
                "a part of the filter is empty; give it a value, or leave it out".into(),
            ));
        }
        let Filter {
            state,
            offering,
            cluster,
            code,
            all,
        } = filter;
        if !all && state.is_none() && offering.is_none() && cluster.is_none() && code.is_none() {
            return Err(Refusal::BadRequest(
                r#"the filter is empty; for every machine, give it "all": true"#.into(),
            ));
        }
        let mut stuck = None;
        if let Some(name) = &filter.code {
            stuck = Some(self.stuck_with(name).await?);
        }
        if let Some(name) = &filter.offering {
            let known = self.offerings().await?;
            if !known.iter().any(|offering| offering.id == *name) {
                let all: Vec<_> = known.iter().map(|offering| &offering.id).collect();
                return Err(Refusal::NotFound(format!(
                    "there is no offering {name:?}; there are {}",
                    text::some_of(&all, 10)
                )));
            }
        }
        let cache = self.api.inventory.current().await?;
        let records = self
            .matching(
                &cache,
                0,
                filter.state,
                filter.offering.as_deref().unwrap_or_default(),
            )
            .filter(|record| {
                stuck
                    .as_ref()
                    .is_none_or(|stuck| stuck.contains(&*record.id))
                    && filter
                        .cluster
                        .as_ref()
                        .is_none_or(|cluster| own_fields(*record).cluster == *cluster)
            });
        Ok(records.map(|record| record.id.to_string()).collect())
    }
}
