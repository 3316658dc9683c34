//! Previews an operator's order, and carries it out as it was previewed or not at all.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{
    Admin, Refusal,
    views::{OrderRequest, OrderResult, Pods, StalePreview},
};
use crate::{
    domain::{
        ids::{MachineId, nonce},
        offering::short_hash,
        orders::{Author, Order},
        question::Topic,
        text,
    },
    store::{
        self,
        audit::{
            orders::{GivenOrder, Mode, OrderOutcome, Verdict},
            receipts::{Ending, Receipt},
        },
    },
};

pub const MAX_AUTHOR_CHARS: usize = 1000;
/// Enough orders to share Redis's syncs, and few enough that the shard's calls get through.
const ORDERS_AT_ONCE: usize = 32;
/// A confirmation changes this many machines in one transaction, which Redis runs in a few milliseconds.
const CONFIRMED_AT_ONCE: usize = 200;
const MAX_POD_LOOKUPS: usize = 50;
const CHANGED_MACHINES_NAMED: usize = 3;
/// A `preview` is a basis, this mark, and a nonce by which a confirmation that comes twice is known.
const NONCE_MARK: char = '.';

impl Admin {
    pub async fn order(&self, request: &OrderRequest) -> Result<Vec<OrderResult>, Refusal> {
        refuse_unknown_fields(request)?;
        if request.dry_run {
            let subjects = self.subjects_of(request).await?;
            return Ok(self.preview(request, Vec::from_iter(subjects)).await?);
        }
        let who = clean_words(&request.who)?;
        let why = clean_words(&request.why)?;
        let receipt = receipt_id(request);
        if let Some(receipt) = &receipt
            && let Some(done) = self.api.store.receipt(receipt).await?
        {
            return Ok(self.results_on(done));
        }

        let given = GivenOrder {
            order: &request.order,
            author: Author {
                who: &who,
                why: &why,
            },
            has_filter: request.filter.is_some(),
            receipt: receipt.as_deref(),
            previewed: None,
        };
        let outcomes = if let Some(previewed) = &request.previewed {
            self.confirm(request, given, previewed).await?
        } else {
            let subjects = Vec::from_iter(self.subjects_of(request).await?);
            self.give_to_each(given, &subjects, Mode::EachByItself)
                .await?
        };
        for outcome in outcomes
            .iter()
            .filter(|outcome| matches!(outcome.verdict, Verdict::Applies { .. }))
        {
            tracing::warn!(action = %request.order, subject = outcome.subject, who, why, "an operator gave an order");
        }
        let results: Vec<_> = outcomes
            .into_iter()
            .map(|outcome| self.result_of(outcome))
            .collect();
        // An order that did nothing may be sent again, and tried again.
        if let Some(receipt) = &receipt
            && results.iter().any(|result| result.applies)
        {
            let refused = results.iter().filter(|result| !result.applies);
            let left_out = refused
                .map(|result| (result.subject.clone(), result.effect.clone()))
                .collect();
            self.api
                .store
                .close_receipt(
                    receipt,
                    &Ending {
                        order: request.order.clone(),
                        left_out,
                    },
                )
                .await?;
        }
        Ok(results)
    }

