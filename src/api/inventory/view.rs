//! The part of the inventory that one List shows.

use std::{collections::HashSet, sync::Arc};

use prost::Message;

use super::records::{EncodedSpec, Record, Records, Run, Summary};
use crate::{
    api::grpc::wire,
    domain::{ids::MachineId, lifecycle::State, shards::Share},
};

const RETIRED_ERROR: &str = "this free slot has a new id";

#[derive(Default)]
pub struct View {
    /// `None` shows every shard's machines.
    pub share: Option<Share>,
    pub free_slots: FreeSlots,
    /// Leaves out the IDLE machines that a shard never deletes, so that it forgets having written
    /// them off. Nothing else would ever end them.
    pub hides_reserved_idle: bool,
    /// The List is a full one, whatever cursor came with it.
    pub ignores_cursor: bool,
    /// Records of ids that are no longer in the inventory.
    pub retired_slots: Vec<Run>,
}

/// Which free slots a List shows. It can hide no machine that has a server.
#[derive(Default, PartialEq, Eq)]
pub enum FreeSlots {
    #[default]
    All,
    Except(HashSet<Arc<str>>),
    Only(HashSet<Arc<str>>),
    None,
}

impl View {
    pub fn shows(&self, record: Record<'_>) -> bool {
        let share = self.share.as_ref();
        if record.is_withdrawn
            || share.is_some_and(|share| !share.includes(record.owner.as_deref()))
        {
            return false;
        }
        match &self.free_slots {
            _ if record.state == State::Idle && self.hides_reserved_idle => {
                !record.shared.spec.is_listed_as_reserved()
            }
            _ if record.state != State::Speculative => true,
            FreeSlots::All => true,
            FreeSlots::Except(hidden) => !hidden.contains(&record.id),
            FreeSlots::Only(probes) => probes.contains(&record.id),
            FreeSlots::None => false,
        }
    }
}

/// Encodes the retired ids of free slots, as if they were in this state.
pub fn retired_slots(slots: &[(MachineId, Arc<EncodedSpec>)], state: State) -> Vec<Run> {
    let mut records = Records::default();
    for (revision, (id, spec)) in (1..).zip(slots) {
        let own = wire::Machine {
            last_error: if state == State::Failed {
                RETIRED_ERROR.into()
            } else {
                String::new()
            },
            ..wire::id_and_state(id, state)
        };
        let summary = Summary::bare(id, state, spec.clone());
        records.push(revision, summary, &own.encode_to_vec());
    }
    let mut runs = Vec::new();
    for record in records.after(0) {
        record.add_to(&mut runs);
    }
    runs
}
