//! Pieces that several pages draw.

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
    text::span(elapsed(then, now).max(std::time::Duration::from_secs(1)))
}

/// A count that steps back when it is 0.
pub fn number(count: usize) -> Markup {
    html! { td.number.quiet[count == 0] { (text::thousands(count)) } }
}

/// A heading that begins with `>` stands over numbers.
pub fn table(headings: &[&str], rows: &Markup) -> Markup {
    html! {
        div.scroll tabindex="0" {
            table {
                thead {
                    tr {
                        @for heading in headings {
                            th.number[heading.starts_with('>')] scope="col" { (heading.trim_start_matches('>')) }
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
    html! { @for (at, part) in words.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn finding(stuck: &Stuck, now: Millis, names_subjects: bool) -> Markup {
    html! {
        article.finding {
            h3 {
                span.pill.bad { (stuck.code) }
                @if names_subjects { span { (stuck.what()) } }
                span.quiet.aside {
                    "for " (age(stuck.since, now))
                    @if stuck.usd_per_hour > 0.0 {
                        " · " (text::usd(stuck.usd_per_hour)) "/h · " (text::usd(stuck.usd_so_far)) " so far"
                    }
                }
            }
            p.cause { (stuck.cause) }
            p { b { "Next: " } (with_commands(&stuck.next_step)) }
            @if names_subjects {
                p.subjects {
                    @for subject in stuck.subjects.iter().take(SUBJECTS_SHOWN) {
                        @if let Subject::Machine(id) = subject { (machine_link(id)) } @else { code { (subject.id()) } }
                    }
                    @if stuck.count > SUBJECTS_SHOWN {
                        @let more = format!("and {} more", text::thousands(stuck.count - SUBJECTS_SHOWN));
                        @if let Some(Subject::Machine(_)) = stuck.subjects.first() {
                            a href=(search_path(&[("code", stuck.code.into())])) { (more) }
                        } @else { span.quiet { (more) } }
                    }
                }
            }
        }
    }
}