    /// Those of the orders that would change something now.
    pub(super) async fn applicable(
        &self,
        orders: Vec<Order>,
        machine: &str,
    ) -> store::Result<Vec<Order>> {
        let subject = &[machine.to_owned()];
        let if_it_applies = |order: Order| async move {
            let outcomes = self
                .api
                .store
                .give_order(unsigned(&order), subject, Mode::DryRun)
                .await?;
            store::Result::Ok(
                matches!(outcomes[0].verdict, Verdict::Applies { .. }).then_some(order),
            )
        };
        Ok(try_join_all(orders.into_iter().map(if_it_applies))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn preview(
        &self,
        request: &OrderRequest,
        subjects: Vec<String>,
    ) -> store::Result<Vec<OrderResult>> {
        let order = &request.order;
        let given = GivenOrder {
            has_filter: request.filter.is_some(),
            ..unsigned(order)
        };
        let nonce = nonce();
        let mut results = Vec::new();
        for outcome in self.give_to_each(given, &subjects, Mode::DryRun).await? {
            let preview = match &outcome.verdict {
                Verdict::Applies { basis } | Verdict::DoneAlready { basis } => {
                    Some(format!("{basis}{NONCE_MARK}{nonce}"))
                }
                Verdict::Repeated | Verdict::Refused { .. } | Verdict::MovedOn => None,
            };
            results.push(OrderResult {
                preview,
                ..self.result_of(outcome)
            });
        }
        if order.is_forced() {
            self.add_pods(&mut results).await?;
        }
        Ok(results)
    }

    async fn add_pods(&self, results: &mut [OrderResult]) -> store::Result<()> {
        let mut lookups = Vec::new();
        for result in results
            .iter_mut()
            .filter(|result| result.applies && !result.is_server_gone)
        {
            if lookups.len() == MAX_POD_LOOKUPS {
                result.pods = Some(Pods::Unknown(format!(
                    "a preview looks at only {MAX_POD_LOOKUPS} machines"
                )));
                continue;
            }
            lookups.push(async move {
                let answer = self
                    .ask_worker(&MachineId::new(&result.subject), Topic::Pods)
                    .await?;
                result.pods = Some(answer.map_or_else(Pods::Unknown, Pods::Names));
                store::Result::Ok(())
            });
        }
        try_join_all(lookups).await.map(drop)
    }

    /// Every subject is checked before any is changed. One that moves on after that is left out.
    async fn confirm(
        &self,
        request: &OrderRequest,
        given: GivenOrder<'_>,
        previewed: &BTreeMap<String, String>,
    ) -> Result<Vec<OrderOutcome>, Refusal> {
        let subjects: Vec<_> = previewed.keys().cloned().collect();
        if !request.order.is_for_machines()
            && !self.subjects_of(request).await?.iter().eq(&subjects)
        {
            return Err(Refusal::BadRequest(
                "previewed is not from a dry run of this order".into(),
            ));
        }
        let bases = previewed
            .iter()
            .map(|(subject, preview)| (subject.as_str(), basis_in(preview)))
            .collect();
        let given = GivenOrder {
            previewed: Some(&bases),
            ..given
        };
        let store = &self.api.store;

        let (first, rest) = subjects.split_at(subjects.len().min(CONFIRMED_AT_ONCE));
        let mut moved = moved_on(&self.give_to_each(given, rest, Mode::DryRun).await?);
        let mode = if moved.is_empty() {
            Mode::AllOrNothing
        } else {
            Mode::DryRun
        };
        let mut outcomes = store.give_order(given, first, mode).await?;
        moved.extend(moved_on(&outcomes));
        // An earlier copy that was cut off has passed the check already, and has changed the first subjects.
        let has_begun = outcomes
            .iter()
            .any(|outcome| outcome.verdict == Verdict::Repeated);
        if !moved.is_empty() && !has_begun {
            return Err(self.refuse_as_stale(request, subjects, &moved).await?);
        }
        outcomes.extend(self.give_to_each(given, rest, Mode::EachByItself).await?);
        Ok(outcomes)
    }

    async fn refuse_as_stale(
        &self,
        request: &OrderRequest,
        previewed: Vec<String>,
        moved: &[String],
    ) -> Result<Refusal, Refusal> {
        // A name that was good at the preview may have been retired since.
        let subjects = match request.filter {
            Some(_) => Vec::from_iter(self.subjects_of(request).await?),
            None => previewed,
        };
        Ok(Refusal::Stale(StalePreview {
            error: format!(
                "nothing was done, since these have changed since the preview: {}",
                text::list_up_to(moved, CHANGED_MACHINES_NAMED)
            ),
            preview: self.preview(request, subjects).await?,
        }))
    }

    /// Each subject has a transaction of its own, so that a busy machine holds no other up.
    async fn give_to_each(
        &self,
        given: GivenOrder<'_>,
        subjects: &[String],
        mode: Mode,
    ) -> store::Result<Vec<OrderOutcome>> {
        let transactions = stream::iter(subjects.to_vec())
            .map(|subject| async move { self.api.store.give_order(given, &[subject], mode).await });
        transactions.buffered(ORDERS_AT_ONCE).try_concat().await
    }

    fn result_of(&self, outcome: OrderOutcome) -> OrderResult {
        OrderResult {
            provider: Some(self.api.provider.to_string()),
            subject: outcome.subject,
            applies: !matches!(outcome.verdict, Verdict::Refused { .. } | Verdict::MovedOn),
            is_repeat: matches!(
                outcome.verdict,
                Verdict::Repeated | Verdict::DoneAlready { .. }
            ),
            needs_force: outcome.verdict == Verdict::Refused { needs_force: true },
            effect: outcome.effect,
            state: outcome.state,
            operation: outcome.operation.map(|id| id.to_string()),
            cluster: outcome.cluster.map(|id| id.to_string()),
            is_server_gone: outcome.is_server_gone,
            preview: None,
            pods: None,
        }
    }

    fn results_on(&self, receipt: Receipt) -> Vec<OrderResult> {
        let result = |(subject, effect), applies| OrderResult {
            provider: Some(self.api.provider.to_string()),
            subject,
            applies,
            is_repeat: applies,
            effect,
            ..OrderResult::default()
        };
        let done = receipt.effects.into_iter().map(|done| result(done, true));
        done.chain(
            receipt
                .ending
                .left_out
                .into_iter()
                .map(|left_out| result(left_out, false)),
        )
        .collect()
    }
}

/// `None` if nothing would tell a second copy of the order from a new order.
pub fn receipt_id(request: &OrderRequest) -> Option<String> {
    let OrderRequest {
        order,
        machines,
        filter,
        previewed,
        id,
        ..
    } = request;
    match (previewed, id) {
        (Some(previewed), _) => Some(short_hash(&(order, previewed))),
        (None, Some(id)) => Some(short_hash(&(order, id, machines, filter))),
        (None, None) => None,
    }
}

fn basis_in(preview: &str) -> &str {
    preview.split(NONCE_MARK).next().unwrap_or_default()
}

fn moved_on(outcomes: &[OrderOutcome]) -> Vec<String> {
    let moved = outcomes
        .iter()
        .filter(|outcome| outcome.verdict == Verdict::MovedOn);
    moved.map(|outcome| outcome.subject.clone()).collect()
}

/// For a dry run.
fn unsigned(order: &Order) -> GivenOrder<'_> {
    GivenOrder {
        order,
        author: Author { who: "", why: "" },
        has_filter: false,
        receipt: None,
        previewed: None,
    }
}

fn clean_words(words: &str) -> Result<String, Refusal> {
    if words.chars().count() > MAX_AUTHOR_CHARS {
        return Err(Refusal::BadRequest(format!(
            "who and why may each have {MAX_AUTHOR_CHARS} characters; nothing was done"
        )));
    }
    let words = text::scrub_keeping_links(words);
    if words.is_empty() {
        return Err(Refusal::BadRequest(
            "say who gives the order and why; both go in the audit trail".into(),
        ));
    }
    Ok(words)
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
