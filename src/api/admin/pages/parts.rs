//! Pieces that several pages draw.

use std::time::Duration;

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    api::admin::views::Stuck,
    domain::{Millis, elapsed, finding::Subject, lifecycle::State, text},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
const SUBJECTS_SHOWN: usize = 6;

pub fn machine_path(id: &str) -> String {
    format!("/machines/{}", utf8_percent_encode(id, RESERVED))
}

pub fn machine_link(id: &str) -> Markup {
    html! { a.id href=(machine_path(id)) { (id) } }
}

pub fn search_path(pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!(
        "/machines?{}",
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish()
    )
}

pub fn state_class(state: State) -> &'static str {
    match state {
        State::Speculative => "free",
        State::Idle => "idle",
        State::Configured => "good",
        State::Creating | State::Configuring | State::Draining | State::Deleting => "busy",
        State::Failed => "bad",
    }
}

pub fn state(state: State) -> Markup {
    html! { span.pill.(state_class(state)) { (state) } }
}

pub fn age(then: Millis, now: Millis) -> String {
    text::format_duration(elapsed(then, now).max(Duration::from_secs(1)))
}

/// A table cell with a count, which is dimmed when it is 0.
pub fn number(count: usize) -> Markup {
    html! { td.number.quiet[count == 0] { (text::thousands(count)) } }
}

/// A heading that begins with `>` is for a column of numbers.
pub fn table(headings: &[&str], rows: &Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead {
                    tr {
                        @for heading in headings {
                            th.number[heading.starts_with('>')] scope="col" {
                                (heading.trim_start_matches('>'))
                            }
                        }
                    }
                }
                tbody { (rows) }
            }
        }
    }
}

/// Text in which `backticks` mark commands.
fn with_commands(words: &str) -> Markup {
    html! {
        @for (index, part) in words.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Whether a finding names its subjects. A machine's own page has no need to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subjects {
    Shown,
    Hidden,
}

pub fn finding(stuck: &Stuck, now: Millis, subjects: Subjects) -> Markup {
    let shows_subjects = subjects == Subjects::Shown;
    html! {
        article.finding {
            h3 {
                span.pill.bad { (stuck.code) }
                @if shows_subjects { span { (stuck.what()) } }
                span.quiet.aside {
                    "for " (age(stuck.since, now))
                    @if stuck.usd_per_hour > 0.0 {
                        " · " (text::usd(stuck.usd_per_hour)) "/h · "
                        (text::usd(stuck.usd_so_far)) " so far"
                    }
                }
            }
            p.cause { (stuck.cause) }
            p { b { "Next: " } (with_commands(&stuck.next_step)) }
            @if shows_subjects { (subject_list(stuck)) }
        }
    }
}

fn subject_list(stuck: &Stuck) -> Markup {
    html! {
        p.subjects {
            @for subject in stuck.subjects.iter().take(SUBJECTS_SHOWN) {
                @if let Subject::Machine(id) = subject {
                    (machine_link(id))
                } @else {
                    code { (subject.id()) }
                }
            }
            @if stuck.count > SUBJECTS_SHOWN {
                @let more = format!("and {} more", text::thousands(stuck.count - SUBJECTS_SHOWN));
                @if let Some(Subject::Machine(_)) = stuck.subjects.first() {
                    a href=(search_path(&[("code", stuck.code.into())])) { (more) }
                } @else {
                    span.quiet { (more) }
                }
            }
        }
    }
}
