//! One machine: where it is and why, what can be done, and its timeline.

use std::time::Duration;

use axum::{extract::Path, response::Response};
use maud::{Markup, html};

use super::{
    buttons::{self, Target},
    findings,
    frame::Page,
    logs, parts,
    visit::Visit,
};
use crate::{
    api::admin::{
        advice::for_a_shell,
        views::{Description, Operation},
    },
    domain::{Millis, lifecycle::State, operation::EventKind, orders::Order, text},
    store,
};

pub async fn page(visit: Visit, Path(name): Path<String>) -> Response {
    let content = async {
        let view = visit.admin.describe(&name).await?;
        let orders = possible_orders(&visit, &view).await?;
        Ok(description(&view, &order_buttons(&visit, &view, &orders)))
    };
    Page::live(&name, "Machines")
        .show(&visit, content.await)
        .await
}

/// The orders' own rules decide, so that no button leads to a refusal.
async fn possible_orders(visit: &Visit, view: &Description) -> store::Result<Vec<Order>> {
    if !visit.may_act || view.is_retired {
        return Ok(Vec::new());
    }
    let state = view.machine.as_ref().map(|machine| machine.state);
    let has_met_fault = view
        .operations
        .last()
        .is_some_and(|operation| operation.position.attempts > 0);
    let is_stuck = view
        .operations
        .last()
        .is_some_and(|operation| operation.position.is_blocked)
        || has_met_fault;
    let is_going = view.retirement.is_some();

    // These apply more often than they help.
    let mut orders = Vec::new();
    if (state != Some(State::Failed) && !is_going) || has_met_fault {
        orders.push(Order::Retry);
    }
    if view.has_server() || !is_going {
        orders.push(Order::Hold);
    }
    orders.extend([
        Order::Release,
        Order::Cancel,
        Order::Roll,
        Order::CancelRoll,
        Order::Retire { force: false },
    ]);
    if view.has_server() && (!is_going || (state == Some(State::Failed) && is_stuck)) {
        orders.push(Order::Retire { force: true });
    }
    if !is_going {
        orders.extend(view.marks.iter().map(|mark| Order::ResetFence {
            shard: mark.shard.clone(),
        }));
        let named = visit.admin.named_shards().await?;
        orders.extend(named.into_iter().map(|to| Order::Reassign { to }));
    }
    visit.admin.applicable(orders, &view.id).await
}

fn order_buttons(visit: &Visit, view: &Description, orders: &[Order]) -> Markup {
    let label = |order: &Order| match order {
        Order::Cancel if view.retirement.is_some() => buttons::CALL_OFF_LABEL.into(),
        order => buttons::label(order),
    };
    let buttons = html! { @for order in orders { (buttons::button(order, &label(order))) } };
    html! { @if !orders.is_empty() { (buttons::form_around(visit, &Target::Machine(&view.id), &buttons)) } }
}

fn ways_in(view: &Description) -> Markup {
    html! {
        section {
            h2 { "Logs" }
            (logs::links(&view.id, None))
            @if view.has_server() {
                p { "To sign in, run " code { "bigfleet-ovh ssh " (for_a_shell(&view.id)) } }
            }
        }
    }
}

fn description(view: &Description, order_buttons: &Markup) -> Markup {
    html! {
        h1 {
            span.id { (view.id) }
            @if view.is_retired {
                span.pill.free { "RETIRED" }
            } @else if let Some(machine) = &view.machine {
                (parts::state(machine.state))
            }
        }
        @if let Some((slot, _)) = view.id.rsplit_once("-g").filter(|_| view.is_retired) {
            @let slot_path = parts::search_path(&[("q", &format!("{slot}-g"))]);
            p.empty {
                "This id has ended. "
                a href=(slot_path) { "See its slot, under a new id." }
            }
        }
        @for stuck in &view.stuck { (findings::of_one_machine(stuck, view.now)) }
        (order_buttons)
        (parts::facts(&view.facts()))
        @if let Some(cluster) = view.machine.as_ref().and_then(|machine| machine.cluster.as_ref()) {
            p { a href=(parts::cluster_path(cluster)) { "Its cluster" } }
        }
        @if !view.operations.is_empty() { (ways_in(view)) }
        section {
            h2 { "Timeline" span.aside.quiet { "newest first, in UTC" } }
            @if view.operations.is_empty() {
                p.empty { "No operation is on record for this machine." }
            }
            @for (index, operation) in view.operations.iter().rev().enumerate() {
                @let is_open = index == 0 || operation.error.is_some();
                (timeline_entry(operation, view.now, is_open))
            }
        }
    }
}

fn timeline_entry(operation: &Operation, now: Millis, is_open: bool) -> Markup {
    let position = &operation.position;
    let reached = operation
        .steps
        .iter()
        .position(|step| Some(step) == position.step.as_ref())
        .unwrap_or(0);
    let class = |index: usize| match (&operation.error, operation.ended) {
        (None, Some(_)) => "good",
        _ if index < reached => "good",
        _ if index > reached => "free",
        (Some(_), _) => "bad",
        (None, None) => "busy",
    };
    html! {
        details.operation id=(operation.id) open[is_open] {
            summary {
                b { (operation.workflow) } span.(class(reached)) { (operation.summary(now)) }
                span.aside.quiet { (text::format_time(operation.accepted)) }
            }
            ol.steps {
                @for (index, step) in operation.steps.iter().enumerate() {
                    li.pill.(class(index)) { (step) }
                }
            }
            @if let Some(error) = operation.error_not_in_history() { p.cause { (error) } }
            @if !operation.history.is_empty() { (history(operation)) }
            @for (title, evidence) in &operation.evidence {
                h4 { (title) }
                pre tabindex="0" { (evidence) }
            }
            p.quiet { code { (operation.id) } }
        }
    }
}

fn history(operation: &Operation) -> Markup {
    let rows = html! {
        @for event in &operation.history {
            @let is_bad = matches!(event.what, EventKind::Failed | EventKind::Retrying);
            tr {
                td.quiet.nowrap { (text::time_of_day(event.at)) }
                td.nowrap { (event.step) }
                td.nowrap.bad[is_bad] { (event.what) }
                td.number { (text::format_duration(Duration::from_millis(event.took_ms))) }
                td.wide { (event.detail) }
                td.quiet.nowrap { (event.worker) }
            }
        }
    };
    parts::table(
        &["Time", "Step", "What", ">Took", "Detail", "Worker"],
        &rows,
    )
}
