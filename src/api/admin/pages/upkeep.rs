//! The rolls that are under way, and the machines that are outdated.

use axum::response::Response;
use maud::{Markup, html};

use super::{
    buttons::{self, Target},
    frame::Page,
    parts::{cluster_path, list_path, machine_link, number, table},
    visit::Visit,
};
use crate::{
    api::admin::{
        Refusal,
        views::{Filter, Outdated, Roll, Rolls},
    },
    domain::{decommission::Leftovers, ids::ClusterId, orders::Order, text},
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

pub async fn page(visit: Visit) -> Response {
    let content = async {
        let view = visit.admin.rolls().await?;
        Ok::<_, Refusal>(html! {
            h1.unseen { "Upkeep" }
            (rolls(&view, &visit))
            (outdated(&visit.admin.outdated().await?, &visit))
            (decommission(&view, &visit))
        })
    };
    Page::live("Upkeep", "Upkeep")
        .show(&visit, content.await)
        .await
}

/// The buttons that steer one cluster's roll. A pause of every roll has its own banner.
pub fn roll_buttons(roll: &Roll, is_paused_everywhere: bool, visit: &Visit) -> Markup {
    let cluster = Some(ClusterId::new(&roll.cluster));
    let mut orders = Vec::new();
    if !is_paused_everywhere {
        orders.push(if roll.is_paused {
            Order::ResumeRoll { cluster }
        } else {
            Order::PauseRoll { cluster }
        });
    }
    if roll.queued > 0 {
        orders.push(Order::CancelRoll);
    }
    let filter = Filter {
        cluster: Some(roll.cluster.clone()),
        rolling: true,
        ..Filter::default()
    };
    buttons::form(visit, &Target::Matching(&filter), &orders)
}

fn decommission(view: &Rolls, visit: &Visit) -> Markup {
    html! {
        @if let Some(decommission) = &view.decommission {
            section {
                h2 { "Decommission" }
                @match &decommission.leftovers {
                    None => p.empty { "Machines are still on their way out." },
                    Some(leftovers) => (what_is_left(leftovers)),
                }
            }
        } @else if visit.may_act {
            details.operation #leaving {
                summary { "Remove every machine" }
                (buttons::form(visit, &Target::Store, &[Order::Decommission]))
            }
        }
    }
}

fn what_is_left(leftovers: &Leftovers) -> Markup {
    html! {
        p.quiet { "The cloud was read at " (text::format_time(leftovers.read_at)) " UTC." }
        @for (region, why) in &leftovers.unread_regions {
            p.banner { (region) " could not be read, and may have servers of ours: " (why) }
        }
        @if !leftovers.servers.is_empty() {
            (table(&["Still billing", "Region", "Name", "Flavor", "Status"], &html! {
                @for server in &leftovers.servers {
                    tr {
                        td.nowrap { code { (server.id) } }
                        td { (server.region) }
                        td { (server.name) }
                        td { (server.flavor) }
                        td { (server.status) }
                    }
                }
            }))
        } @else if leftovers.unread_regions.is_empty() {
            p.empty.good { "No server of ours is left in any region." }
        }
    }
}

fn rolls(view: &Rolls, visit: &Visit) -> Markup {
    let mut orders = Vec::new();
    if view.pause.is_none() {
        orders.push(Order::PauseRoll { cluster: None });
    }
    if view.ordered > 0 {
        orders.push(Order::CancelRoll);
    }
    let rolling = Filter {
        rolling: true,
        ..Filter::default()
    };
    html! {
        section {
            h2 { "Rolls" span.aside { (view.summary()) } }
            @if !view.clusters.is_empty() {
                (table(ROLL_HEADINGS, &html! {
                    @for roll in &view.clusters {
                        tr {
                            td { a href=(cluster_path(&roll.cluster)) { (roll.cluster) } }
                            @for count in [roll.queued, roll.waiting, roll.evicting, roll.replaced] {
                                (number(count))
                            }
                            td.wide { (roll.waits_for.as_deref().unwrap_or_default()) }
                        }
                    }
                }))
            }
            (buttons::form(visit, &Target::Matching(&rolling), &orders))
        }
    }
}

fn outdated(view: &Outdated, visit: &Visit) -> Markup {
    let filter = Filter {
        outdated: true,
        ..Filter::default()
    };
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
                p { a href=(list_path(&filter)) { "List them" } }
                (buttons::form(visit, &Target::Matching(&filter), &[Order::Roll]))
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
