//! Machines as a List sends them: encoded, end to end, in order of revision.
//!
//! A full List is then a few thousand shared segments, and copies nothing.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    net::IpAddr,
    ops::{Deref, Range},
    sync::Arc,
};

use prost::encoding::encode_varint;

use crate::{
    domain::{
        Millis,
        ids::{MachineId, OfferingId, ShardId},
        lifecycle::State,
        machine_spec::MachineSpec,
    },
    store::machines::changes::Revision,
};

/// A change moves the rest of its segment, or copies the segment if a List is sending it.
const SEGMENT_BYTES: usize = 64 << 10;
/// `MachineList`'s field 1, with a length.
const MACHINE_TAG: u8 = 1 << 3 | 2;
/// Every byte of a varint but the last has this bit set.
const VARINT_CONTINUES: u8 = 0x80;

#[derive(Default)]
pub struct Records {
    /// The key is the revision of the first record that the segment was given.
    segments: BTreeMap<Revision, Segment>,
    revisions: HashMap<Arc<str>, Revision>,
    counts: HashMap<Group, usize>,
}

/// Machines that are counted together.
#[derive(PartialEq, Eq, Hash)]
pub struct Group {
    pub offering: Arc<OfferingId>,
    pub owner: Option<Arc<ShardId>>,
    pub state: State,
    pub is_withdrawn: bool,
}

#[derive(Default)]
struct Segment {
    bytes: Arc<Vec<u8>>,
    entries: Vec<Entry>,
}

struct Entry {
    revision: Revision,
    length: usize,
    summary: Summary,
}

/// What can be known of a machine without decoding it.
#[derive(Clone)]
pub struct Summary {
    pub id: Arc<str>,
    pub state: State,
    pub since: Millis,
    pub is_withdrawn: bool,
    pub owner: Option<Arc<ShardId>>,
    pub shared: Arc<EncodedSpec>,
    /// Absent if the machine has neither a server nor a cluster, as most have not.
    pub traits: Option<Box<Traits>>,
}

/// What operators search and compare machines by.
#[derive(Clone)]
pub struct Traits {
    pub cluster: Option<Box<str>>,
    pub image: Option<Arc<Image>>,
    pub address: Option<IpAddr>,
    pub created: Option<Millis>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Image {
    pub id: String,
    /// The id again, if the name is not known.
    pub name: String,
}

/// Protobuf messages merge when they are joined, so the fields that machines share are encoded
/// only once.
pub struct EncodedSpec {
    pub offering: Arc<OfferingId>,
    pub spec: Arc<MachineSpec>,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    entry: &'a Entry,
    segment: &'a Arc<Vec<u8>>,
    start: usize,
}

/// Records that lie side by side. A later change to a machine does not alter the run.
#[derive(Clone)]
pub struct Run {
    segment: Arc<Vec<u8>>,
    span: Range<usize>,
}

impl Records {
    /// `revision` must be later than any here, and the id must not be here.
    pub fn push(&mut self, revision: Revision, summary: Summary, own: &[u8]) {
        let mut last = match self.segments.last_entry() {
            Some(last) if last.get().bytes.len() < SEGMENT_BYTES => last,
            _ => self
                .segments
                .entry(revision)
                .insert_entry(Segment::default()),
        };
        let segment = last.get_mut();
        let start = segment.bytes.len();
        let bytes = Arc::make_mut(&mut segment.bytes);
        bytes.push(MACHINE_TAG);
        encode_varint((own.len() + summary.shared.bytes.len()) as u64, bytes);
        bytes.extend_from_slice(own);
        bytes.extend_from_slice(&summary.shared.bytes);
        self.revisions.insert(summary.id.clone(), revision);
        *self.counts.entry(summary.group()).or_default() += 1;
        segment.entries.push(Entry {
            revision,
            length: bytes.len() - start,
            summary,
        });
        if bytes.len() >= SEGMENT_BYTES {
            segment.shrink();
        }
    }

    pub fn remove(&mut self, id: &str) {
        let Some(revision) = self.revisions.remove(id) else {
            return;
        };
        let (&first, segment) = self
            .segments
            .range_mut(..=revision)
            .next_back()
            .expect("each record has a segment");
        let index = segment
            .entries
            .partition_point(|entry| entry.revision < revision);
        let start: usize = segment.entries[..index]
            .iter()
            .map(|entry| entry.length)
            .sum();
        let removed = segment.entries.remove(index);
        if let hash_map::Entry::Occupied(mut count) = self.counts.entry(removed.summary.group()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Arc::make_mut(&mut segment.bytes).drain(start..start + removed.length);
        if segment.entries.is_empty() {
            self.segments.remove(&first);
        } else if segment.bytes.len() < segment.bytes.capacity() / 2 {
            segment.shrink();
        }
    }

    pub fn get(&self, id: &str) -> Option<Record<'_>> {
        self.after(self.revisions.get(id)? - 1).next()
    }

