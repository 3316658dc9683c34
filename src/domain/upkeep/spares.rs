//! Whether a shard could get a replacement for a machine.

use crate::domain::{
    ids::OfferingId, lifecycle::State, machine::Machine, machine_spec::MachineSpec,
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
    /// From [`count_spares`].
    pub spares: usize,
}

/// The offering's machines that could become a replacement: its free slots, up to `max_free`, and the
/// servers that have yet to serve a cluster.
pub fn count_spares(count: u32, max_free: Option<u32>, machines: &[&Machine]) -> usize {
    let free = (count as usize).saturating_sub(machines.len());
    let is_unused = |machine: &&&Machine| {
        matches!(
            machine.phase.state(),
            State::Creating | State::Idle | State::Configuring
        )
    };
    free.min(max_free.map_or(free, |max| max as usize)) + machines.iter().filter(is_unused).count()
}

impl<'a> Spares<'a> {
    pub fn new(provider: &'a str, supplies: Vec<Supply<'a>>) -> Self {
        Self { provider, supplies }
    }

    /// Sets a spare aside for a machine of this spec. False if there is none.
    ///
    /// We do not know what the machine's pods need, so only its own flavor and region will do for
    /// certain. If no offering has those any more, the operator means another to take their place.
    pub fn take(&mut self, spec: &MachineSpec) -> bool {
        let own = spec.offering(self.provider);
        let is_alike = |supply: &Supply<'_>| {
            supply.spec.flavor == spec.flavor && supply.spec.region == spec.region
        };
        let is_offered = self.supplies.iter().any(is_alike);
        let usable = self
            .supplies
            .iter_mut()
            .filter(|supply| supply.spares > 0 && (is_alike(supply) || !is_offered));
        let Some(supply) = usable.min_by_key(|supply| *supply.id != own) else {
            return false;
        };
        supply.spares -= 1;
        true
    }

    pub fn backoff_for(&self, spec: &MachineSpec) -> Option<&'a OfferingBackoff> {
        let own = spec.offering(self.provider);
        self.supplies
            .iter()
            .find(|supply| *supply.id == own)?
            .backoff
    }
}
