//! Orders from the pages. One that cannot be taken back is shown as a dry run first.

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
        views::{Description, OrderRequest},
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

/// Enter in a text field presses a form's first button, so that one is disabled.
fn signature() -> Markup {
    html! {
        button disabled hidden {}
        div.row {
            label { "Your name" input name="who" required maxlength="100" autocomplete="name"; }
            label.grow { "Why" input name="why" required maxlength="300"; }
        }
    }
}

pub fn machine_form(view: &Description) -> Markup {
    let state = view.machine.as_ref().map(|machine| machine.state);
    let is_running = view
        .operations
        .last()
        .is_some_and(|operation| operation.ended.is_none());
    let is_failed = state == Some(lifecycle::State::Failed);
    let can_retire = view.hold.is_none()
        && (is_failed || (!is_running && state != Some(lifecycle::State::Speculative)));
    let can_retry = is_running && view.hold.is_none();
    let actions = [
        ("retry", "Retry now", can_retry && !is_failed, false),
        (
            "retry",
            "Retry its clean-up",
            can_retry
                && is_failed
                && view
                    .operations
                    .last()
                    .is_some_and(|it| it.position.attempts > 0),
            false,
        ),
        ("hold", "Hold", view.hold.is_none(), false),
        ("release", "Release", view.hold.is_some(), false),
        ("cancel", "Cancel…", is_running && !is_failed, true),
        ("retire", "Retire…", can_retire, true),
        ("retire-force", "Retire by force…", can_retire, true),
    ];
    html! {
        form.card method="post" action="/orders" aria-label="Act on this machine" {
            input type="hidden" name="machine" value=(view.id);
            (signature())
            div.row {
                @for (action, label, applies, is_grave) in actions {
                    @if applies { button.grave[is_grave] name="action" value=(action) { (label) } }
                }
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
                (signature())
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

pub async fn submit(
    State(admin): State<Admin>,
    form: Result<Form<Submission>, FormRejection>,
) -> Response {
    let refuse = |refusal| Page::still("Not done").show(&admin, Err(refusal));
    let Some((order, form)) = form.ok().and_then(|Form(form)| Some((form.order()?, form))) else {
        return refuse(Refusal::BadRequest(
            "That is not an order that this page gives.".into(),
        ));
    };
    let dry_run = order.is_destructive() && !form.is_confirmed;
    let (machines, back) = if order.is_for_machines() {
        (
            vec![form.machine.clone()],
            parts::machine_path(&form.machine),
        )
    } else {
        (Vec::new(), "/".into())
    };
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
            @for (name, value) in [
                ("action", &form.action), ("machine", &form.machine), ("shard", &form.shard), ("who", &form.who),
                    ("why", &form.why)
            ] {
                input type="hidden" name=(name) value=(value);
            }
            div.row {
                @if result.applies { button.grave name="is_confirmed" value="true" { "Yes, go ahead" } }
                a href=(back) { "Go back" }
            }
        }
    };
    Page::still(title).show(&admin, Ok(content))
}
