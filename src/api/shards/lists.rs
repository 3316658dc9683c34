//! What each of a connection's Lists shows: its own machines, less any free slots that are hidden.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Session, dealer::Urgency, session::SessionState};
use crate::{
    api::inventory::{Cache, FreeSlots, View},
    domain::{
        Millis,
        ids::{MachineId, ShardId},
        lifecycle::State,
        shards::{Caller, connection::ConnectionHistory, purchases::MayBuy, roster::ShardRecord},
    },
    store,
};

impl Session {
    /// The current inventory. A named shard is first put on the roster, and any shard that has run
    /// out of free slots is dealt more.
    pub async fn inventory_for_list(&self) -> store::Result<tokio::sync::MutexGuard<'_, Cache>> {
        self.ensure_roster().await?;
        let Some(name) = self.caller.name() else {
            return self.shards.inventory.current().await;
        };
        let is_new = !self.shards.known().roster.has_seen(name);
        self.note_any_long_pause(&self.state().history);
        let now = self.shards.now();
        self.note(ShardRecord {
            first_seen_at: now,
            listed_at: now,
            ..ShardRecord::default()
        });
        if is_new {
            self.shards.refresh().await?;
        }

        let cache = self.shards.inventory.current().await?;
        if !self.shards.has_urgent_deal(&cache) {
            return Ok(cache);
        }
        drop(cache);
        self.shards.deal(Urgency::RanOut).await?;
        self.shards.inventory.current().await
    }

    /// For a List that has a filter or a cap, which no shard sends.
    pub fn plain_view(&self) -> View {
        View {
            share: self.share(),
            ..View::default()
        }
    }

    /// For a List of everything, or of every change. Each call counts as one of the shard's Lists.
    pub fn begin_shard_list(&self, cache: &Cache, is_incremental: bool) -> View {
        let mut view = self.plain_view();
        if self.caller == Caller::Person {
            return view;
        }
        let mut state = self.state();
        let due_reoffer = self.note_list(&mut state.history, is_incremental);
        view.free_slots = self.limit_on_buying(&mut state.history, cache, &view);
        if is_incremental {
            self.reoffer_new_ids(&mut state, &mut view, due_reoffer);
        } else {
            state.reoffer_by_hiding(&mut view, cache, due_reoffer.is_some());
        }
        view
    }

    /// If a shard's Lists stopped reaching us, its calls did too.
    fn note_any_long_pause(&self, history: &ConnectionHistory) {
        let timing = &self.shards.options.timing;
        let now = self.shards.now();
        let record = self.roster_record();
        if history.has_missed_lists(timing, now)
            || history.follows_long_pause(record.listed_at, timing, now)
        {
            self.note_lost_calls();
        }
    }

    /// Returns the time of the request for a reoffer that this List must meet.
    fn note_list(&self, history: &mut ConnectionHistory, is_incremental: bool) -> Option<Millis> {
        let timing = &self.shards.options.timing;
        let now = self.shards.now();
        let name = self.caller.roster_name();
        let record = self.roster_record();
        self.note_any_long_pause(history);
        // A reoffer counts as met once the shard lists again. A script must not use one up.
        let is_surely_a_shard = self.caller.name().is_some() || !history.shard_ids().is_empty();
        if is_surely_a_shard && !is_incremental && history.reoffered_for() > record.reoffered_for {
            self.note(ShardRecord {
                reoffered_for: history.reoffered_for(),
                ..ShardRecord::default()
            });
        }
        history.note_list(is_incremental, record.reoffered_for, timing, now);
        // A script that lists a few times must not later pass for a shard that has gone silent.
        if record.listed_at > 0 || history.is_established(timing) {
            self.note(ShardRecord {
                listed_at: now,
                ..ShardRecord::default()
            });
        }
        let requests = self.shards.known().roster.reoffer_requests(&name);
        let due = history.take_due_reoffer(requests, timing)?;
        self.shards.reoffers.inc();
        let shard = self.caller.name().or(history.shard_ids().last());
        let shard = shard.map(ShardId::as_str);
        tracing::info!(
            shard,
            is_incremental,
            "offering the shard its free slots again"
        );
        Some(due)
    }

    fn limit_on_buying(
        &self,
        history: &mut ConnectionHistory,
        cache: &Cache,
        view: &View,
    ) -> FreeSlots {
        let timing = &self.shards.options.timing;
        let state_of = |id: &MachineId| {
            let record = cache.records.get(id.as_str())?;
            Some((record.state, record.since))
        };
        match history
            .purchases
            .review(state_of, timing, self.shards.now())
        {
            MayBuy::Freely => FreeSlots::All,
            _ if !history.is_steady(timing) => FreeSlots::All,
            MayBuy::Probes => FreeSlots::Only(choose_probes(cache, view)),
            MayBuy::Nothing => FreeSlots::None,
        }
    }

    fn reoffer_new_ids(
        &self,
        state: &mut SessionState,
        view: &mut View,
        due_reoffer: Option<Millis>,
    ) {
        let is_limited = view.free_slots != FreeSlots::All;
        // The shard would go on buying the slots that it already knows.
        let limit_began_at = (is_limited && !state.has_missed_slots).then(|| self.shards.now());
        if let Some(requested_at) = due_reoffer.or(limit_began_at) {
            // The shard may have written off ids until this List, long after the request.
            self.note(ShardRecord {
                ids_stale_before: self.shards.now(),
                ..ShardRecord::default()
            });
            state.reissue.begin(requested_at);
        }
        view.retired_slots = state.reissue.next_steps();
        view.ignores_cursor = state.has_missed_slots && view.free_slots != FreeSlots::None;
        state.has_missed_slots = is_limited;
    }
}

impl SessionState {
    /// Only absence from one full List clears the shard's mark on a slot.
    fn reoffer_by_hiding(&mut self, view: &mut View, cache: &Cache, is_due: bool) {
        if is_due {
            view.hides_reserved_idle = true;
            view.free_slots = FreeSlots::None;
            let records = cache.records.after(0);
            let deleting = records.filter(|record| record.state == State::Deleting);
            self.still_to_hide = deleting.map(|record| record.id.clone()).collect();
        }
        let has_left_deleting = |id: &Arc<str>| {
            let record = cache.records.get(id);
            record.is_none_or(|record| record.state != State::Deleting)
        };
        let hide_now: HashSet<_> = self.still_to_hide.extract_if(has_left_deleting).collect();
        if view.free_slots == FreeSlots::All && !hide_now.is_empty() {
            view.free_slots = FreeSlots::Except(hide_now);
        }
    }
}

/// One slot of each offering, because another of the shard's clusters may be able to make a blob.
fn choose_probes(cache: &Cache, view: &View) -> HashSet<Arc<str>> {
    let mut probes = HashMap::new();
    for record in cache.records.after(0) {
        if record.is_listed_slot() && view.shows(record) {
            let offering = record.shared.offering.clone();
            probes.entry(offering).or_insert_with(|| record.id.clone());
        }
    }
    probes.into_values().collect()
}
