//! Searches the inventory for machines.

use std::collections::{BTreeMap, HashSet};

use super::{
    Admin, Refusal,
    selector::{own_fields, shard_of},
    views::{self, Machines, Search},
};
use crate::{
    api::{grpc::wire, inventory::Record},
    domain::{
        ids::{MachineId, ShardId},
        lifecycle::State,
        machine_spec::MachineSpec,
    },
    store,
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

impl Admin {
    /// FAILED machines come first, then machines with servers, then free slots.
    pub async fn machines(&self, search: &Search) -> Result<Machines, Refusal> {
        let selector = self.selector(&search.filter).await?;
        let now = self.api.store.now().await?;
        let holds = self.api.store.holds().await?;
        let held_ids: HashSet<_> = holds.keys().map(MachineId::as_str).collect();
        let cache = self.api.inventory.current().await?;
        let mut found = selector.select(&cache, search.changed_after.unwrap_or(0));

        let total = found.len();
        let held = found
            .iter()
            .filter(|record| held_ids.contains(&*record.id))
            .count();
        let mut states = BTreeMap::new();
        for record in &found {
            *states.entry(record.state).or_default() += 1;
        }

        let limit = search.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        if search.changed_after.is_none() {
            sort_and_truncate(&mut found, search.offset.saturating_add(limit));
        }
        let page = found.into_iter().skip(search.offset).take(limit);
        let mut machines: Vec<_> = page
            .map(|record| views::Machine {
                is_held: held_ids.contains(&*record.id),
                ..self.view_of_record(record, selector.first_shard.as_ref())
            })
            .collect();
        let revision = cache.head;
        // Lists wait for the inventory.
        drop(cache);

        self.mark_deleted_servers(&mut machines).await?;
        Ok(Machines {
            now,
            revision,
            total,
            states,
            held,
            machines,
        })
    }

    fn view_of_record(&self, record: Record<'_>, first_shard: Option<&ShardId>) -> views::Machine {
        let image = record.image();
        views::Machine {
            since: record.since,
            is_withdrawn: record.is_withdrawn,
            shard: shard_of(&record, first_shard).map(Into::into),
            image: image.map(|image| image.name.clone()),
            image_id: image.map(|image| image.id.clone()),
            address: record.address().map(|address| address.to_string()),
            created: record.created(),
            ..self.basic_view(own_fields(record), record.state, &record.shared.spec)
        }
    }

    /// With only what a shard sees of the machine.
    pub(super) fn basic_view(
        &self,
        own: wire::Machine,
        state: State,
        spec: &MachineSpec,
    ) -> views::Machine {
        let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
        views::Machine {
            id: own.id,
            state,
            since: 0,
            flavor: spec.flavor.clone(),
            region: spec.region.to_string(),
            usd_per_hour: spec.usd_per_hour,
            server: own.host.map(|host| host.r#ref),
            cluster: non_empty(own.cluster),
            shard: None,
            offering: self.offering_of(spec).to_string(),
            last_error: non_empty(own.last_error),
            is_withdrawn: false,
            zone: spec.zone().into(),
            image: None,
            image_id: None,
            address: None,
            created: None,
            is_server_deleted: false,
            is_held: false,
        }
    }

    /// A record names its server until the machine's id or its operation ends.
    async fn mark_deleted_servers(&self, machines: &mut [views::Machine]) -> store::Result<()> {
        let busy = machines
            .iter()
            .filter(|machine| machine.state.needs_operation());
        let ids = busy.map(|machine| MachineId::new(&machine.id)).collect();
        let deleted = self.api.store.with_deleted_servers(ids).await?;
        for machine in machines {
            machine.is_server_deleted = deleted.contains(&MachineId::new(&machine.id));
        }
        Ok(())
    }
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
