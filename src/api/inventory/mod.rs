//! Every machine's encoded record, in memory. The inventory catches up from Redis by revision
//! before each use, so an answer is current and costs only what has changed.

mod records;
mod view;

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use prost::Message;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use self::records::{Records, Traits};
pub use self::{
    records::{EncodedSpec, Image, Record, Run, Summary},
    view::{FreeSlots, View, retired_slots},
};
use super::grpc::wire;
use crate::{
    domain::{
        ids::{MachineId, ShardId},
        machine::{Host, Machine},
        machine_spec::MachineSpec,
    },
    store::{
        self, Store,
        machines::changes::{Change, ChangedRecord, Page, PartialRecord, Revision},
    },
};

pub struct Inventory {
    store: Store,
    provider: String,
    cache: Mutex<Cache>,
    /// Readable while the cache is locked.
    is_loading: AtomicBool,
}

#[derive(Default)]
pub struct Cache {
    /// Revisions compare only within one history.
    pub history: String,
    pub head: Revision,
    pub records: Records,
    /// Where the next capped List with no cursor starts, for each shard and filter.
    pub rotation: HashMap<(Option<ShardId>, u16), Revision>,
    /// Retirements up to here were over before this copy was begun.
    loaded_from: Revision,
    /// During a reload, this holds the last good form of any record that turns out unreadable.
    former: Records,
    specs: Vec<Arc<EncodedSpec>>,
    owners: HashSet<Arc<ShardId>>,
    images: HashSet<Arc<Image>>,
    current_as_of: Option<Instant>,
}

/// One machine, ready to be added to `Records`.
struct EncodedMachine {
    summary: Summary,
    /// The encoded fields that the machine does not share with other machines.
    own: Vec<u8>,
}

impl Inventory {
    pub fn new(store: Store, provider: &str) -> Self {
        Self {
            store,
            provider: provider.into(),
            cache: Mutex::default(),
            is_loading: AtomicBool::default(),
        }
    }

    /// Whether it is part of the way through reading every record, as after a start or a failover.
    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Ordering::Relaxed)
    }

    /// The cache holds every change that was acknowledged before this call. The call may be
    /// cancelled, and the next call continues from where it stopped.
    pub async fn current(&self) -> store::Result<MutexGuard<'_, Cache>> {
        let called_at = Instant::now();
        let mut cache = self.cache.lock().await;
        let read = |after: Revision| async move {
            (Instant::now(), self.store.changes_after(after).await)
        };
        let mut read_ahead = None;
        while cache.current_as_of.is_none_or(|as_of| as_of <= called_at) {
            let (read_at, page) = match read_ahead.take() {
                Some(next) => next,
                None => read(cache.head).await,
            };
            let page = page?;
            let has_missed_retirements = page.floor > cache.head.max(cache.loaded_from);
            if page.history != cache.history || page.head < cache.head || has_missed_retirements {
                cache.start_reload(page.history, page.head);
                self.is_loading.store(true, Ordering::Relaxed);
            } else if page.reached >= page.head {
                cache.apply_page(page, &self.provider)?;
                cache.current_as_of = Some(read_at);
                cache.former = Records::default();
                self.is_loading.store(false, Ordering::Relaxed);
            } else {
                // Redis gathers the next page while we decode this page. The yield lets the
                // request go out first.
                let (next, applied) = tokio::join!(biased; read(page.reached), async {
                    tokio::task::yield_now().await;
                    cache.apply_page(page, &self.provider)
                });
                applied?;
                read_ahead = Some(next);
            }
        }
        Ok(cache)
    }
}

impl Cache {
    fn start_reload(&mut self, history: String, head: Revision) {
        let records = std::mem::take(&mut self.records);
        if self.former.is_empty() {
            self.former = records;
        }
        self.history = history;
        self.head = 0;
        self.loaded_from = head;
        self.current_as_of = None;
    }

    fn apply_page(&mut self, page: Page, provider: &str) -> store::Result<()> {
        let reached = page.reached;
        for change in page.changes()? {
            self.apply(change, provider);
        }
        self.head = reached;
        Ok(())
    }

