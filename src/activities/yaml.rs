//! Reads YAML as Python does, since OpenStack's and cloud-init's files are written for Python.

use serde_saphyr::{
    DuplicateKeyPolicy, Options,
    granit_parser::{ErrorKind, Event, Parser},
};

/// Each repair parses the whole text again.
const MAX_REPAIRS: usize = 200;

/// Adds a space before each comment that touches a quote or a bracket, since Python allows such
/// comments. The error is the number of the first line whose syntax is wrong.
pub fn repair(text: &str) -> Result<String, usize> {
    let mut text = text.to_owned();
    let mut repairs = 0;
    while let Some(error) = Parser::new_from_str(&text).find_map(Result::err) {
        let comment = text
            .char_indices()
            .skip(error.marker().index())
            .find(|(_, c)| *c == '#');
        match (error.kind(), comment) {
            (ErrorKind::CommentNotSeparated, Some((index, _))) if repairs < MAX_REPAIRS => {
                text.insert(index, ' ')
            }
            _ => return Err(error.marker().line()),
        }
        repairs += 1;
    }
    Ok(text)
}

/// The message for text that the parser gave up on at that line. The message quotes nothing, since
/// the text may hold a secret.
pub fn syntax_error_message(text: &str, line: usize) -> String {
    // The parser often notices only on the next line.
    let suspects = text
        .lines()
        .zip(1..)
        .take(line)
        .skip(line.saturating_sub(2));
    for (suspect, number) in suspects {
        if suspect.trim_start_matches(' ').starts_with('\t') {
            return format!("line {number} is indented with a tab; use spaces");
        } else if suspect.contains(['\u{a0}', '\u{202f}']) {
            return format!(
                "line {number} has a no-break space, as a web page leaves; use plain spaces"
            );
        }
    }
    format!("line {line} cannot be read; check its indentation and quotes")
}

/// The line at which the text stops being a single document that is a mapping or is empty.
pub fn line_outside_one_mapping(text: &str) -> Option<usize> {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let events: Vec<_> = events
        .filter(|(event, _)| !matches!(event, Event::Comment(..)))
        .collect();
    // Each pair is the start of a document and the first event inside that document.
    let mut documents = events
        .iter()
        .zip(events.iter().skip(1))
        .filter(|((event, _), _)| matches!(event, Event::DocumentStart(..)));

    let (_, (root, root_span)) = documents.next()?;
    let is_mapping_or_empty = match root {
        Event::Scalar(value, ..) => matches!(&**value, "" | "~" | "null"),
        other => matches!(other, Event::MappingStart(..)),
    };
    if !is_mapping_or_empty {
        return Some(root_span.start.line());
    }
    let ((_, second_document_span), _) = documents.next()?;
    Some(second_document_span.start.line())
}

/// One anchor may be used any number of times. The limits on what anchors expand to still hold.
pub fn options() -> Options {
    serde_saphyr::options! { budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } }
}

/// If a key is given twice, the last value wins.
pub fn lenient_options() -> Options {
    let mut options = options();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_cannot_be_seen_is_named_with_its_line() {
        for (text, words) in [
            ("a:\n\tb: 1\n", "line 2 is indented with a tab"),
            ("a:\n  b:\u{a0}1\n  c: 2\n", "line 2 has a no-break space"),
            ("a:\n  b: 1\n c: 2\n", "line 3 cannot be read"),
        ] {
            let message = syntax_error_message(text, repair(text).unwrap_err());
            assert!(message.starts_with(words), "{message}");
        }
    }
}
