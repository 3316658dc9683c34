//! YAML as Python reads it, since that is what OpenStack's and cloud-init's files are written for.

use serde_saphyr::{
    DuplicateKeyPolicy, Options,
    granit_parser::{ErrorKind, Event, Parser},
};

/// Each costs another reading of the whole text.
const MOST_REPAIRS: usize = 200;

/// With a space before each comment that touches a quote or a bracket, which Python allows. The error is the first line
/// whose syntax is wrong.
pub fn repaired(text: &str) -> Result<String, usize> {
    let (mut text, mut repairs) = (text.to_owned(), 0);
    while let Some(error) = Parser::new_from_str(&text).find_map(Result::err) {
        let comment = text.char_indices().skip(error.marker().index()).find(|(_, c)| *c == '#');
        match (error.kind(), comment) {
            (ErrorKind::CommentNotSeparated, Some((at, _))) if repairs < MOST_REPAIRS => text.insert(at, ' '),
            _ => return Err(error.marker().line()),
        }
        repairs += 1;
    }
    Ok(text)
}

/// Where the text stops being one document that is a mapping, or empty.
pub fn line_outside_one_mapping(text: &str) -> Option<usize> {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let events: Vec<_> = events.filter(|(event, _)| !matches!(event, Event::Comment(..))).collect();
    let mut documents = events.windows(2).filter(|pair| matches!(pair[0].0, Event::DocumentStart(..)));
    let (first, second) = (&documents.next()?[1], documents.next().map(|pair| &pair[0]));
    let is_fit = match &first.0 {
        Event::Scalar(value, ..) => matches!(&**value, "" | "~" | "null"),
        other => matches!(other, Event::MappingStart(..)),
    };
    (if is_fit { second } else { Some(first) }).map(|(_, span)| span.start.line())
}

/// One anchor may be used any number of times. The limits on what anchors expand to still hold.
pub fn options() -> Options {
    serde_saphyr::options! { budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } }
}

/// Of a key that is given twice, the last wins.
pub fn lenient_options() -> Options {
    let mut options = options();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options
}
