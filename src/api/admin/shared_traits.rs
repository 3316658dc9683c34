//! Finds what the machines of a finding all have, and healthy machines lack.

use std::collections::{HashMap, HashSet};

use strum::VariantArray;

use super::{
    selector::shard_of,
    views::{SharedTrait, Stuck},
};
use crate::{
    api::inventory::{Cache, Image, Record},
    domain::{Millis, code::Code, finding::Subject, ids::ShardId, lifecycle::State, text},
};

const DAY_MS: Millis = 24 * 3_600_000;

/// Each is named as the part of a filter that selects by it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Trait {
    Image,
    Cluster,
    Zone,
    Offering,
    Shard,
}

/// The machines that are not free slots, and those free slots that need attention.
pub struct Fleet<'a> {
    by_id: HashMap<&'a str, Record<'a>>,
    /// A machine is healthy if it is CONFIGURED and has no fault. An IDLE one has proved nothing yet.
    healthy: Vec<Record<'a>>,
    first_shard: Option<&'a ShardId>,
    now: Millis,
}

/// Such findings are an operator's own doing, or the same for any machine.
fn says_nothing_of_its_machines(code: Code) -> bool {
    matches!(
        code,
        Code::Held | Code::Paused | Code::ByOperator | Code::NoWorker
    )
}

fn machines_of(finding: &Stuck) -> impl Iterator<Item = &str> {
    finding
        .subjects
        .iter()
        .filter_map(|stuck| match &stuck.subject {
            Subject::Machine(id) => Some(id.as_str()),
            _ => None,
        })
}

impl<'a> Fleet<'a> {
    /// `findings` are those of the whole fleet.
    pub fn new(
        cache: &'a Cache,
        findings: &[Stuck],
        first_shard: Option<&'a ShardId>,
        now: Millis,
    ) -> Self {
        let named: HashSet<_> = findings.iter().flat_map(machines_of).collect();
        let faults = findings
            .iter()
            .filter(|finding| !says_nothing_of_its_machines(finding.code));
        let faulty: HashSet<_> = faults.flat_map(machines_of).collect();
        let mut fleet = Self {
            by_id: HashMap::new(),
            healthy: Vec::new(),
            first_shard,
            now,
        };
        if named.is_empty() {
            return fleet;
        }
        for record in cache.records.after(0) {
            if record.state != State::Speculative || named.contains(record.id()) {
                fleet.by_id.insert(record.id(), record);
            }
            if record.state == State::Configured && !faulty.contains(record.id()) {
                fleet.healthy.push(record);
            }
        }
        fleet
    }

    pub fn cluster_of(&self, machine: &str) -> Option<&str> {
        self.by_id.get(machine)?.cluster()
    }

    /// Fills in the finding's `states` and `shared`.
    pub fn examine(&self, finding: &mut Stuck) {
        let machines: Vec<_> = machines_of(finding)
            .filter_map(|id| self.by_id.get(id).copied())
            .collect();
        for machine in &machines {
            *finding.states.entry(machine.state).or_default() += 1;
        }
        if machines.len() > 1
            && machines.len() == finding.count
            && !says_nothing_of_its_machines(finding.code)
        {
            finding.shared = Trait::VARIANTS
                .iter()
                .filter_map(|kind| self.shared(*kind, &machines))
                .collect();
        }
    }

    fn value_of<'r>(&'r self, kind: Trait, record: &'r Record<'_>) -> Option<&'r str> {
        match kind {
            Trait::Image => record.image().map(|image| &*image.id),
            Trait::Cluster => record.cluster(),
            Trait::Zone => Some(record.shared.spec.zone()),
            Trait::Offering => Some(record.shared.offering.as_str()),
            Trait::Shard => shard_of(record, self.first_shard),
        }
    }

    fn shared(&self, kind: Trait, machines: &[Record<'_>]) -> Option<SharedTrait> {
        let value = self.value_of(kind, &machines[0])?;
        let has_it = |record: &Record<'_>| self.value_of(kind, record) == Some(value);
        // With nothing healthy to compare with, every trait would stand out.
        let stands_out =
            !self.healthy.iter().any(has_it) && (kind == Trait::Image || !self.healthy.is_empty());
        if !stands_out || !machines.iter().all(has_it) {
            return None;
        }
        let (value, words) = match kind {
            Trait::Image => self.image_in_words(machines[0].image()?),
            Trait::Cluster | Trait::Zone => (value.into(), format!("are in {kind} {value}")),
            Trait::Offering | Trait::Shard => (value.into(), format!("are of {kind} {value}")),
        };
        let text = format!("all {} {words}", text::thousands(machines.len()));
        Some(SharedTrait {
            filter: kind.to_string(),
            value,
            text,
        })
    }

    /// Also gives what selects this image alone, since a name can move from one image to the next.
    fn image_in_words(&self, image: &Image) -> (String, String) {
        let mut images = self.by_id.values().filter_map(|record| record.image());
        let is_name_shared = images.any(|other| other.name == image.name && other.id != image.id);
        let (value, mut words) = if is_name_shared {
            (
                &image.id,
                format!("have image {} ({})", image.name, image.id),
            )
        } else {
            (&image.name, format!("have image {}", image.name))
        };
        let users = self
            .by_id
            .values()
            .filter(|record| record.image().is_some_and(|own| own.id == image.id));
        if let Some(first_used) = users.filter_map(|record| record.created()).min() {
            let is_recent = self.now.saturating_sub(first_used) < DAY_MS;
            let time = if is_recent {
                text::time_of_day(first_used)
            } else {
                text::format_time(first_used)
            };
            words = format!(
                "{words}, first used at {} UTC",
                &time[..time.len() - ":SS".len()]
            );
        }
        (value.clone(), words)
    }
}
