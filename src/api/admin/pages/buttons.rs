//! The buttons for orders. Each leads to a preview, so none changes anything by itself.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::visit::Visit;
use crate::{
    api::admin::views::Filter,
    domain::{
        lifecycle::{CallKind, State},
        orders::{CALLS_OFF, Order},
    },
    store,
};

pub const CALL_OFF_LABEL: &str = "Cancel the retirement";

/// What an order is for.
pub enum Target<'a> {
    Store,
    Machine(&'a str),
    Matching(&'a Filter),
}

pub fn label(order: &Order) -> String {
    match order {
        Order::Retry => "Retry now".into(),
        Order::Cancel => "Cancel the operation".into(),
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

/// As `label`, for an order whose effects are known.
pub fn label_by_effects<'a>(order: &Order, effects: impl IntoIterator<Item = &'a str>) -> String {
    let mut effects = effects.into_iter().peekable();
    if effects.peek().is_some() && effects.all(|effect| effect.starts_with(CALLS_OFF)) {
        CALL_OFF_LABEL.into()
    } else {
        label(order)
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

/// The orders that apply to some of a set of machines. `examples` are as many of their ids as are at hand.
pub async fn for_machines(
    visit: &Visit,
    states: &BTreeMap<State, usize>,
    held: usize,
    examples: &[&str],
) -> store::Result<Vec<Order>> {
    if !visit.may_act {
        return Ok(Vec::new());
    }
    let total = states.values().sum();
    let has = |fits: fn(State) -> bool| states.keys().copied().any(fits);
    let is_moving = has(|state| CallKind::running_in(state).is_some());
    let may_apply = async |fits: bool, order: &Order| {
        if !fits || examples.len() < total {
            return store::Result::Ok(fits);
        }
        for id in examples {
            if !visit
                .admin
                .applicable(vec![order.clone()], id)
                .await?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    };

    let mut orders = Vec::new();
    for (fits, order) in [
        (held < total && is_moving, Order::Retry),
        (held < total, Order::Hold),
        (held > 0, Order::Release),
        (is_moving, Order::Cancel),
        (
            held < total && has(|state| matches!(state, State::Idle | State::Configured)),
            Order::Roll,
        ),
        (
            held < total && has(|state| matches!(state, State::Idle | State::Failed)),
            Order::Retire { force: false },
        ),
    ] {
        if may_apply(fits, &order).await? {
            orders.push(order);
        }
    }
    let can_retire = orders.contains(&Order::Retire { force: false });
    let may_need_force = has(|state| state == State::Configured)
        || (has(|state| state == State::Failed) && !can_retire);
    let by_force = Order::Retire { force: true };
    if may_apply(held < total && may_need_force, &by_force).await? {
        orders.push(by_force);
    }
    Ok(orders)
}
