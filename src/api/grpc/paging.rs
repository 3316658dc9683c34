//! Which machines a List returns, and the cursor that says what is left.

use sha2::{Digest, Sha256};

use super::wire::{ListFilter, MachineState};
use crate::{
    api::inventory::{Cache, Run, View},
    store::machines::changes::Revision,
};

const CHECK_BYTES: usize = 8;
/// As many as `Cursor::starting_at` makes.
const MAX_RANGES: usize = 3;
/// The highest bit of a state mask.
const MAX_STATE_BIT: i32 = 15;

/// What one List returns.
pub struct Selection {
    pub runs: Vec<Run>,
    /// Where the client's next List continues.
    pub cursor: Vec<u8>,
}

/// The revisions that a client has yet to see, in order. A machine that changes moves to the last
/// range, which has no end.
struct Cursor(Vec<RevisionRange>);

#[derive(Clone, Copy)]
struct RevisionRange {
    after: Revision,
    /// Inclusive.
    until: Revision,
}

impl RevisionRange {
    fn new(after: Revision, until: Revision) -> Self {
        Self { after, until }
    }
}

impl Cursor {
    /// Covers every machine: those after `start`, then those up to `start`, then later changes.
    fn starting_at(start: Revision, head: Revision) -> Self {
        Self(vec![
            RevisionRange::new(start, head),
            RevisionRange::new(0, start),
            RevisionRange::new(head, Revision::MAX),
        ])
    }

    /// `None` if the cursor is empty, altered, or from another history.
    fn decode(bytes: &[u8], cache: &Cache) -> Option<Self> {
        let (body, check) = bytes.split_last_chunk::<CHECK_BYTES>()?;
        let (words, _) = body.as_chunks();
        // `encode` leaves out the end of the last range.
        let numbers: Vec<_> = words
            .iter()
            .copied()
            .map(u64::from_be_bytes)
            .chain([Revision::MAX])
            .collect();
        let (pairs, []) = numbers.as_chunks() else {
            return None;
        };
        let ranges: Vec<_> = pairs
            .iter()
            .map(|&[after, until]| RevisionRange::new(after, until))
            .collect();
        let is_valid = ranges.len() <= MAX_RANGES
            && ranges
                .iter()
                .all(|range| range.after <= range.until && range.after <= cache.head);
        (is_valid && *check == checksum(body, cache)).then_some(Self(ranges))
    }

    fn encode(&self, cache: &Cache) -> Vec<u8> {
        let numbers = self
            .0
            .iter()
            .flat_map(|range| [range.after, range.until])
            .filter(|number| *number != Revision::MAX);
        let body: Vec<_> = numbers.flat_map(u64::to_be_bytes).collect();
        [&body[..], &checksum(&body, cache)].concat()
    }
}

pub fn checksum(body: &[u8], cache: &Cache) -> [u8; CHECK_BYTES] {
    let digest = Sha256::new()
        .chain_update(&cache.history)
        .chain_update(body)
        .finalize();
    std::array::from_fn(|index| digest[index])
}

fn state_bit(state: i32) -> u16 {
    1_u16 << state.clamp(0, MAX_STATE_BIT)
}

/// One bit for each state that the filter names. A filter that names no state matches every state.
fn state_mask(filter: &ListFilter) -> u16 {
    if filter.states.is_empty() {
        return u16::MAX;
    }
    let mut mask = 0;
    for state in &filter.states {
        mask |= state_bit(*state);
    }
    mask
}

/// Selects the records for a List. A capped List with no cursor also advances the rotation.
pub fn select(cache: &mut Cache, filter: &ListFilter, view: &View) -> Selection {
    let states = state_mask(filter);
    let cap = usize::try_from(filter.max_results)
        .ok()
        .filter(|cap| *cap > 0);
    let given = Cursor::decode(&filter.since_revision, cache).filter(|_| !view.ignores_cursor);
    // Clients pick free slots by asking for a few, again and again, and expect different slots.
    let rotates = given.is_none() && cap.is_some();
    let rotation = (view.share.as_ref().map(|share| share.shard.clone()), states);
    let Cursor(ranges) = given.unwrap_or_else(|| {
        let start = match cache.rotation.get(&rotation) {
            Some(&start) if rotates && start <= cache.head => start,
            _ => 0,
        };
        Cursor::starting_at(start, cache.head)
    });

    let mut runs = view.retired_slots.clone();
    let mut count = 0;
    for (index, &RevisionRange { after, until }) in ranges.iter().enumerate() {
        let in_range = cache
            .records
            .after(after)
            .take_while(|record| record.revision() <= until);
        let wanted = in_range.filter(|record| {
            view.shows(*record) && states & state_bit(MachineState::from(record.state).into()) != 0
        });
        let mut last = after;
        for record in wanted {
            if Some(count) == cap {
                if rotates {
                    cache.rotation.insert(rotation, last);
                }
                let mut rest = ranges[index..].to_vec();
                rest[0].after = last;
                let cursor = Cursor(rest).encode(cache);
                return Selection { runs, cursor };
            }
            record.add_to(&mut runs);
            count += 1;
            last = record.revision();
        }
    }
    let later_changes = RevisionRange::new(cache.head, Revision::MAX);
    let cursor = Cursor(vec![later_changes]).encode(cache);
    Selection { runs, cursor }
}
