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

use super::fields::{ListField, MapField, TextField};
use crate::activities::yaml;

const EXAMPLE: &str = r#"{"flavor": "b2-7", "count": 10}"#;

pub struct Field<T = Value> {
    pub line: u64,
    pub name: String,
    pub value: T,
}

pub enum Value {
    Text(TextField, String),
    List(ListField, Vec<String>),
    Map(MapField, Vec<Field<String>>),
    /// The value is null, which means the same as leaving the field out.
    Absent,
    UnknownField,
}

pub struct Entry(pub Vec<Field>);

struct Pairs(Vec<Field<String>>);

/// The error is one line, which begins with its line number.
pub fn parse(text: &str) -> Result<Vec<Entry>, String> {
    for (index, line) in text.lines().enumerate() {
        check_characters(line).map_err(|why| format!("line {}: {why}", index + 1))?;
    }
    match serde_saphyr::from_str_with_options::<Option<Vec<Entry>>>(text, yaml::options()) {
        Ok(entries) => Ok(entries.unwrap_or_default()),
        Err(error) => {
            let message = without_advice(&error.without_snippet().to_string());
            let line = error.location().map_or(1, |location| location.line());
            Err(explain_syntax_error(text, line, message))
        }
    }
}

/// YAML would take these characters for text, and its error would be about something else.
fn check_characters(line: &str) -> Result<(), &'static str> {
    let code = line.split('#').next().unwrap_or_default();
    let has_c_comment = code
        .split_whitespace()
        .any(|word| word.starts_with("//") || word.starts_with("/*"));
    if has_c_comment {
        return Err("write comments with #, not with // or /*");
    }
    if code.contains(['“', '”', '‘', '’']) {
        return Err("it has a curly quote; use straight quotes");
    }
    if code.contains(['\u{a0}', '\u{202f}']) {
        return Err("it has a no-break space, as a web page leaves; use plain spaces");
    }
    Ok(())
}

fn explain_syntax_error(text: &str, line: u64, message: String) -> String {
    if let Some(tab_line) = line_with_bad_tab(text) {
        return format!("line {tab_line}: it has a tab; use spaces");
    }
    // `Entry::visit_map` wrote this message, and has named the line already.
    if message.starts_with("line ") {
        return message;
    }
    let why = if let Some(field) = message.strip_prefix("duplicate mapping key: ") {
        format!("{field}: it is given twice; in YAML, begin each offering with \"- \"")
    } else if message.contains("expected sequence") {
        format!("it must be a list, such as [{EXAMPLE}]")
    } else if message.contains("expected mapping") {
        format!("an offering has fields, such as {EXAMPLE}; in YAML, put a space after each colon")
    } else {
        format!("{message}; check the commas, quotes and indentation there")
    };
    format!("line {line}: {why}")
}

/// The first line with a tab, if tabs are why the text does not parse. JSON allows tabs.
fn line_with_bad_tab(text: &str) -> Option<usize> {
    let (index, line) = text
        .lines()
        .enumerate()
        .find(|(_, line)| line.contains('\t'))?;
    let is_json = text.trim_start().starts_with('[');
    let is_yaml_indent = !is_json && line.trim_start_matches(' ').starts_with('\t');
    let parses_with = |spaces| parse(&text.replace('\t', spaces)).is_ok();
    (is_yaml_indent || parses_with(" ") || parses_with("  ")).then_some(index + 1)
}

/// Cuts off the parser's advice to programmers.
fn without_advice(message: &str) -> String {
    let end = [" at line ", ", set DuplicateKeyPolicy", "; use "]
        .into_iter()
        .filter_map(|tail| message.find(tail))
        .min();
    message[..end.unwrap_or(message.len())].into()
}

/// Reads the value of the field `name`, in the form that the field takes.
fn next_value<'de, A: MapAccess<'de>>(map: &mut A, name: &str) -> Result<Value, String> {
    let must_be = |form: &str, error: A::Error| {
        format!(
            "{name} must be {form} ({})",
            without_advice(&error.to_string())
        )
    };
    if let Ok(field) = name.parse::<TextField>() {
        let text: Option<String> = map
            .next_value()
            .map_err(|error| must_be("one value", error))?;
        return Ok(text.map_or(Value::Absent, |text| Value::Text(field, text)));
    }
    if let Ok(field) = name.parse::<ListField>() {
        let names: Option<Vec<String>> = map
            .next_value()
            .map_err(|error| must_be("a list of names", error))?;
        return Ok(names.map_or(Value::Absent, |names| Value::List(field, names)));
    }
    if let Ok(field) = name.parse::<MapField>() {
        let pairs: Option<Pairs> = map
            .next_value()
            .map_err(|error| must_be("names, each with one value", error))?;
        return Ok(pairs.map_or(Value::Absent, |Pairs(pairs)| Value::Map(field, pairs)));
    }
    map.next_value::<IgnoredAny>()
        .map_err(|error| must_be("a known field", error))?;
    Ok(Value::UnknownField)
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an offering")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let line = key.referenced.line();
            // Go reads a field's name in any case.
            let name = key.value.to_lowercase();
            let value = next_value(&mut map, &name)
                .map_err(|why| A::Error::custom(format!("line {line}: {why}")))?;
            self.0.push(Field { line, name, value });
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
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
