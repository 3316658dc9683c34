//! Searches the inventory for machines.

use std::{collections::HashMap, sync::Arc};

use memchr::memmem::Finder;
use prost::Message;

use super::{
    Admin, Refusal,
    views::{self, Machines, Search},
};
use crate::{
    api::{
        grpc::wire,
        inventory::{Cache, Record},
    },
    domain::{Millis, lifecycle::State, machine_spec::MachineSpec},
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

impl Admin {
    /// FAILED machines come first, then machines with servers, then free slots.
    pub async fn machines(&self, search: &Search) -> Result<Machines, Refusal> {
        let state = parse_state(&search.state)?;
        let now = self.api.store.registry().await?.now;
        let stuck = if search.code.is_empty() {
            None
        } else {
            Some(self.stuck_with(&search.code).await?)
        };
        let cache = self.api.inventory.current().await?;
        let text = Finder::new(search.q.trim());
        let after = search.changed_after.unwrap_or(0);
        let mut found: Vec<_> = self
            .matching(&cache, after, state, &search.offering)
            .collect();
        found.retain(|record| {
            text.find(record.own()).is_some()
                && stuck
                    .as_ref()
                    .is_none_or(|stuck| stuck.contains(&*record.id))
        });

        let total = found.len();
        let limit = search.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        if search.changed_after.is_none() {
            sort_and_truncate(&mut found, search.offset.saturating_add(limit));
        }
        let page = found.into_iter().skip(search.offset).take(limit);
        let machines = page
            .map(|record| {
                machine_view(
                    own_fields(record),
                    record.state,
                    record.since,
                    record.is_withdrawn,
                    &record.shared.spec,
                )
            })
            .collect();
        Ok(Machines {
            now,
            revision: cache.head,
            total,
            machines,
        })
    }

    /// An empty `offering` matches every offering.
    pub(super) fn matching<'a>(
        &self,
        cache: &'a Cache,
        after: u64,
        state: Option<State>,
        offering: &str,
    ) -> impl Iterator<Item = Record<'a>> {
        // Machines share a few specs, so each spec's offering is worked out only once.
        let mut matches_by_spec = HashMap::new();
        cache.records.after(after).filter(move |record| {
            if state.is_some_and(|state| state != record.state) {
                return false;
            }
            if offering.is_empty() {
                return true;
            }
            let spec_address = Arc::as_ptr(&record.shared).addr();
            *matches_by_spec
                .entry(spec_address)
                .or_insert_with(|| self.offering_of(&record.shared.spec).as_str() == offering)
        })
    }
}

/// An empty name means any state.
fn parse_state(name: &str) -> Result<Option<State>, Refusal> {
    if name.is_empty() {
        return Ok(None);
    }
    name.parse::<State>()
        .map(Some)
        .map_err(|_| Refusal::BadRequest(format!("{name:?} is not a state")))
}

/// Keeps only the first `count` records, in order, and so avoids sorting the whole fleet.
fn sort_and_truncate(records: &mut Vec<Record<'_>>, count: usize) {
    let rank = |record: &Record| {
        (
            record.state != State::Failed,
            record.state == State::Speculative,
            record.id.len(),
        )
    };
    let order = |a: &Record, b: &Record| (rank(a), &a.id).cmp(&(rank(b), &b.id));
    if count < records.len() {
        records.select_nth_unstable_by(count, order);
        records.truncate(count);
    }
    records.sort_unstable_by(order);
}

pub(super) fn own_fields(record: Record) -> wire::Machine {
    wire::Machine::decode(record.own()).expect("we encoded it")
}

pub(super) fn machine_view(
    own: wire::Machine,
    state: State,
    since: Millis,
    is_withdrawn: bool,
    spec: &MachineSpec,
) -> views::Machine {
    let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    views::Machine {
        id: own.id,
        state,
        since,
        flavor: spec.flavor.clone(),
        region: spec.region.to_string(),
        usd_per_hour: spec.usd_per_hour,
        server: own.host.map(|host| host.r#ref),
        cluster: non_empty(own.cluster),
        last_error: non_empty(own.last_error),
        is_withdrawn,
    }
}
