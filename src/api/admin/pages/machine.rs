//! One machine: where it is and why, what can be done, and its timeline.

use std::time::Duration;

use axum::{
    Extension,
    extract::{Path, State},
    response::Response,
};
use maud::{Markup, html};

use super::{
    Page, orders,
    parts::{self, Subjects},
};
use crate::{
    api::admin::{
        Admin,
        sign_in::Right,
        views::{Description, Operation},
    },
    domain::{Millis, operation::EventKind, text},
};

pub async fn page(
    State(admin): State<Admin>,
    Extension(right): Extension<Right>,
    Path(name): Path<String>,
) -> Response {
    let content = admin
        .describe(&name)
        .await
        .map(|view| description(&view, right));
    Page::live(&name, "Machines").show(&admin, content)
}

fn description(view: &Description, right: Right) -> Markup {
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
        @for stuck in &view.stuck { (parts::finding(stuck, view.now, Subjects::Hidden)) }
        (facts(view))
        @if right == Right::Act && !view.is_retired { (orders::machine_form(view)) }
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

fn facts(view: &Description) -> Markup {
    html! { dl { @for (name, value) in view.facts() { div { dt { (name) } dd { (value) } } } } }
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
