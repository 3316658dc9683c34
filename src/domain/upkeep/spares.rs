//! Whether a shard could get a replacement for a machine.

use crate::domain::{
    ids::{OfferingId, ShardId},
    lifecycle::State,
    machine::Machine,
    machine_spec::MachineSpec,
    supply::OfferingBackoff,
};

/// The offerings that have slots, as one pass of the leader uses them up.
pub struct Spares<'a> {
    provider: &'a str,
    supplies: Vec<Supply<'a>>,
}

pub struct Supply<'a> {
    pub id: &'a OfferingId,
    pub spec: &'a MachineSpec,
    pub backoff: Option<&'a OfferingBackoff>,
    /// How many of its free slots a shard could buy.
    pub free_slots: usize,
    /// Its machines that are not free slots.
    pub machines: Vec<&'a Machine>,
}

impl Supply<'_> {
    /// A server that has yet to serve a cluster is of use only to its own shard.
    fn take(&mut self, shard: Option<&ShardId>) -> bool {
        let is_spare = |machine: &&Machine| {
            let is_unused = matches!(
                machine.phase.state(),
                State::Creating | State::Idle | State::Configuring
            );
            is_unused
                && machine
                    .owner
                    .as_ref()
                    .zip(shard)
                    .is_none_or(|(its, ours)| its == ours)
        };
        if let Some(position) = self.machines.iter().position(is_spare) {
            self.machines.swap_remove(position);
            return true;
        }
        let has_free_slot = self.free_slots > 0;
        self.free_slots -= usize::from(has_free_slot);
        has_free_slot
    }
}

impl<'a> Spares<'a> {
    pub fn new(provider: &'a str, supplies: Vec<Supply<'a>>) -> Self {
        Self { provider, supplies }
    }

    /// Sets a spare aside for the machine. False if there is none.
    ///
    /// We do not know what the machine's pods need, so only its own flavor and region will do for
    /// certain. If no offering has those any more, the operator means another to take their place.
    pub fn take(&mut self, machine: &Machine) -> bool {
        let spec = &machine.spec;
        let is_alike = |supply: &Supply<'_>| {
            supply.spec.flavor == spec.flavor && supply.spec.region == spec.region
        };
        let is_offered = self.supplies.iter().any(is_alike);
        let mut usable = self
            .supplies
            .iter_mut()
            .filter(|supply| is_alike(supply) || !is_offered);
        usable.any(|supply| supply.take(machine.owner.as_ref()))
    }

    pub fn backoff_for(&self, spec: &MachineSpec) -> Option<&'a OfferingBackoff> {
        let own = spec.offering(self.provider);
        self.supplies
            .iter()
            .find(|supply| *supply.id == own)?
            .backoff
    }
}
