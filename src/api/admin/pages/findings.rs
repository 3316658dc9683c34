//! Draws findings, each with the way to its machines and the orders that fit them.

use maud::{Markup, html};

use super::{
    buttons::{self, Target},
    frame::Visit,
    parts::{age, cluster_path, list_path, machine_link, search_path, with_commands},
};
use crate::{
    api::admin::views::{Filter, Stuck},
    domain::{Millis, code::Code, finding::Subject, orders::Order, text},
};

const FINDINGS_SHOWN: usize = 30;
const SUBJECTS_SHOWN: usize = 6;

/// `cluster` is the one cluster that the findings are from, if any.
pub fn section(visit: &Visit, findings: &[Stuck], now: Millis, cluster: Option<&str>) -> Markup {
    html! {
        section {
            h2 { "Needs attention" }
            @if findings.is_empty() { p.empty.good { "Nothing needs attention." } }
            @for stuck in findings.iter().take(FINDINGS_SHOWN) { (with_subjects(visit, stuck, now, cluster)) }
            @if findings.len() > FINDINGS_SHOWN {
                p.quiet { (findings.len() - FINDINGS_SHOWN) " more causes: see " code { "bigfleet-ovh stuck" } "." }
            }
        }
    }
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

fn with_subjects(visit: &Visit, stuck: &Stuck, now: Millis, cluster: Option<&str>) -> Markup {
    let filter = Filter {
        finding: Some(stuck.id.clone()),
        cluster: cluster.map(Into::into),
        ..Filter::default()
    };
    html! {
        article.finding id={ "finding-" (stuck.id) } {
            h3 { span.pill.bad { (stuck.code) } span { (stuck.what()) } (age_and_cost(stuck, now)) }
            p.cause { (stuck.cause) }
            @if !stuck.shared.is_empty() {
                p.shared {
                    b { "In common: " }
                    @for (index, shared) in stuck.shared.iter().enumerate() {
                        @if index > 0 { "; " }
                        a href=(search_path(&[(&shared.filter, &shared.value)])) { (shared.text) }
                    }
                }
            }
            (next_step(stuck))
            (subject_list(stuck, &filter))
            @if let Some(resume) = resume_order(stuck) {
                (buttons::form(visit, &Target::Store, &[resume]))
            } @else {
                (buttons::form(visit, &Target::Matching(&filter), &buttons::for_machines(&stuck.states, stuck.held)))
            }
        }
    }
}

fn resume_order(stuck: &Stuck) -> Option<Order> {
    match &stuck.subjects.first()?.subject {
        Subject::Workflow(name) if stuck.code == Code::Paused => Some(Order::Resume {
            workflow: name.parse().ok()?,
        }),
        _ => None,
    }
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
