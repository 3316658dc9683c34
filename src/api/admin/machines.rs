//! Searches the inventory for machines.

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
    domain::{Millis, ids::ShardId, lifecycle::State, machine_spec::MachineSpec},
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

impl Admin {
    /// FAILED machines come first, then machines with servers, then free slots.
    pub async fn machines(&self, search: &Search) -> Result<Machines, Refusal> {
        let state = parse_state(&search.state)?;
        let now = self.api.store.now().await?;
        let stuck = if search.code.is_empty() {
            None
        } else {
            Some(self.stuck_with(&search.code).await?)
        };
        let first_shard = self.first_shard().await?;
        let cache = self.api.inventory.current().await?;
        let text = Finder::new(search.q.trim());
        let after = search.changed_after.unwrap_or(0);
        let mut found: Vec<_> = matching(&cache, after, state, &search.offering).collect();
        found.retain(|record| {
            text.find(record.own()).is_some()
                && (search.shard.is_empty()
                    || shard_of(record, first_shard.as_ref()) == Some(&search.shard))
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
            .map(|record| views::Machine {
                shard: shard_of(&record, first_shard.as_ref()).map(Into::into),
                ..machine_view(
                    own_fields(record),
                    record.state,
                    record.since,
                    record.is_withdrawn,
                    &record.shared.spec,
                    &self.api.provider,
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
}

/// An empty `offering` matches every offering.
pub(super) fn matching<'a>(
    cache: &'a Cache,
    after: u64,
    state: Option<State>,
    offering: &str,
) -> impl Iterator<Item = Record<'a>> {
    cache.records.after(after).filter(move |record| {
        state.is_none_or(|state| state == record.state)
            && (offering.is_empty() || record.shared.offering.as_str() == offering)
    })
}

/// `first_shard` is `None` if shards are not told apart.
pub(super) fn shard_of<'a>(
    record: &'a Record<'_>,
    first_shard: Option<&'a ShardId>,
) -> Option<&'a str> {
    let owner = record.owner.as_deref().or(first_shard);
    owner.map(ShardId::as_str)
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
    provider: &str,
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
        shard: None,
        offering: spec.offering(provider).to_string(),
        last_error: non_empty(own.last_error),
        is_withdrawn,
    }
}
