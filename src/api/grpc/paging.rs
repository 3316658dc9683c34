//! Which machines a List returns, and the cursor that says what is left.

use sha2::{Digest, Sha256};

use super::wire::{ListFilter, MachineState};
use crate::{
    api::inventory::{Cache, Run},
    store::machines::changes::Revision,
};

const CHECK_BYTES: usize = 8;

/// The revisions that a client has yet to see, as (after, up to and including), in
/// order. A machine that changes moves to the last range, which has no end.
struct Cursor(Vec<(Revision, Revision)>);

impl Cursor {
    /// `None` if it is empty, altered, or from another history.
    fn decode(bytes: &[u8], cache: &Cache) -> Option<Self> {
        let (body, check) = bytes.split_last_chunk::<CHECK_BYTES>()?;
        let numbers: Vec<_> = body
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_be_bytes)
            .chain([Revision::MAX])
            .collect();
        let (ranges, []) = numbers.as_chunks() else {
            return None;
        };
        let ranges: Vec<_> = ranges
            .iter()
            .map(|&[after, until]| (after, until))
            .collect();
        let is_sound = ranges.len() <= 3
            && ranges
                .iter()
                .all(|(after, until)| after <= until && *after <= cache.head);
        (is_sound && *check == checksum(body, cache)).then_some(Self(ranges))
    }

    fn encode(&self, cache: &Cache) -> Vec<u8> {
        let numbers = self
            .0
            .iter()
            .flat_map(|&(after, until)| [after, until])
            .filter(|number| *number != Revision::MAX);
        let body: Vec<_> = numbers.flat_map(u64::to_be_bytes).collect();
        [&body[..], &checksum(&body, cache)].concat()
    }
}

fn checksum(body: &[u8], cache: &Cache) -> [u8; CHECK_BYTES] {
    let digest = Sha256::new()
        .chain_update(&cache.history)
        .chain_update(body)
        .finalize();
    std::array::from_fn(|at| digest[at])
}

/// The records, and the cursor that goes on from them.
pub fn select(cache: &mut Cache, filter: &ListFilter) -> (Vec<Run>, Vec<u8>) {
    let bit = |state: i32| 1_u16 << state.clamp(0, 15);
    let states = filter
        .states
        .iter()
        .map(|state| bit(*state))
        .reduce(|all, one| all | one)
        .unwrap_or(u16::MAX);
    let cap = usize::try_from(filter.max_results)
        .ok()
        .filter(|cap| *cap > 0);
    let given = Cursor::decode(&filter.since_revision, cache);
    let rotates = given.is_none() && cap.is_some();
    let Cursor(ranges) = given.unwrap_or_else(|| {
        // Clients pick free slots by asking for a few, again and again, and expect different ones.
        let start = cache
            .rotation
            .get(&states)
            .copied()
            .filter(|start| rotates && *start <= cache.head)
            .unwrap_or(0);
        Cursor(vec![
            (start, cache.head),
            (0, start),
            (cache.head, Revision::MAX),
        ])
    });

    let mut runs = Vec::new();
    let mut count = 0;
    for (at, &(after, until)) in ranges.iter().enumerate() {
        let in_range = cache
            .records
            .after(after)
            .take_while(|record| record.revision() <= until);
        let wanted = in_range.filter(|it| {
            !it.is_withdrawn && states & bit(MachineState::from(it.state).into()) != 0
        });
        let mut last = after;
        for record in wanted {
            if Some(count) == cap {
                if rotates {
                    cache.rotation.insert(states, last);
                }
                let rest = [(last, until)]
                    .into_iter()
                    .chain(ranges[at + 1..].iter().copied());
                return (runs, Cursor(rest.collect()).encode(cache));
            }
            record.add_to(&mut runs);
            (count, last) = (count + 1, record.revision());
        }
    }
    (
        runs,
        Cursor(vec![(cache.head, Revision::MAX)]).encode(cache),
    )
}
