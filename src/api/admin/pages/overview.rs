//! The front page: what needs attention first, then the fleet, the queue and the processes.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::{Markup, html};
use strum::VariantArray;

use super::{
    buttons::{self, Target},
    findings,
    frame::Page,
    parts::{self, number, search_path, table},
    visit::Visit,
};
use crate::{
    api::admin::{
        Refusal,
        views::{Offering, Overview, Queue, Shard},
    },
    domain::{
        Millis,
        ids::ShardId,
        lifecycle::{State, WorkflowKind},
        orders::Order,
        text,
    },
};

const OFFERING_HEADINGS: &[&str] = &[
    "Offering",
    ">Slots",
    ">Free",
    ">Moving",
    ">Idle",
    ">Configured",
    ">Failed",
    ">Price/h",
    ">Spend/h",
];
const SHARD_HEADINGS: &[&str] = &[
    "Shard",
    ">Free",
    ">Moving",
    ">Idle",
    ">Configured",
    ">Failed",
    "Last List",
];
const QUEUE_HEADINGS: &[&str] = &[
    "Workflow",
    "Step",
    ">Ready",
    ">Running",
    ">Waiting",
    ">Retrying",
    ">Parked",
    ">Oldest",
];

// The chart is drawn in a `viewBox` of 1000 by 100, where y grows downwards.
const CHART_WIDTH: u64 = 1000;
const CHART_BASELINE: u64 = 99;
const CHART_PEAK_HEIGHT: u64 = 95;

pub async fn page(visit: Visit) -> Response {
    let admin = &visit.admin;
    let content = async {
        let view = admin.overview().await?;
        let depths = admin.api.store.queue_depths().await?;
        let adoption = admin.applicable(vec![Order::Adopt], "").await?;
        Ok::<_, Refusal>(html! {
            h1.unseen { "Overview" }
            @if view.processes.iter().any(|process| process.backend == "fake") {
                p.banner.mild { "This provider runs on the fake backend. No server here is real." }
            }
            (findings::section(&visit, &view.stuck, view.now, None).await?)
            (buttons::form(&visit, &Target::Store, &adoption))
            (fleet(&view))
            (shards(&view, &visit))
            (queue(&view.queue, &depths))
            (pause_buttons(&view.queue, &visit))
            (processes(&view, &visit))
        })
    };
    Page::live("Overview", "Overview")
        .show(&visit, content.await)
        .await
}

fn pause_buttons(queue: &Queue, visit: &Visit) -> Markup {
    let running = WorkflowKind::VARIANTS
        .iter()
        .filter(|workflow| !queue.paused.contains_key(&workflow.to_string()));
    let orders: Vec<_> = running.map(|&workflow| Order::Pause { workflow }).collect();
    html! {
        @if visit.may_act {
            details.operation #pausing {
                summary { "Pause a workflow" }
                (buttons::form(visit, &Target::Store, &orders))
            }
        }
    }
}

fn fleet(view: &Overview) -> Markup {
    html! {
        section {
            h2 { "Fleet" a.aside href="/cost" { (view.spend_in_words()) } }
            (parts::tiles(&view.machines, &[]))
            @if view.outdated.outdated > 0 || !view.rolls.clusters.is_empty() {
                p { a href="/upkeep" { (view.upkeep_in_words()) } }
            }
            (table(OFFERING_HEADINGS, &html! {
                @for offering in &view.offerings { (offering_row(offering)) }
            }))
        }
    }
}

fn offering_row(offering: &Offering) -> Markup {
    let why_withdrawn = offering
        .withdrawn_because
        .as_ref()
        .filter(|_| offering.withdrawn > 0);
    html! {
        tr {
            td {
                a.nowrap href=(search_path(&[("offering", &offering.id)])) {
                    (offering.flavor) " in " (offering.region)
                }
                @let traits = offering.traits_in_words();
                @if !traits.is_empty() { div.remark { (traits) } }
                @if let Some(why) = why_withdrawn {
                    div.remark { (text::thousands(offering.withdrawn)) " withdrawn: " (why) }
                }
            }
            (number(offering.slots as usize))
            @for class in ["free", "busy", "idle", "good", "bad"] {
                (number(count_in_class(&offering.machines, class)))
            }
            td.number { (text::usd(offering.usd_per_hour)) }
            td.number { (text::usd(offering.spend_usd_per_hour)) }
        }
    }
}

