//! What the model shard believes about each machine.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Deref,
};

use strum::VariantArray;
use tokio::time::Instant;

use crate::{
    api::grpc::wire,
    domain::lifecycle::{CallKind, State},
};

/// The key of the shard metadata under which a machine keeps the priority of its need.
pub const PRIORITY_KEY: &str = "priority";

#[derive(Default)]
pub struct Inventory(BTreeMap<String, KnownMachine>);

#[derive(Clone, Debug)]
pub struct KnownMachine {
    /// FAILED if the shard has written the machine off, whatever `record` says.
    pub state: State,
    /// As it was at the machine's last change of state.
    pub record: wire::Machine,
    /// Whether this shard's own call began the machine's state.
    pub(super) is_own_work: bool,
    pub(super) since: Instant,
}

impl Deref for Inventory {
    type Target = BTreeMap<String, KnownMachine>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Inventory {
    pub(super) fn forget_all_but(&mut self, listed: &[wire::Machine]) {
        let listed: HashSet<_> = listed.iter().map(|machine| &machine.id).collect();
        self.0.retain(|id, _| listed.contains(id));
    }

    /// Takes a new id in any state, and otherwise only one legal step. So a record whose state has
    /// not changed is ignored, and no id leaves FAILED.
    pub(super) fn apply(&mut self, machine: wire::Machine) {
        let known = self.0.get(&machine.id).map(|known| known.state);
        if known
            .zip(machine.our_state())
            .is_none_or(|(from, to)| is_legal(from, to))
        {
            self.insert(machine, false);
        }
    }

    pub(super) fn apply_ack(&mut self, machine: wire::Machine) {
        self.insert(machine, true);
    }

    pub(super) fn write_off(&mut self, id: &str) {
        if let Some(known) = self.0.get_mut(id) {
            known.state = State::Failed;
        }
    }

    /// Ties go by id.
    pub(super) fn cheapest_first(&self, state: State) -> Vec<&KnownMachine> {
        let mut found: Vec<_> = self
            .0
            .values()
            .filter(|known| known.state == state)
            .collect();
        found.sort_by(|a, b| a.record.price_per_hour.total_cmp(&b.record.price_per_hour));
        found
    }

    fn insert(&mut self, record: wire::Machine, is_own_work: bool) {
        let Some(state) = record.our_state() else {
            return;
        };
        let known = KnownMachine {
            state,
            record,
            is_own_work,
            since: Instant::now(),
        };
        self.0.insert(known.record.id.clone(), known);
    }
}

impl KnownMachine {
    pub(super) fn priority(&self) -> u32 {
        let stored = self.record.shard_metadata.get(PRIORITY_KEY);
        stored
            .and_then(|priority| priority.parse().ok())
            .unwrap_or(0)
    }
}

fn is_legal(from: State, to: State) -> bool {
    let is_in_table = CallKind::VARIANTS.iter().any(|kind| {
        let step = kind.transition();
        let begins = from == step.from && to == step.running;
        let ends = from == step.running && (to == step.to || to == State::Failed);
        begins || ends
    });
    is_in_table || (from == State::Configuring && to == State::Idle)
}
