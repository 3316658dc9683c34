//! Reads an offerings file into fields of text, each with its line.
//!
//! JSON is YAML, so one parser serves both. Every value is taken as it was typed,
//! so that `10` and `"10"` are the same, and a label of `1.10` or `no` stays so.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};
use serde_saphyr::Spanned;

use crate::activities::yaml;

const TEXTS: [&str; 12] = [
    "flavor",
    "region",
    "capacity_type",
    "count",
    "image",
    "ssh_network",
    "availability_zone",
    "zone",
    "server_group",
    "user_data",
    "ssh_user",
    "create_timeout",
];
const LISTS: [&str; 3] = ["networks", "security_groups", "startup_taints"];
const MAPS: [&str; 5] = [
    "resources",
    "reserved",
    "allocatable",
    "labels",
    "boot_volume",
];

pub struct Field<T = Value> {
    pub line: u64,
    pub name: String,
    pub value: T,
}

pub enum Value {
    Text(String),
    List(Vec<String>),
    Map(Vec<Field<String>>),
    /// It is null, which means the same as leaving it out.
    Absent,
    UnknownField,
}

pub struct Entry(pub Vec<Field>);

struct Pairs(Vec<Field<String>>);

pub fn field_names() -> impl Iterator<Item = &'static str> {
    TEXTS.into_iter().chain(LISTS).chain(MAPS)
}

/// The error is one line, which begins with its line number.
pub fn parse(text: &str) -> Result<Vec<Entry>, String> {
    // YAML would take these for text, and the complaint would be about something else.
    for (line, number) in text.lines().zip(1..) {
        let code = line.split('#').next().unwrap_or_default();
        if code
            .split_whitespace()
            .any(|word| word.starts_with("//") || word.starts_with("/*"))
        {
            return Err(format!(
                "line {number}: write comments with #, not with // or /*"
            ));
        } else if code.contains(['“', '”', '‘', '’']) {
            return Err(format!(
                "line {number}: it has a curly quote; use straight quotes"
            ));
        } else if code.contains(['\u{a0}', '\u{202f}']) {
            return Err(format!(
                "line {number}: it has a no-break space, as a web page leaves; use plain spaces"
            ));
        }
    }
    let entries = serde_saphyr::from_str_with_options::<Option<Vec<Entry>>>(text, yaml::options());
    entries.map(Option::unwrap_or_default).map_err(|error| {
        let (said, line) = (brief(&error.without_snippet().to_string()), error.location().map_or(1, |at| at.line()));
        let example = r#"{"flavor": "b2-7", "count": 10}"#;
        match said.strip_prefix("duplicate mapping key: ") {
            _ if let Some(line) = tab_to_blame(text) => format!("line {line}: it has a tab; use spaces"),
            _ if said.starts_with("line ") => said,
            Some(field) => format!("line {line}: {field}: it is given twice; in YAML, begin each offering with \"- \""),
            _ if said.contains("expected sequence") => format!("line {line}: it must be a list, such as [{example}]"),
            _ if said.contains("expected mapping") => {
                format!("line {line}: an offering has fields, such as {example}; in YAML, put a space after each colon")
            }
            _ => format!("line {line}: {said}; check the commas, quotes and indentation there"),
        }
    })
}

/// The first line with a tab, if the text would be sound with spaces in their place. JSON allows tabs.
fn tab_to_blame(text: &str) -> Option<usize> {
    let first = text.lines().position(|line| line.contains('\t'))?;
    let is_sound = |spaces| parse(&text.replace('\t', spaces)).is_ok();
    let is_in_indent = text
        .lines()
        .nth(first)?
        .trim_start_matches(' ')
        .starts_with('\t');
    let is_indented_with_it = is_in_indent && !text.trim_start().starts_with('[');
    (is_indented_with_it || is_sound(" ") || is_sound("  ")).then_some(first + 1)
}

/// Without the parser's advice to programmers.
fn brief(message: &str) -> String {
    let end = [" at line ", ", set DuplicateKeyPolicy", "; use "]
        .into_iter()
        .filter_map(|tail| message.find(tail))
        .min();
    message[..end.unwrap_or(message.len())].into()
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an offering")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            // Go reads a field's name in any case.
            let line = key.referenced.line();
            let name = key.value.to_lowercase();
            let (value, form) = match name.as_str() {
                it if TEXTS.contains(&it) => (
                    map.next_value::<Option<_>>().map(|it| it.map(Value::Text)),
                    "one value",
                ),
                it if LISTS.contains(&it) => (
                    map.next_value::<Option<_>>().map(|it| it.map(Value::List)),
                    "a list of names",
                ),
                it if MAPS.contains(&it) => (
                    map.next_value::<Option<Pairs>>()
                        .map(|it| it.map(|pairs| Value::Map(pairs.0))),
                    "names, each with one value",
                ),
                _ => (
                    map.next_value::<IgnoredAny>()
                        .map(|_| Some(Value::UnknownField)),
                    "a known field",
                ),
            };
            let explain = |error: A::Error| {
                A::Error::custom(format!(
                    "line {line}: {name} must be {form} ({})",
                    brief(&error.to_string())
                ))
            };
            let value = value.map_err(explain)?.unwrap_or(Value::Absent);
            self.0.push(Field { line, name, value });
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Pairs {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("names and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Option<String>>()? {
            self.0.push(Field {
                line: key.referenced.line(),
                name: key.value,
                value: value.unwrap_or_default(),
            });
        }
        Ok(self)
    }
}