fn shards(view: &Overview, visit: &Visit) -> Markup {
    let named = view
        .shards
        .iter()
        .filter(|shard| shard.has_own_machines)
        .map(|shard| Some(ShardId::new(&shard.id)));
    let reoffers: Vec<_> = [None]
        .into_iter()
        .chain(named)
        .map(|shard| Order::Reoffer { shard })
        .collect();
    html! {
        section {
            h2 { "Shards" }
            @if view.shards.is_empty() {
                p.empty { "No shard has called." }
            } @else {
                (table(SHARD_HEADINGS, &html! {
                    @for shard in &view.shards { (shard_row(shard, view.now)) }
                }))
            }
            @if visit.may_act {
                details.operation #reoffering {
                    summary { "Offer the free slots afresh" }
                    p.quiet { "For a shard that has written slots off, and so buys nothing." }
                    (buttons::form(visit, &Target::Store, &reoffers))
                }
            }
        }
    }
}

fn shard_row(shard: &Shard, now: Millis) -> Markup {
    html! {
        tr {
            td { a href=(search_path(&[("shard", &shard.id)])) { (text::printable(&shard.id)) } }
            td.number { (shard.free_in_words()) }
            @for class in ["busy", "idle", "good", "bad"] {
                (number(count_in_class(&shard.machines, class)))
            }
            td.nowrap { (shard.last_list_in_words(now)) }
        }
    }
}

fn count_in_class(machines: &BTreeMap<State, usize>, class: &str) -> usize {
    machines
        .iter()
        .filter(|(state, _)| parts::state_class(**state) == class)
        .map(|(_, count)| count)
        .sum()
}

fn queue(queue: &Queue, depths: &[(Millis, u64)]) -> Markup {
    html! {
        section {
            h2 {
                "Queue"
                span.aside {
                    @for (index, (name, count)) in queue.total.by_name().into_iter().enumerate() {
                        @if index > 0 { " · " }
                        span.nowrap { b { (text::thousands(count)) } " " (name) }
                    }
                }
            }
            (chart(depths))
            @if !queue.steps.is_empty() {
                (table(QUEUE_HEADINGS, &html! {
                    @for line in &queue.steps {
                        tr {
                            td { (line.workflow) } td.nowrap { (line.step) }
                            @for (_, count) in line.counts.by_name() { (number(count)) }
                            td.number { (parts::age(0, line.oldest_ms)) }
                        }
                    }
                }))
            }
        }
    }
}

fn chart(depths: &[(Millis, u64)]) -> Markup {
    let [(first, _), .., (last, _)] = *depths else {
        return html! { p.empty { "The queue's depth is drawn here once it has a history." } };
    };
    let max_depth = depths.iter().map(|(_, depth)| *depth).max().unwrap_or(0);
    let span_ms = last.saturating_sub(first).max(1);
    let point = |(time, depth): &(Millis, u64)| {
        let x = time.saturating_sub(first) * CHART_WIDTH / span_ms;
        let y = CHART_BASELINE - depth * CHART_PEAK_HEIGHT / max_depth.max(1);
        format!("{x},{y}")
    };
    let line = depths.iter().map(point).collect::<Vec<_>>().join(" ");
    let caption = format!(
        "Operations pending over the last {}; the most was {max_depth}",
        parts::age(first, last)
    );
    html! {
        figure {
            svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label=(caption) {
                polygon points={ "0,100 " (line) " 1000,100" } {}
                polyline points=(line) {}
            }
            figcaption.quiet { (caption) }
        }
    }
}

fn processes(view: &Overview, visit: &Visit) -> Markup {
    html! {
        section {
            h2 { "Processes" }
            (table(&["Process", "Role", ">Running", ">Room", ">Up", "Version"], &html! {
                @for process in &view.processes {
                    tr {
                        td.nowrap {
                            code { (process.id) }
                            @if process.leads { " " span.pill.idle { "leader" } }
                            @if let Some(credential) = process.credential_in_words(view.now) { div.remark { (credential) } }
                        }
                        td { (process.role) }
                        (number(process.running)) (number(process.concurrency))
                        td.number { (parts::age(0, process.uptime_ms)) }
                        td.quiet.nowrap { (process.version) }
                    }
                }
            }))
            @if view.processes.iter().any(|process| process.credential.is_some()) {
                (buttons::form(visit, &Target::Store, &[Order::Reauthenticate]))
            }
        }
    }
}
