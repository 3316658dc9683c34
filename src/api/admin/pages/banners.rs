//! What stands at the top of every page: each pause, and the result of the reader's last order.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::{
    buttons::{self, Target},
    visit::{Done, Visit},
};
use crate::{
    api::admin::wording::order::what_comes_next,
    domain::{orders::Order, text},
    store::{self, audit::receipts::Receipt},
};

const LEFT_OUT_NAMED: usize = 20;

pub async fn draw(visit: &Visit) -> store::Result<Markup> {
    let store = &visit.admin.api.store;
    let (pauses, upkeep) = tokio::try_join!(store.pauses(), store.upkeep_orders())?;
    let mut banners = Vec::new();
    for (workflow, pause) in pauses {
        banners.push((
            format!("{workflow} is paused by {}: {}", pause.who, pause.why),
            Order::Resume { workflow },
        ));
    }
    if let Some(pause) = upkeep.pause_in_words(None) {
        banners.push((
            format!("Every roll was {pause}"),
            Order::ResumeRoll { cluster: None },
        ));
    }
    if let Some(order) = upkeep.decommission {
        banners.push((
            format!("A decommission was ordered by {}: {}", order.who, order.why),
            Order::CancelDecommission,
        ));
    }
    let receipt = match &visit.done {
        Some(done) => store.receipt(&done.receipt).await?,
        None => None,
    };
    Ok(html! {
        @for (words, order) in banners {
            div.banner.pause { span.grow { (words) } (buttons::form(visit, &Target::Store, &[order])) }
        }
        @if let Some((done, receipt)) = visit.done.as_ref().zip(receipt) { (notice(done, &receipt)) }
    })
}

fn notice(done: &Done, receipt: &Receipt) -> Markup {
    let left_out: Vec<_> = receipt.ending.left_out.keys().collect();
    let mut by_effect = BTreeMap::<_, Vec<_>>::new();
    for (subject, effect) in &receipt.effects {
        by_effect.entry(effect).or_default().push(subject);
    }
    html! {
        section.banner.notice aria-label="Your order" {
            p {
                b { "Done: " (buttons::label_by_effects(&receipt.ending.order, receipt.effects.values().map(String::as_str))) ". " }
                @if done.is_repeat { "It was sent more than once, and carried out once." }
            }
            @for (effect, subjects) in by_effect {
                p {
                    @if let [only] = subjects[..] { code { (only) } } @else { (text::count_of(subjects.len(), "machine")) }
                    ": the order " (effect) "."
                }
            }
            @if !left_out.is_empty() {
                p.bad { "These changed while the order was under way, and were left out: " (text::list_up_to(&left_out, LEFT_OUT_NAMED)) }
            }
            @if let Some(next) = what_comes_next(&receipt.ending.order) { p { b { "Next: " } (next) } }
        }
    }
}
