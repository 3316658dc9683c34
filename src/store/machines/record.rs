//! The stored form of a machine: a hash whose parts are JSON.

use std::{
    collections::HashMap,
    str::FromStr,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    domain::{
        ids::MachineId,
        machine::{Machine, Phase},
        machine_spec::MachineSpec,
    },
    store::{Error, Result},
};

/// Bytes, so that one field that is not UTF-8 spoils one record and not a whole reply.
pub type Field = Option<Vec<u8>>;

/// What `machine_row` in `lua/common.lua` returns: state, shape, host, binding, error,
/// since and withdrawn.
pub type Row = (Field, Field, Field, Field, Field, Field, Field);

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types are plain data")
}

/// The scripts take the empty string for "none".
pub fn to_json_or_empty(value: Option<&impl Serialize>) -> String {
    value.map(to_json).unwrap_or_default()
}

/// The error names the part and the place, never the content.
pub fn from_json<T: DeserializeOwned>(part: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Error::Unreadable(format!(
            "its stored {part} cannot be read at column {}",
            error.column()
        ))
    })
}

/// A page that a script has sent as JSON. One field that is not UTF-8 must not spoil it.
pub fn rows<T: DeserializeOwned>(json: &[u8]) -> Result<Vec<T>> {
    from_json("page", String::from_utf8_lossy(json).as_bytes())
}

pub fn text(field: Field) -> Option<String> {
    field.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// `None` if it is absent or cannot be read.
pub fn parsed<T: FromStr>(field: Field) -> Option<T> {
    text(field)?.parse().ok()
}

/// `None` if it is absent or cannot be read.
pub fn lenient<T: DeserializeOwned>(field: Option<&[u8]>) -> Option<T> {
    serde_json::from_slice(field?).ok()
}

/// `None` if there is no such machine.
pub fn machine(id: &MachineId, mut row: Row) -> Result<Option<Machine>> {
    let spec = spec(&row.1.take().unwrap_or_default());
    machine_with(spec, id, row)
}

/// For a machine that the script has just seen.
pub fn existing(id: &MachineId, row: Row) -> Result<Machine> {
    machine(id, row)?.ok_or_else(|| Error::Unreadable("its record is missing".into()))
}

/// As `machine`, for a row whose shape has been read already.
pub fn machine_with(
    spec: Result<Arc<MachineSpec>>,
    id: &MachineId,
    row: Row,
) -> Result<Option<Machine>> {
    let (state, _, host, binding, error, since, withdrawn) = row;
    let Some(state) = text(state) else {
        return Ok(None);
    };
    let unreadable = |why: &str| Error::Unreadable(why.into());
    let state = state
        .parse()
        .map_err(|_| unreadable("its stored state is not one that we know"))?;
    let host = host.map(|json| from_json("host", &json)).transpose()?;
    let binding = binding
        .map(|json| from_json("binding", &json))
        .transpose()?;
    let phase = Phase::assemble(state, host, binding, text(error))
        .ok_or_else(|| unreadable("its record lacks a part that its state needs"))?;
    let (since, is_withdrawn) = (parsed(since).unwrap_or(0), withdrawn.is_some());
    Ok(Some(Machine {
        id: id.clone(),
        spec: spec?,
        phase,
        since,
        is_withdrawn,
    }))
}

/// A fleet has few shapes and every call reads one, so each is parsed once.
pub fn spec(json: &[u8]) -> Result<Arc<MachineSpec>> {
    const MOST_KEPT: usize = 1024;
    static PARSED: LazyLock<Mutex<HashMap<Vec<u8>, Arc<MachineSpec>>>> =
        LazyLock::new(Mutex::default);
    let mut known = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(spec) = known.get(json) {
        return Ok(spec.clone());
    }
    if known.len() >= MOST_KEPT {
        known.clear();
    }
    let spec: Arc<MachineSpec> = from_json("shape", json)?;
    known.insert(json.into(), spec.clone());
    Ok(spec)
}
