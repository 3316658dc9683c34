//! Converts a backup to the Go provider's state file.

use anyhow::{Context, Result};
use strum::VariantArray;

use crate::{
    domain::{
        go_state::{GoFence, GoMachine, GoOperation, GoState},
        lifecycle::{CallKind, State},
        slot::GoId,
    },
    store::backup::Backup,
};

pub struct GoExport {
    pub state: GoState,
    /// How many machines have an id that the Go provider would not have made.
    pub with_our_ids: usize,
    /// How many machines have a call in flight.
    pub between_states: usize,
}

pub fn convert(backup: &Backup) -> Result<GoExport> {
    let revision = backup.taken_at.cast_signed();
    let mut state = GoState {
        rev: revision,
        // The Go provider numbers its operations, and must not reuse a number from before the
        // import.
        next_op: revision,
        ..GoState::default()
    };
    let mut with_our_ids = 0;
    let mut between_states = 0;
    for (id, saved) in &backup.machines {
        let machine = saved
            .machine(id)
            .with_context(|| format!("machine {id} cannot be exported"))?;
        // The Go provider has one offering for each flavor and region, and makes its own free slots.
        if machine.phase.state() == State::Speculative && machine.spec.id_suffix.is_some() {
            continue;
        }
        if is_between_states(machine.phase.state()) {
            between_states += 1;
        }
        let go_machine = GoMachine::of(&machine, &backup.provider);
        if GoId::parse(&go_machine.id).is_none() {
            with_our_ids += 1;
        }
        for token in saved.marks() {
            state.fences.push(GoFence {
                shard_id: token.shard,
                machine_id: go_machine.id.clone(),
                epoch: token.epoch,
                sequence: token.sequence,
            });
        }
        for kind in CallKind::VARIANTS {
            if let Some(operation) = saved.latest(*kind) {
                state.ops.push(GoOperation {
                    machine_id: go_machine.id.clone(),
                    kind: kind.to_string(),
                    operation_id: operation.to_string(),
                });
            }
        }
        state.machines.push(go_machine);
    }
    Ok(GoExport {
        state,
        with_our_ids,
        between_states,
    })
}

fn is_between_states(state: State) -> bool {
    CallKind::VARIANTS
        .iter()
        .any(|kind| kind.transition().running == state)
}
