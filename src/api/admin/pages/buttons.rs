//! The buttons for orders. Each leads to a preview, so none changes anything by itself.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::frame::Visit;
use crate::{
    api::admin::views::Filter,
    domain::{
        lifecycle::{CallKind, State},
        orders::Order,
    },
};

/// What an order is for.
pub enum Target<'a> {
    Store,
    Machine(&'a str),
    Matching(&'a Filter),
}

pub fn label(order: &Order) -> String {
    match order {
        Order::Retry => "Retry now".into(),
        Order::Cancel => "Cancel".into(),
        Order::Retire { force: false } => "Retire".into(),
        Order::Retire { force: true } => "Retire by force".into(),
        Order::Hold => "Hold".into(),
        Order::Release => "Release".into(),
        Order::ResetFence { shard } => format!("Reset the fence of {shard}"),
        Order::Pause { workflow } => format!("Pause {workflow}"),
        Order::Resume { workflow } => format!("Resume {workflow}"),
        Order::Adopt => "Adopt the servers".into(),
        Order::Reassign { to } => format!("Reassign to {to}"),
        Order::Reoffer { shard: None } => "Reoffer the free slots".into(),
        Order::Reoffer { shard: Some(shard) } => format!("Reoffer to {shard}"),
        Order::Roll => "Replace".into(),
        Order::CancelRoll => "Take out of the roll".into(),
        Order::PauseRoll { cluster: None } => "Pause every roll".into(),
        Order::PauseRoll { cluster: Some(_) } => "Pause the roll".into(),
        Order::ResumeRoll { cluster: None } => "Resume every roll".into(),
        Order::ResumeRoll { cluster: Some(_) } => "Resume the roll".into(),
        Order::Decommission => "Decommission".into(),
        Order::CancelDecommission => "Stop the decommission".into(),
        Order::Reauthenticate => "Make the workers sign in again".into(),
    }
}

/// As it stands in a form, and in the address of its preview.
pub fn encode(order: &Order) -> String {
    serde_json::to_string(order).expect("an order is plain data")
}

pub fn button(order: &Order, label: &str) -> Markup {
    html! { button.grave[order.is_destructive()] name="order" value=(encode(order)) { (label) "…" } }
}

pub fn row(orders: &[Order]) -> Markup {
    html! { @for order in orders { (button(order, &label(order))) } }
}

/// Empty for a reader who may not act.
pub fn form(visit: &Visit, target: &Target<'_>, orders: &[Order]) -> Markup {
    html! { @if !orders.is_empty() { (form_around(visit, target, &row(orders))) } }
}

pub fn form_around(visit: &Visit, target: &Target<'_>, buttons: &Markup) -> Markup {
    html! {
        @if visit.may_act {
            form.row.orders action="/orders" {
                @match target {
                    Target::Store => {}
                    Target::Machine(id) => { input type="hidden" name="machine" value=(id); }
                    Target::Matching(filter) => { input type="hidden" name="filter" value=(filter.to_query()); }
                }
                (buttons)
            }
        }
    }
}

/// The orders that fit some of a set of machines. The preview then decides for each machine.
pub fn for_machines(states: &BTreeMap<State, usize>, held: usize) -> Vec<Order> {
    let has = |fits: fn(State) -> bool| states.keys().copied().any(fits);
    let has_unheld = held < states.values().sum();
    let is_moving = has(|state| CallKind::running_in(state).is_some());
    let candidates = [
        (has_unheld && is_moving, Order::Retry),
        (has_unheld, Order::Hold),
        (held > 0, Order::Release),
        (is_moving, Order::Cancel),
        (
            has_unheld && has(|state| matches!(state, State::Idle | State::Configured)),
            Order::Roll,
        ),
        (
            has_unheld && has(|state| matches!(state, State::Idle | State::Failed)),
            Order::Retire { force: false },
        ),
        (
            has_unheld && has(|state| state == State::Configured),
            Order::Retire { force: true },
        ),
    ];
    candidates
        .into_iter()
        .filter_map(|(fits, order)| fits.then_some(order))
        .collect()
}
