//! The page that says what an order would do and what it leaves out, and asks for a confirmation.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{buttons, parts, visit::Visit};
use crate::{
    api::admin::{
        Refusal,
        orders::MAX_AUTHOR_CHARS,
        views::{Filter, OrderRequest, OrderResult},
        wording::order::by_effect,
    },
    domain::{orders::Order, text},
};

const MACHINES_SHOWN: usize = 200;
/// A longer list of machines is folded, unless it names pods.
const SHORT_LIST: usize = 5;

/// What a button sends, and then what the preview's form sends.
pub struct Submission {
    order: Order,
    /// They take the place of the filter, which then only says where the operator came from.
    machines: Vec<String>,
    filter: Option<Filter>,
    pub who: String,
    pub why: String,
    pub previewed: BTreeMap<String, String>,
}

impl Submission {
    pub fn parse(form: &[u8]) -> Result<Self, Refusal> {
        let fields: Vec<_> = url::form_urlencoded::parse(form).into_owned().collect();
        let all = |wanted: &'static str| {
            fields
                .iter()
                .filter(move |(name, _)| name == wanted)
                .map(|(_, value)| value.clone())
        };
        let one = |name| all(name).next().unwrap_or_default();
        let not_an_order =
            |_| Refusal::BadRequest("That is not an order that this page gives.".into());
        let filter = all("filter")
            .next()
            .map(|query| Filter::from_pairs(url::form_urlencoded::parse(query.as_bytes())));
        Ok(Self {
            order: serde_json::from_str(&one("order")).map_err(not_an_order)?,
            machines: all("machine").collect(),
            filter: filter.transpose().map_err(Refusal::BadRequest)?,
            who: one("who"),
            why: one("why"),
            previewed: serde_json::from_str(&one("previewed")).unwrap_or_default(),
        })
    }

    pub fn to_dry_run(&self) -> OrderRequest {
        let uses_filter = self.order.is_for_machines() && self.machines.is_empty();
        // A list with no filter shows every machine.
        let filter = self
            .filter
            .clone()
            .filter(|_| uses_filter)
            .map(|filter| Filter {
                all: true,
                ..filter
            });
        OrderRequest::dry_run(self.order.clone(), self.machines.clone(), filter)
    }

    fn back(&self) -> String {
        match (&self.filter, &self.machines[..]) {
            (Some(filter), _) if self.order.is_for_machines() => parts::list_path(filter),
            (None, [only]) => parts::machine_path(only),
            _ if self.order.is_about_upkeep() => "/upkeep".into(),
            _ => "/".into(),
        }
    }

    fn target_fields(&self) -> Markup {
        html! {
            @for machine in &self.machines { input type="hidden" name="machine" value=(machine); }
            @if let Some(filter) = &self.filter { input type="hidden" name="filter" value=(filter.to_query()); }
        }
    }
}

/// `why_again` says why an earlier preview no longer holds.
pub fn draw(
    visit: &Visit,
    submission: &Submission,
    mut results: Vec<OrderResult>,
    why_again: Option<&str>,
) -> Markup {
    let order = &submission.order;
    // What another order has done needs no button.
    for result in results.iter_mut().filter(|result| result.is_repeat) {
        result.applies = false;
        result.preview = None;
        result.effect = "this has been ordered already, as the audit trail shows".into();
    }
    let results = &results;
    let previewed = OrderResult::previews(results);
    let applying = by_effect(results, true);
    let left_out = by_effect(results, false);
    let label = buttons::label_by_effects(order, applying.keys().copied());
    html! {
        h1 {
            (label)
            @if results.len() > 1 { ": " (text::thousands(previewed.len())) " of " (text::count_of(results.len(), "machine")) }
            span.aside.quiet { "Provider " b { (visit.admin.api.provider) } }
        }
        @if let Some(why) = why_again { p.banner role="alert" { b { "Look again: " } (why) "." } }
        @if results.is_empty() { p.empty { "No machine matches." } }
        @for (effect, group) in &applying {
            @let opening = if group.len() == 1 { "This order " } else { "For each of these, the order " };
            (card(&html! { (opening) (effect) "." }, group))
         }
        @if !left_out.is_empty() {
            h2 { @if applying.is_empty() { "It does not apply" } @else { "Left out" } }
            @for (why, group) in &left_out { (card(&html! { "Because " (why) "." }, group)) }
        }
        @if applying.is_empty() {
            p { a href=(submission.back()) { "Go back" } }
        } @else {
            (confirmation(submission, &previewed, &label))
        }
        @if results.iter().any(|result| result.needs_force) {
            form.row action="/orders" { (submission.target_fields()) (buttons::row(&[Order::Retire { force: true }])) }
        }
    }
}

/// Keeps the preview's terms and the operator's words through a fault.
pub fn send_again(submission: &Submission, refusal: &Refusal) -> Markup {
    html! {
        h1 { (buttons::label(&submission.order)) }
        p.banner role="alert" {
            "The order was not confirmed: " (refusal) ". It is safe to send it again, since it is carried out at most once."
        }
        (confirmation(submission, &submission.previewed, "Send it again"))
    }
}

fn card(sentence: &Markup, group: &[&OrderResult]) -> Markup {
    let is_short = group.len() <= SHORT_LIST;
    let lines = html! {
        ul.plain {
            @for result in group.iter().take(MACHINES_SHOWN) {
                li {
                    code { (result.subject) }
                    @if let Some(place) = result.place_in_words() { " " span.quiet { (place) } }
                    @if let Some(pods) = result.pods_in_words() { div.bad { (pods) } }
                }
            }
            @if group.len() > MACHINES_SHOWN { li.quiet { "and " (text::thousands(group.len() - MACHINES_SHOWN)) " more" } }
        }
    };
    html! {
        div.card {
            p { (sentence) }
            @if is_short {
                (lines)
            } @else {
                details open[group.iter().any(|result| result.pods.is_some())] {
                    summary { (text::count_of(group.len(), "machine")) }
                    (lines)
                }
            }
        }
    }
}

fn confirmation(
    submission: &Submission,
    previewed: &BTreeMap<String, String>,
    label: &str,
) -> Markup {
    let order = &submission.order;
    html! {
        form.card #confirmation method="post" action="/orders" {
            input type="hidden" name="order" value=(buttons::encode(order));
            input type="hidden" name="previewed" value=(serde_json::to_string(previewed).expect("it is plain data"));
            (submission.target_fields())
            div.row {
                label { "Your name" input name="who" value=(submission.who) required maxlength=(MAX_AUTHOR_CHARS) autocomplete="name"; }
                label.grow { "Why" input name="why" value=(submission.why) required maxlength=(MAX_AUTHOR_CHARS); }
            }
            div.row {
                button.grave[order.is_destructive()] { (label) }
                a href=(submission.back()) { "Go back" }
            }
        }
    }
}
