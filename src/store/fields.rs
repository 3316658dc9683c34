//! Stored values, to and from their types.

use std::str::FromStr;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{Error, Result};

/// A stored value, if there is one. It is bytes, so that one value that is not UTF-8 spoils one
/// record and not a whole reply.
pub type Field = Option<Bytes>;

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types are plain data")
}

/// The error names the part and the place, never the content.
pub fn from_json<T: DeserializeOwned>(part: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        let column = error.column();
        Error::Unreadable(format!(
            "its stored {part} cannot be read at column {column}"
        ))
    })
}

pub fn as_text(field: Option<&[u8]>) -> Option<String> {
    field.map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// `None` if the field is absent or cannot be read.
pub fn parse<T: FromStr>(field: Option<&[u8]>) -> Option<T> {
    str::from_utf8(field?).ok()?.parse().ok()
}

/// `None` if the field is absent or cannot be read.
pub fn parse_json<T: DeserializeOwned>(field: Option<&[u8]>) -> Option<T> {
    serde_json::from_slice(field?).ok()
}
