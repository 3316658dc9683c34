//! One machine: where it is and why, what can be done, and its timeline.

use std::time::Duration;

use axum::{
    Extension,
    extract::{Path, State},
    response::Response,
};
use maud::{Markup, html};

use super::{Page, orders, parts};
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
    let content = admin.describe(&name).await.map(|view| {
        html! {
            h1 {
                span.id { (view.id) }
                @if view.is_retired { span.pill.free { "RETIRED" } } @else if let Some(machine) = &view.machine {
                    (parts::state(machine.state))
                }
            }
            @if let Some((slot, _)) = view.id.rsplit_once("-g").filter(|_| view.is_retired) {
                @let heir = parts::search_path(&[("q", &format!("{slot}-g"))]);
                p.empty { "This id has ended. " a href=(heir) { "See its slot, under a new id." } }
            }
            @for stuck in &view.stuck { (parts::finding(stuck, view.now, false)) }
            (facts(&view))
            @if right == Right::Act && !view.is_retired { (orders::machine_form(&view)) }
            section {
                h2 { "Timeline" span.aside.quiet { "newest first, in UTC" } }
                @if view.operations.is_empty() { p.empty { "No operation is on record for this machine." } }
                @for (at, it) in view.operations.iter().rev().enumerate() {
                    (operation(it, view.now, at == 0 || it.error.is_some()))
                }
            }
        }
    });
    Page::live(&name, "Machines").show(&admin, content)
}

fn facts(view: &Description) -> Markup {
    html! { dl { @for (name, value) in view.facts() { div { dt { (name) } dd { (value) } } } } }
}

fn operation(operation: &Operation, now: Millis, is_open: bool) -> Markup {
    let position = &operation.position;
    let reached = operation
        .steps
        .iter()
        .position(|step| Some(step) == position.step.as_ref())
        .unwrap_or(0);
    let class = |at: usize| match (&operation.error, operation.ended) {
        (None, Some(_)) => "good",
        _ if at < reached => "good",
        _ if at > reached => "free",
        (Some(_), _) => "bad",
        (None, None) => "busy",
    };
    html! {
        details.operation id=(operation.id) open[is_open] {
            summary {
                b { (operation.workflow) } span.(class(reached)) { (operation.summary(now)) }
                span.aside.quiet { (text::moment(operation.accepted)) }
            }
            ol.steps { @for (at, step) in operation.steps.iter().enumerate() { li.pill.(class(at)) { (step) } } }
            @if let Some(error) = operation.untold_error() { p.cause { (error) } }
            @if !operation.history.is_empty() {
                (parts::table(&["Time", "Step", "What", ">Took", "Detail", "Worker"], &html! {
                    @for event in &operation.history {
                        tr {
                            td.quiet.nowrap { (text::time_of_day(event.at)) }
                            td.nowrap { (event.step) }
                            td.nowrap.bad[matches!(event.what, EventKind::Failed | EventKind::Retrying)] {
                                (event.what)
                            }
                            td.number { (text::span(Duration::from_millis(event.took_ms))) }
                            td.wide { (event.detail) }
                            td.quiet.nowrap { (event.worker) }
                        }
                    }
                }))
            }
            @for (title, evidence) in &operation.evidence { h4 { (title) } pre tabindex="0" { (evidence) } }
            p.quiet { code { (operation.id) } }
        }
    }
}
