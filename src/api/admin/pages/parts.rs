//! Pieces that several pages draw.

use std::{collections::BTreeMap, time::Duration};

use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    api::admin::views::Filter,
    domain::{Millis, elapsed, lifecycle::State, question::LogSource, text},
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

pub fn machine_path(id: &str) -> String {
    format!("/machines/{}", utf8_percent_encode(id, RESERVED))
}

pub fn machine_link(id: &str) -> Markup {
    html! { a.id href=(machine_path(id)) { (id) } }
}

pub fn log_path(id: &str, source: LogSource) -> String {
    format!(
        "/logs/{}?source={source}",
        utf8_percent_encode(id, RESERVED)
    )
}

pub fn cluster_path(id: &str) -> String {
    format!("/clusters?name={}", utf8_percent_encode(id, RESERVED))
}

pub fn list_path(filter: &Filter) -> String {
    format!("/machines?{}", filter.to_query())
}

pub fn search_path(pairs: &[(&str, &str)]) -> String {
    list_path(&Filter::from_pairs(pairs.iter().copied()).unwrap_or_default())
}

/// A tile for each state, which leads to those of its machines that the other parts select.
pub fn tiles(counts: &BTreeMap<State, usize>, other_parts: &[(&str, &str)]) -> Markup {
    html! {
        div.tiles {
            @for (state, count) in counts {
                @let path = search_path(&[other_parts, &[("state", state.into())]].concat());
                a.tile.(state_class(*state)).none[*count == 0] href=(path) {
                    b { (text::thousands(*count)) }
                    span { (state.to_string().to_lowercase()) }
                }
            }
        }
    }
}

pub fn facts(facts: &[(&str, String)]) -> Markup {
    html! {
        dl {
            @for (name, value) in facts {
                div { dt { (name) } dd { (value) } }
            }
        }
    }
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
pub fn with_commands(words: &str) -> Markup {
    html! {
        @for (index, part) in words.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
