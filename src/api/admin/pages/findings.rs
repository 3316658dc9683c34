//! Draws findings, each with the way to its machines and the orders that fit them.

use maud::{Markup, html};

use super::{
    buttons::{self, Target},
    parts::{age, cluster_path, list_path, machine_link, search_path, with_commands},
    visit::Visit,
};
use crate::{
    api::admin::views::{Filter, Stuck},
    domain::{Millis, finding::Subject, orders::Order, text},
    store,
};

const FINDINGS_SHOWN: usize = 30;
const MAX_EXAMPLES: usize = 50;
const SUBJECTS_SHOWN: usize = 6;

/// `cluster` is the one cluster that the findings are from, if any.
pub async fn section(
    visit: &Visit,
    findings: &[Stuck],
    now: Millis,
    cluster: Option<&str>,
) -> store::Result<Markup> {
    let mut articles = Vec::new();
    for stuck in findings.iter().take(FINDINGS_SHOWN) {
        articles.push(with_subjects(visit, stuck, now, cluster).await?);
    }
    Ok(html! {
        section {
            h2 { "Needs attention" }
            @if findings.is_empty() { p.empty.good { "Nothing needs attention." } }
            @for article in articles { (article) }
            @if findings.len() > FINDINGS_SHOWN {
                p.quiet { (findings.len() - FINDINGS_SHOWN) " more causes: see " code { "bigfleet-ovh stuck" } "." }
            }
        }
    })
}

/// For a machine's own page.
pub fn of_one_machine(stuck: &Stuck, now: Millis) -> Markup {
    html! {
        article.finding {
            h3 { span.pill.bad { (stuck.code) } (age_and_cost(stuck, now)) }
            p.cause { (stuck.cause) }
            (next_step(stuck))
        }
    }
}

async fn with_subjects(
    visit: &Visit,
    stuck: &Stuck,
    now: Millis,
    cluster: Option<&str>,
) -> store::Result<Markup> {
    let filter = Filter {
        finding: Some(stuck.id.clone()),
        cluster: cluster.map(Into::into),
        ..Filter::default()
    };
    let orders = orders_for(visit, stuck).await?;
    Ok(html! {
        article.finding id={ "finding-" (stuck.id) } {
            h3 { span.pill.bad { (stuck.code) } span { (stuck.what()) } (age_and_cost(stuck, now)) }
            p.cause { (stuck.cause) }
            @if !stuck.shared.is_empty() {
                p.shared {
                    b { "In common: " }
                    @for (index, shared) in stuck.shared.iter().enumerate() {
                        @if index > 0 { "; " }
                        (shared.text)
                        @if shared.filter == "image" {
                            " (" a href=(search_path(&[("image", &shared.value)])) { "every machine with it" } ")"
                        }
                    }
                }
            }
            (next_step(stuck))
            (subject_list(stuck, &filter))
            (buttons::form(visit, &Target::Matching(&filter), &orders))
        }
    })
}

async fn orders_for(visit: &Visit, stuck: &Stuck) -> store::Result<Vec<Order>> {
    if let Some(workflow) = stuck.paused.as_ref().and_then(|name| name.parse().ok()) {
        return Ok(vec![Order::Resume { workflow }]);
    }
    let examples: Vec<_> = stuck
        .subjects
        .iter()
        .take(MAX_EXAMPLES)
        .map(|shown| shown.subject.id())
        .collect();
    buttons::for_machines(visit, &stuck.states, stuck.held, &examples).await
}

fn age_and_cost(stuck: &Stuck, now: Millis) -> Markup {
    html! {
        span.quiet.aside {
            "for " (age(stuck.since, now))
            @if stuck.usd_per_hour > 0.0 {
                " · " (text::usd(stuck.usd_per_hour)) "/h · " (text::usd(stuck.usd_so_far)) " so far"
            }
        }
    }
}

fn next_step(stuck: &Stuck) -> Markup {
    html! { p { b { "Next: " } (with_commands(&stuck.next_step)) } }
}

fn subject_list(stuck: &Stuck, filter: &Filter) -> Markup {
    html! {
        p.subjects {
            @for shown in stuck.subjects.iter().take(SUBJECTS_SHOWN) {
                span {
                    @match &shown.subject {
                        Subject::Machine(id) => (machine_link(id)),
                        Subject::Cluster(id) => a href=(cluster_path(id)) { (id) },
                        Subject::Credential(_) | Subject::Workflow(_) => {}
                        other => code { (other.id()) },
                    }
                    @if let Some(remark) = shown.remark(stuck.code) { " " span.quiet.nowrap { "(" (remark) ")" } }
                }
            }
            @if stuck.count > SUBJECTS_SHOWN {
                @let more = format!("and {} more", text::thousands(stuck.count - SUBJECTS_SHOWN));
                @if stuck.states.is_empty() { span.quiet { (more) } } @else { a href=(list_path(filter)) { (more) } }
            }
        }
    }
}
