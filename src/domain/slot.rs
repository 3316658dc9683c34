//! Slots, and the ids of the machines that fill them.

use super::ids::{MachineId, OfferingId, Region};

pub const FIRST_GENERATION: u64 = 1;

/// Where a machine's id places it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub offering: OfferingId,
    pub index: u32,
}

/// An id of the Go provider's, such as `ovh-public/OnDemand/b2-7/GRA11/007`, taken apart.
pub struct GoId<'a> {
    pub provider: &'a str,
    pub flavor: &'a str,
    pub region: &'a str,
    pub index: u32,
}

impl<'a> GoId<'a> {
    pub fn parse(machine: &'a str) -> Option<Self> {
        let parts: Vec<_> = machine.rsplitn(5, '/').collect();
        let [index, region, flavor, _capacity_type, provider] = parts[..] else {
            return None;
        };
        Some(Self {
            provider,
            flavor,
            region,
            index: index.parse().ok()?,
        })
    }
}

impl Slot {
    /// The id of the slot's machines, without the generation.
    ///
    /// The shard breaks ties by id. So the index comes before the suffix, and offerings of one
    /// flavor and region fill in turn.
    pub fn name(&self) -> String {
        match self.offering.parts() {
            (stem, Some(suffix)) => format!("{stem}-{:03}-{suffix}", self.index),
            (stem, None) => format!("{stem}-{:03}", self.index),
        }
    }

    /// The inverse of `name`.
    pub fn named(name: &str) -> Option<Self> {
        let words: Vec<_> = name.split('-').collect();
        let position = words.iter().rposition(|word| word.parse::<u32>().is_ok())?;
        let stem = words[..position].join("-");
        let suffix = words[position + 1..].join("-");
        let suffix = Some(suffix.as_str()).filter(|suffix| !suffix.is_empty());
        (!stem.is_empty()).then_some(Self {
            offering: OfferingId::new(stem).with_suffix(suffix),
            index: words[position].parse().ok()?,
        })
    }

    pub fn machine_id(&self, generation: u64) -> MachineId {
        MachineId::new(format!("{}-g{generation}", self.name()))
    }

    /// The inverse of `machine_id`. `None` for an id that we did not make.
    pub fn with_generation(machine: &MachineId) -> Option<(Self, u64)> {
        let (slot, generation) = machine.as_str().rsplit_once("-g")?;
        Some((Self::named(slot)?, generation.parse().ok()?))
    }

    /// Finds the slot from one of our ids, or from one of the Go provider's.
    pub fn of(machine: &MachineId) -> Option<Self> {
        if let Some(id) = GoId::parse(machine.as_str()) {
            return Some(Self {
                offering: OfferingId::of(id.provider, id.flavor, &Region::new(id.region)),
                index: id.index,
            });
        }
        Self::with_generation(machine).map(|(slot, _)| slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_names_its_slot() {
        for id in ["ovh-b2-7-gra11-012-g3", "ovh/OnDemand/b2-7/GRA11/012"] {
            let slot = Slot::of(&MachineId::new(id)).unwrap();
            assert_eq!((slot.offering.as_str(), slot.index), ("ovh-b2-7-gra11", 12));
        }
        assert_eq!(Slot::of(&MachineId::new("web-1")), None);
    }
}
