//! The stored form of a machine: a hash whose parts are JSON.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use moka::sync::Cache;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    domain::{
        ids::{MachineId, ShardId},
        machine::{Machine, Phase},
        machine_spec::MachineSpec,
    },
    store::{
        Error, Result,
        fields::{Field, as_text, from_json, parse},
    },
};

const MAX_CACHED_SPECS: u64 = 1024;

/// What `record_at` in `record.lua` gives. Every field is absent if there is no such machine.
#[derive(Default, Deserialize)]
pub struct Record {
    pub state: Field,
    #[serde(rename = "shape")]
    pub spec: Field,
    pub host: Field,
    pub binding: Field,
    pub error: Field,
    pub since: Field,
    pub withdrawn: Field,
    pub owner: Field,
}

impl Record {
    /// `None` if there is no such machine.
    pub fn to_machine(&self, id: &MachineId) -> Result<Option<Machine>> {
        if self.state.is_none() {
            return Ok(None);
        }
        self.with_spec(id, parse_spec(self.spec.as_deref()))
            .map(Some)
    }

    /// For a machine that a script has just seen.
    pub fn to_existing_machine(&self, id: &MachineId) -> Result<Machine> {
        self.to_machine(id)?
            .ok_or_else(|| unreadable("its record is missing"))
    }

    /// For a record whose spec has been parsed already.
    pub fn with_spec(&self, id: &MachineId, spec: Result<Arc<MachineSpec>>) -> Result<Machine> {
        let state = parse(self.state.as_deref())
            .ok_or_else(|| unreadable("its stored state is not one that we know"))?;
        let host = optional_part("host", self.host.as_deref())?;
        let binding = optional_part("binding", self.binding.as_deref())?;
        let error = as_text(self.error.as_deref());
        let phase = Phase::assemble(state, host, binding, error)
            .ok_or_else(|| unreadable("its record lacks a part that its state needs"))?;
        Ok(Machine {
            id: id.clone(),
            spec: spec?,
            phase,
            since: parse(self.since.as_deref()).unwrap_or(0),
            is_withdrawn: self.withdrawn.is_some(),
            owner: as_text(self.owner.as_deref()).map(ShardId::new),
        })
    }
}

/// A fleet has few specs and every call reads one, so each is parsed once.
pub fn parse_spec(json: Option<&[u8]>) -> Result<Arc<MachineSpec>> {
    static PARSED: LazyLock<Cache<Bytes, Arc<MachineSpec>>> =
        LazyLock::new(|| Cache::new(MAX_CACHED_SPECS));
    let json = Bytes::copy_from_slice(json.unwrap_or_default());
    PARSED
        .try_get_with_by_ref(&json, || from_json("shape", &json))
        .map_err(Arc::unwrap_or_clone)
}

fn optional_part<T: DeserializeOwned>(part: &str, json: Option<&[u8]>) -> Result<Option<T>> {
    json.map(|json| from_json(part, json)).transpose()
}

fn unreadable(why: &str) -> Error {
    Error::Unreadable(why.into())
}

/// The name under which a spec is stored, as `retain_spec` in `writes.lua` makes it.
pub fn spec_name(json: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, json);
    hex::encode(&digest.as_ref()[..8])
}