    fn apply(&mut self, change: Change, provider: &str) {
        let Change {
            id,
            revision,
            record,
        } = change;
        let encoded = match record {
            ChangedRecord::Machine(machine) => Some(self.encode(machine, provider)),
            ChangedRecord::Retired => None,
            ChangedRecord::Unreadable { error, partial } => {
                tracing::warn!(machine = %id, %error, "a record cannot be read");
                // The shard would forget an id that List left out.
                self.last_good(&id)
                    .or_else(|| Some(self.encode_partial(&id, partial?, provider)))
            }
        };
        self.records.remove(id.as_str());
        if let Some(EncodedMachine { summary, own }) = encoded {
            self.records.push(revision, summary, &own);
        }
    }

    fn last_good(&self, id: &MachineId) -> Option<EncodedMachine> {
        let id = id.as_str();
        let record = self.records.get(id).or_else(|| self.former.get(id))?;
        Some(EncodedMachine {
            summary: Summary::clone(&record),
            own: record.own().to_vec(),
        })
    }

    fn encode(&mut self, machine: Machine, provider: &str) -> EncodedMachine {
        let own = wire::own_fields(&machine, provider).encode_to_vec();
        let summary = Summary {
            id: machine.id.as_str().into(),
            state: machine.phase.state(),
            since: machine.since,
            is_withdrawn: machine.is_withdrawn,
            traits: self.traits_of(&machine),
            owner: machine.owner.map(|owner| intern(&mut self.owners, owner)),
            shared: self.intern_spec(machine.spec, provider),
        };
        EncodedMachine { summary, own }
    }

    /// Encodes what can still be read of a damaged record.
    fn encode_partial(
        &mut self,
        id: &MachineId,
        record: PartialRecord,
        provider: &str,
    ) -> EncodedMachine {
        let summary = Summary {
            owner: record.owner.map(|owner| intern(&mut self.owners, owner)),
            ..Summary::bare(id, record.state, self.intern_spec(record.spec, provider))
        };
        EncodedMachine {
            summary,
            own: wire::id_and_state(id, record.state).encode_to_vec(),
        }
    }

    fn traits_of(&mut self, machine: &Machine) -> Option<Box<Traits>> {
        let host = machine.phase.host();
        let binding = machine.phase.binding();
        if host.is_none() && binding.is_none() {
            return None;
        }
        let image = host.and_then(|host| {
            Some(Image {
                id: host.image_id()?.into(),
                name: host.image_in_words()?.into(),
            })
        });
        Some(Box::new(Traits {
            cluster: binding.map(|binding| binding.cluster.as_str().into()),
            image: image.map(|image| intern(&mut self.images, image)),
            address: host.and_then(|host| host.address),
            created: host.and_then(Host::created),
        }))
    }

    /// Returns the one encoding of this spec. The spec moves to the front of the list, since the
    /// next machine is likely to have the same spec.
    fn intern_spec(&mut self, spec: Arc<MachineSpec>, provider: &str) -> Arc<EncodedSpec> {
        let position = self
            .specs
            .iter()
            .position(|known| Arc::ptr_eq(&known.spec, &spec) || known.spec == spec);
        if let Some(index) = position {
            self.specs.swap(0, index);
        } else {
            self.specs.retain(|known| Arc::strong_count(known) > 1);
            let bytes = wire::shared_fields(&spec).encode_to_vec();
            let offering = spec.offering(provider).into();
            self.specs.insert(
                0,
                Arc::new(EncodedSpec {
                    offering,
                    spec,
                    bytes,
                }),
            );
        }
        self.specs[0].clone()
    }
}

/// Gives the one copy of a value that many machines have.
fn intern<T: Eq + Hash>(copies: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    if let Some(known) = copies.get(&value) {
        return known.clone();
    }
    copies.retain(|known| Arc::strong_count(known) > 1);
    let value = Arc::new(value);
    copies.insert(value.clone());
    value
}