    /// How many machines each group has. No group is empty.
    pub fn counts(&self) -> impl Iterator<Item = (&Group, usize)> {
        self.counts.iter().map(|(group, count)| (group, *count))
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Oldest first.
    pub fn after(&self, revision: Revision) -> impl Iterator<Item = Record<'_>> {
        let first = self
            .segments
            .range(..=revision)
            .next_back()
            .map_or(0, |(first, _)| *first);
        let records = self.segments.range(first..).flat_map(|(_, segment)| {
            segment.entries.iter().scan(0_usize, |end, entry| {
                let start = *end;
                *end += entry.length;
                Some(Record {
                    entry,
                    segment: &segment.bytes,
                    start,
                })
            })
        });
        records.skip_while(move |record| record.revision() <= revision)
    }
}

impl Summary {
    /// For a machine of which nothing more is known.
    pub fn bare(id: &MachineId, state: State, shared: Arc<EncodedSpec>) -> Self {
        Self {
            id: id.as_str().into(),
            state,
            since: 0,
            is_withdrawn: false,
            owner: None,
            shared,
            traits: None,
        }
    }

    pub fn cluster(&self) -> Option<&str> {
        self.traits.as_ref()?.cluster.as_deref()
    }

    pub fn image(&self) -> Option<&Image> {
        self.traits.as_ref()?.image.as_deref()
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.traits.as_ref()?.address
    }

    /// When its server was made.
    pub fn created(&self) -> Option<Millis> {
        self.traits.as_ref()?.created
    }

    /// Whether this is a free slot that is not withdrawn.
    pub fn is_listed_slot(&self) -> bool {
        self.state == State::Speculative && !self.is_withdrawn
    }

    fn group(&self) -> Group {
        Group {
            offering: self.shared.offering.clone(),
            owner: self.owner.clone(),
            state: self.state,
            is_withdrawn: self.is_withdrawn,
        }
    }
}

impl Segment {
    fn shrink(&mut self) {
        Arc::make_mut(&mut self.bytes).shrink_to_fit();
        self.entries.shrink_to_fit();
    }
}

impl Deref for Record<'_> {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.entry.summary
    }
}

impl<'a> Record<'a> {
    pub fn id(self) -> &'a str {
        &self.entry.summary.id
    }

    pub fn revision(self) -> Revision {
        self.entry.revision
    }

    /// The encoded fields that the machine does not share with other machines.
    pub fn own(self) -> &'a [u8] {
        let end = self.start + self.entry.length - self.shared.bytes.len();
        // A record begins with one byte of tag, and then its length as a varint.
        let after_tag = &self.segment[self.start + 1..end];
        let continued = after_tag
            .iter()
            .take_while(|byte| **byte >= VARINT_CONTINUES)
            .count();
        &after_tag[continued + 1..]
    }

    pub fn add_to(self, runs: &mut Vec<Run>) {
        let span = self.start..self.start + self.entry.length;
        match runs.last_mut() {
            Some(run) if Arc::ptr_eq(&run.segment, self.segment) && run.span.end == span.start => {
                run.span.end = span.end
            }
            _ => runs.push(Run {
                segment: self.segment.clone(),
                span,
            }),
        }
    }
}

impl AsRef<[u8]> for Run {
    fn as_ref(&self) -> &[u8] {
        &self.segment[self.span.clone()]
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::api::grpc::wire;

    fn decoded(runs: &[Run]) -> Vec<wire::Machine> {
        let bytes: Vec<u8> = runs.iter().flat_map(|run| run.as_ref().to_vec()).collect();
        wire::MachineList::decode(&*bytes).unwrap().machines
    }

    #[test]
    fn any_changes_read_back_as_a_plain_map_would_and_spare_a_list_that_is_being_sent() {
        let spec = r#"{"flavor":"b2-7","region":"GRA","usd_per_hour":1,
            "resources":{},"allocatable":{},"labels":{}}"#;
        let zone = wire::Machine {
            zone: "GRA".into(),
            ..Default::default()
        };
        let shared = Arc::new(EncodedSpec {
            offering: OfferingId::new("b2-7").into(),
            spec: serde_json::from_str(spec).unwrap(),
            bytes: zone.encode_to_vec(),
        });
        let mut random = StdRng::seed_from_u64(1);
        let mut records = Records::default();
        let mut model = BTreeMap::<Revision, wire::Machine>::new();
        let mut being_sent: Vec<Run> = Vec::new();
        let mut expected: Vec<wire::Machine> = Vec::new();
        for revision in 1..3000 {
            let id = format!("machine-{}", random.random_range(0..200));
            records.remove(&id);
            model.retain(|_, machine| machine.id != id);
            if random.random_bool(0.8) {
                let last_error = "x".repeat(1 << random.random_range(0..15));
                let own = wire::Machine {
                    id: id.clone(),
                    last_error,
                    ..Default::default()
                };
                let summary = Summary::bare(&MachineId::new(&id), State::Idle, shared.clone());
                records.push(revision, summary, &own.encode_to_vec());
                assert_eq!(records.get(&id).unwrap().own(), own.encode_to_vec());
                model.insert(
                    revision,
                    wire::Machine {
                        zone: zone.zone.clone(),
                        ..own
                    },
                );
            }
            if revision % 50 == 0 {
                assert!(decoded(&being_sent) == expected);
                let after = random.random_range(0..=revision);
                being_sent.clear();
                for record in records.after(after) {
                    if record.revision() % 7 > 0 {
                        record.add_to(&mut being_sent);
                    }
                }
                let wanted = model
                    .range(after + 1..)
                    .filter(|(revision, _)| **revision % 7 > 0);
                expected = wanted.map(|(_, machine)| machine.clone()).collect();
            }
        }
        assert!(records.segments.len() > 3 && records.revisions.len() == model.len());
        let counts: Vec<_> = records.counts().map(|(_, count)| count).collect();
        assert_eq!(counts, [model.len()]);
    }
}
