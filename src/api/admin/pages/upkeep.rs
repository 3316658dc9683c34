//! The rolls that are under way, and the machines that are outdated.

use axum::{Extension, extract::State, response::Response};
use maud::{Markup, html};

use super::{
    Page, orders,
    parts::{machine_link, number, table},
};
use crate::{
    api::admin::{
        Admin, Refusal,
        sign_in::Right,
        views::{Outdated, Rolls},
    },
    domain::text,
};

const MACHINES_SHOWN: usize = 6;
const ROLL_HEADINGS: &[&str] = &[
    "Cluster",
    ">Queued",
    ">Waiting",
    ">Evicting",
    ">Done",
    "Held up because",
];

pub async fn page(State(admin): State<Admin>, Extension(right): Extension<Right>) -> Response {
    let content = async {
        Ok::<_, Refusal>(html! {
            h1.unseen { "Upkeep" }
            (rolls(&admin.rolls().await?, right))
            (outdated(&admin.outdated().await?))
        })
    };
    Page::live("Upkeep", "Upkeep").show(&admin, content.await)
}

fn rolls(view: &Rolls, right: Right) -> Markup {
    html! {
        section {
            h2 { "Rolls" span.aside { (view.summary()) } }
            @for notice in view.notices() { p.banner { (notice) } }
            @if !view.clusters.is_empty() {
                (table(ROLL_HEADINGS, &html! {
                    @for roll in &view.clusters {
                        tr {
                            td { (roll.cluster) }
                            @for count in [roll.queued, roll.waiting, roll.evicting, roll.replaced] {
                                (number(count))
                            }
                            td.wide { (roll.waits_for.as_deref().unwrap_or_default()) }
                        }
                    }
                }))
            }
            @if right == Right::Act { (orders::roll_form()) }
        }
    }
}

fn outdated(view: &Outdated) -> Markup {
    html! {
        section {
            h2 { "Outdated machines" span.aside { (view.summary()) } }
            @if view.machines.is_empty() { p.empty { "No machine is known to be outdated." } }
            @for ((offering, differences), ids) in view.groups() {
                article.finding {
                    h3 { span { (text::thousands(ids.len())) " of " code { (offering) } } }
                    @for difference in differences { p.cause { (difference.text) } }
                    (some_machines(&ids))
                }
            }
            @if !view.machines.is_empty() {
                p { "To replace them, run " code { "bigfleet-ovh roll --outdated" } "." }
            }
            @if !view.unknown.is_empty() {
                p.quiet { "Too little is known about what these were built from:" }
                (some_machines(&view.unknown))
            }
        }
    }
}

fn some_machines(ids: &[impl AsRef<str>]) -> Markup {
    html! {
        p.subjects {
            @for id in ids.iter().take(MACHINES_SHOWN) { (machine_link(id.as_ref())) }
            @if ids.len() > MACHINES_SHOWN {
                span.quiet { "and " (text::thousands(ids.len() - MACHINES_SHOWN)) " more" }
            }
        }
    }
}
