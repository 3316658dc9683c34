//! The front page: what needs attention first, then the fleet, the queue and the processes.

use axum::{Extension, extract::State as Shared, response::Response};
use maud::{Markup, html};

use super::{
    Page, orders,
    parts::{self, number, search_path, table},
};
use crate::{
    api::admin::{
        Admin, Refusal,
        sign_in::Right,
        views::{Overview, Queue},
    },
    domain::{Millis, lifecycle::State, text},
};

const FINDINGS_SHOWN: usize = 30;

pub async fn page(Shared(admin): Shared<Admin>, Extension(right): Extension<Right>) -> Response {
    let content = async {
        let view = admin.overview().await?;
        let depths = admin.api.store.queue_depths().await?;
        Ok::<_, Refusal>(html! {
            h1.unseen { "Overview" }
            @if view.processes.iter().any(|process| process.backend == "fake") {
                p.banner.mild { "This provider runs on the fake backend. No server here is real." }
            }
            (attention(&view))
            (fleet(&view))
            (queue(&view.queue, &depths))
            @if right == Right::Act { (orders::workflow_form()) }
            (processes(&view))
        })
    };
    Page::live("Overview", "Overview").show(&admin, content.await)
}

fn attention(view: &Overview) -> Markup {
    html! {
        section {
            h2 { "Needs attention" }
            @if view.stuck.is_empty() { p.empty.good { "Nothing needs attention." } }
            @for stuck in view.stuck.iter().take(FINDINGS_SHOWN) { (parts::finding(stuck, view.now, true)) }
            @if view.stuck.len() > FINDINGS_SHOWN {
                p.quiet { (view.stuck.len() - FINDINGS_SHOWN) " more causes: see " code { "bigfleet-ovh stuck" } "." }
            }
        }
    }
}

fn fleet(view: &Overview) -> Markup {
    let count = |machines: &std::collections::BTreeMap<State, usize>, class: &str| {
        machines
            .iter()
            .filter(|(state, _)| parts::state_class(**state) == class)
            .map(|(_, count)| count)
            .sum()
    };
    html! {
        section {
            h2 { "Fleet" span.aside { b { (text::usd(view.spend_usd_per_hour)) } " an hour" } }
            div.tiles {
                @for (state, count) in &view.machines {
                    a.tile.(parts::state_class(*state)).none[*count == 0] href=(search_path(&[
                        ("state", state.into())
                    ])) {
                        b { (text::thousands(*count)) } span { (state.to_string().to_lowercase()) }
                    }
                }
            }
            (table(&["Offering", ">Slots", ">Free", ">Moving", ">Idle", ">Configured", ">Failed", ">Price/h",
                ">Spend/h"], &html! {
                @for offering in &view.offerings {
                    tr {
                        td {
                            a.nowrap href=(search_path(&[("offering", &offering.id)])) {
                                (offering.flavor) " in " (offering.region)
                            }
                            @if let Some(why) = offering.withdrawn_because.as_ref().filter(|_| offering.withdrawn > 0) {
                                div.remark { (text::thousands(offering.withdrawn)) " withdrawn: " (why) }
                            }
                        }
                        (number(offering.slots as usize))
                        @for class in ["free", "busy", "idle", "good", "bad"] {
                            (number(count(&offering.machines, class)))
                        }
                        td.number { (text::usd(offering.usd_per_hour)) }
                        td.number { (text::usd(offering.spend_usd_per_hour)) }
                    }
                }
            }))
        }
    }
}

fn queue(queue: &Queue, depths: &[(Millis, u64)]) -> Markup {
    html! {
        section {
            h2 {
                "Queue"
                span.aside { @for (at, (name, count)) in queue.total.by_name().into_iter().enumerate() {
                    @if at > 0 { " · " } span.nowrap { b { (text::thousands(count)) } " " (name) }
                } }
            }
            @for (workflow, pause) in &queue.paused {
                p.banner { b { (workflow) } " is paused by " (pause.who) ": " (pause.why) }
            }
            (chart(depths))
            @if !queue.steps.is_empty() {
                (table(&["Workflow", "Step", ">Ready", ">Running", ">Waiting", ">Retrying", ">Parked", ">Oldest"],
                    &html! {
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
    let most = depths.iter().map(|(_, depth)| *depth).max().unwrap_or(0);
    let point = |(at, depth): &(Millis, u64)| {
        format!(
            "{},{}",
            at.saturating_sub(first) * 1000 / (last.saturating_sub(first)).max(1),
            99 - depth * 95 / most.max(1)
        )
    };
    let line = depths.iter().map(point).collect::<Vec<_>>().join(" ");
    let caption = format!(
        "Operations pending over the last {}; the most was {most}",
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

fn processes(view: &Overview) -> Markup {
    html! {
        section {
            h2 { "Processes" }
            (table(&["Process", "Role", ">Running", ">Room", ">Up", "Version"], &html! {
                @for process in &view.processes {
                    tr {
                        td.nowrap { code { (process.id) } @if process.leads { " " span.pill.idle { "leader" } } }
                        td { (process.role) }
                        (number(process.running)) (number(process.concurrency))
                        td.number { (parts::age(0, process.uptime_ms)) }
                        td.quiet.nowrap { (process.version) }
                    }
                }
            }))
        }
    }
}
