//! Orders from the pages. An order that cannot be taken back is shown as a dry run first.

use axum::{
    Form,
    extract::{State, rejection::FormRejection},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{Page, parts};
use crate::{
    api::admin::{
        Admin, Refusal,
        views::{Description, OrderRequest, OrderResult},
    },
    domain::{
        lifecycle::{self, WorkflowKind},
        orders::Order,
    },
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Submission {
    action: String,
    machine: String,
    workflow: Option<WorkflowKind>,
    shard: String,
    who: String,
    why: String,
    is_confirmed: bool,
}

impl Submission {
    fn order(&self) -> Option<Order> {
        Some(match self.action.as_str() {
            "retry" => Order::Retry,
            "cancel" => Order::Cancel,
            "retire" => Order::Retire { force: false },
            "retire-force" => Order::Retire { force: true },
            "hold" => Order::Hold,
            "release" => Order::Release,
            "reset-fence" => Order::ResetFence {
                shard: self.shard.clone(),
            },
            "reoffer" => Order::Reoffer { shard: None },
            "roll" => Order::Roll,
            "pause-roll" => Order::PauseRoll { cluster: None },
            "resume-roll" => Order::ResumeRoll { cluster: None },
            "pause" => Order::Pause {
                workflow: self.workflow?,
            },
            "resume" => Order::Resume {
                workflow: self.workflow?,
            },
            _ => return None,
        })
    }
}

/// Enter in a text field presses a form's first button, so the first button is disabled.
fn author_fields() -> Markup {
    html! {
        button disabled hidden {}
        div.row {
            label { "Your name" input name="who" required maxlength="100" autocomplete="name"; }
            label.grow { "Why" input name="why" required maxlength="300"; }
        }
    }
}

/// The buttons for the orders that apply to the machine as it is now.
fn order_buttons(view: &Description) -> Markup {
    let state = view.machine.as_ref().map(|machine| machine.state);
    let last_operation = view.operations.last();
    let is_running = last_operation.is_some_and(|operation| operation.ended.is_none());
    let has_retried = last_operation.is_some_and(|operation| operation.position.attempts > 0);
    let is_failed = state == Some(lifecycle::State::Failed);
    let is_free_slot = state == Some(lifecycle::State::Speculative);
    let is_held = view.hold.is_some();
    let can_retire = !is_held && (is_failed || (!is_running && !is_free_slot));
    let can_roll = !is_held && state == Some(lifecycle::State::Configured);
    let can_retry = is_running && !is_held;
    html! {
        @if can_retry && !is_failed { (button("retry", "Retry now")) }
        @if can_retry && is_failed && has_retried { (button("retry", "Retry its clean-up")) }
        @if is_held { (button("release", "Release")) } @else { (button("hold", "Hold")) }
        @if is_running && !is_failed { (destructive_button("cancel", "Cancel…")) }
        @if can_roll { (destructive_button("roll", "Replace…")) }
        @if can_retire {
            (destructive_button("retire", "Retire…"))
            (destructive_button("retire-force", "Retire by force…"))
        }
    }
}

fn button(action: &str, label: &str) -> Markup {
    html! { button class="" name="action" value=(action) { (label) } }
}

fn destructive_button(action: &str, label: &str) -> Markup {
    html! { button.grave name="action" value=(action) { (label) } }
}

pub fn machine_form(view: &Description) -> Markup {
    html! {
        form.card method="post" action="/orders" aria-label="Act on this machine" {
            input type="hidden" name="machine" value=(view.id);
            (author_fields())
            div.row {
                (order_buttons(view))
                @if !view.marks.is_empty() {
                    span.grow {}
                    select name="shard" aria-label="Shard" {
                        @for mark in &view.marks { option value=(mark.shard) { (mark.shard) } }
                    }
                    button.grave name="action" value="reset-fence" { "Reset its fence…" }
                }
            }
        }
    }
}

pub fn workflow_form() -> Markup {
    html! {
        details.operation #pausing {
            summary { "Pause or resume a workflow" }
            form method="post" action="/orders" {
                (author_fields())
                div.row {
                    select name="workflow" aria-label="Workflow" {
                        @for workflow in WorkflowKind::VARIANTS { option { (workflow) } }
                    }
                    button name="action" value="pause" { "Pause" }
                    button name="action" value="resume" { "Resume" }
                }
            }
        }
    }
}

pub fn roll_form() -> Markup {
    html! {
        details.operation #rolling {
            summary { "Pause or resume every roll" }
            form method="post" action="/orders" {
                (author_fields())
                div.row {
                    button name="action" value="pause-roll" { "Pause" }
                    button name="action" value="resume-roll" { "Resume" }
                }
            }
        }
    }
}

pub fn reoffer_form() -> Markup {
    html! {
        details.operation #reoffering {
            summary { "Offer the free slots afresh" }
            form method="post" action="/orders" {
                p.quiet { "For a shard that has written slots off, and so buys nothing." }
                (author_fields())
                div.row { button name="action" value="reoffer" { "Reoffer" } }
            }
        }
    }
}

pub async fn submit(
    State(admin): State<Admin>,
    form: Result<Form<Submission>, FormRejection>,
) -> Response {
    let refuse = |refusal| Page::fixed("Not done").show(&admin, Err(refusal));
    let parsed = form.ok().and_then(|Form(form)| Some((form.order()?, form)));
    let Some((order, form)) = parsed else {
        return refuse(Refusal::BadRequest(
            "That is not an order that this page gives.".into(),
        ));
    };
    let dry_run = order.is_destructive() && !form.is_confirmed;
    let mut machines = Vec::new();
    let mut back = "/".to_owned();
    if order.is_for_machines() {
        machines.push(form.machine.clone());
        back = parts::machine_path(&form.machine);
    } else if order.is_about_upkeep() {
        back = "/upkeep".into();
    }
    let request = OrderRequest {
        order,
        machines,
        filter: None,
        who: form.who.clone(),
        why: form.why.clone(),
        dry_run,
        other_fields: [].into(),
    };
    let result = match admin.order(&request).await {
        Ok(mut results) => results.swap_remove(0),
        Err(refusal) => return refuse(refusal),
    };
    if result.applies && !dry_run {
        return Redirect::to(&back).into_response();
    }
    result_page(&admin, &form, &result, &back)
}

/// Asks the operator to confirm a dry run, or shows why the order does not apply.
fn result_page(admin: &Admin, form: &Submission, result: &OrderResult, back: &str) -> Response {
    let hidden_fields = [
        ("action", &form.action),
        ("machine", &form.machine),
        ("shard", &form.shard),
        ("who", &form.who),
        ("why", &form.why),
    ];
    let title = if result.applies {
        "Are you sure?"
    } else {
        "Not done"
    };
    let content = html! {
        h1 { (title) }
        form.card method="post" action="/orders" {
            p { "Provider " b { (admin.api.provider) } }
            p { code { (result.subject) } ": " @if result.applies { "this " } (result.effect) "." }
            @for (name, value) in hidden_fields {
                input type="hidden" name=(name) value=(value);
            }
            div.row {
                @if result.applies {
                    button.grave name="is_confirmed" value="true" { "Yes, go ahead" }
                }
                a href=(back) { "Go back" }
            }
        }
    };
    Page::fixed(title).show(admin, Ok(content))
}
