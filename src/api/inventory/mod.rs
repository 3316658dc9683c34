//! Every machine's encoded record, in memory. It catches up from Redis by revision before each
//! use, so an answer is current and costs only what has changed.

mod records;

use std::{collections::HashMap, sync::Arc};

use prost::Message;
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use self::records::{EncodedShape, Records, Summary};
pub use self::records::{Record, Run};
use super::grpc::wire;
use crate::{
    domain::{machine::Machine, machine_spec::MachineSpec},
    store::{
        self, Store,
        machines::changes::{Change, ChangedRecord, Page, Revision},
    },
};

pub struct Inventory {
    store: Store,
    provider: String,
    cache: Mutex<Cache>,
}

#[derive(Default)]
pub struct Cache {
    /// Revisions compare only within one history.
    pub history: String,
    pub head: Revision,
    pub records: Records,
    /// Where the next capped List with no cursor starts, for each filter.
    pub rotation: HashMap<u16, Revision>,
    /// Retirements up to here were over before this copy was begun.
    loaded_from: Revision,
    /// While it reloads: the last good form of any record that turns out unreadable.
    former: Records,
    specs: Vec<Arc<EncodedShape>>,
    current_as_of: Option<Instant>,
}

impl Inventory {
    pub fn new(store: Store, provider: &str) -> Self {
        Self {
            store,
            provider: provider.into(),
            cache: Mutex::default(),
        }
    }

    /// Holds every change that was acknowledged before this call. It may be
    /// cancelled, and the next call goes on from where it was.
    pub async fn current(&self) -> store::Result<MutexGuard<'_, Cache>> {
        let asked = Instant::now();
        let mut cache = self.cache.lock().await;
        let read = |after: Revision| async move {
            (Instant::now(), self.store.changes_after(after).await)
        };
        let mut read_ahead = None;
        while cache.current_as_of.is_none_or(|read| read <= asked) {
            let (read_at, page) = match read_ahead.take() {
                Some(next) => next,
                None => read(cache.head).await,
            };
            let page = page?;
            let has_missed_retirements = page.floor > cache.head.max(cache.loaded_from);
            if page.history != cache.history || page.head < cache.head || has_missed_retirements {
                cache.begin_again(page.history, page.head);
            } else if page.reached >= page.head {
                cache.take_in(page, &self.provider)?;
                (cache.current_as_of, cache.former) = (Some(read_at), Records::default());
            } else {
                // Redis gathers the next page while we decode this one, once the request has been let out.
                let (next, taken_in) = tokio::join!(biased; read(page.reached), async {
                    tokio::task::yield_now().await;
                    cache.take_in(page, &self.provider)
                });
                taken_in?;
                read_ahead = Some(next);
            }
        }
        Ok(cache)
    }
}

impl Cache {
    fn begin_again(&mut self, history: String, head: Revision) {
        let records = std::mem::take(&mut self.records);
        if self.former.is_empty() {
            self.former = records;
        }
        (
            self.history,
            self.head,
            self.loaded_from,
            self.current_as_of,
        ) = (history, 0, head, None);
    }

    fn take_in(&mut self, page: Page, provider: &str) -> store::Result<()> {
        let reached = page.reached;
        for change in page.changes()? {
            self.apply(change, provider);
        }
        self.head = reached;
        Ok(())
    }

    fn apply(
        &mut self,
        Change {
            id,
            revision,
            record,
        }: Change,
        provider: &str,
    ) {
        let encoded = match record {
            ChangedRecord::Machine(machine) => Some(self.encode(machine, provider)),
            ChangedRecord::Retired => None,
            ChangedRecord::Unreadable { error, partial } => {
                tracing::warn!(machine = %id, %error, "a record cannot be read");
                // The shard would forget an id that List left out.
                let last_good = self
                    .records
                    .get(id.as_str())
                    .or_else(|| self.former.get(id.as_str()));
                last_good
                    .map(|record| (Summary::clone(&record), record.own().to_vec()))
                    .or_else(|| {
                        let (state, spec) = partial?;
                        let wire_state = wire::MachineState::from(state).into();
                        let own = wire::Machine {
                            id: id.to_string(),
                            state: wire_state,
                            ..Default::default()
                        };
                        let id = id.as_str().into();
                        let shared = self.shared(spec);
                        Some((
                            Summary {
                                id,
                                state,
                                since: 0,
                                is_withdrawn: false,
                                shared,
                            },
                            own.encode_to_vec(),
                        ))
                    })
            }
        };
        self.records.remove(id.as_str());
        if let Some((summary, own)) = encoded {
            self.records.push(revision, summary, &own);
        }
    }

    fn encode(&mut self, machine: Machine, provider: &str) -> (Summary, Vec<u8>) {
        let own = wire::own_fields(&machine, provider).encode_to_vec();
        let Machine {
            id,
            spec,
            phase,
            since,
            is_withdrawn,
        } = machine;
        (
            Summary {
                id: id.as_str().into(),
                state: phase.state(),
                since,
                is_withdrawn,
                shared: self.shared(spec),
            },
            own,
        )
    }

    fn shared(&mut self, spec: Arc<MachineSpec>) -> Arc<EncodedShape> {
        let known = self
            .specs
            .iter()
            .position(|known| Arc::ptr_eq(&known.spec, &spec) || known.spec == spec);
        if let Some(at) = known {
            self.specs.swap(0, at);
        } else {
            self.specs.retain(|known| Arc::strong_count(known) > 1);
            let bytes = wire::shared_fields(&spec).encode_to_vec();
            self.specs.insert(0, Arc::new(EncodedShape { spec, bytes }));
        }
        self.specs[0].clone()
    }
}
