//! One connection to this front end: who is calling, and what it may move.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard},
};

use super::{Shards, lock, reissue::Reissue};
use crate::{
    domain::{
        call::{Call, Request},
        ids::ShardId,
        lifecycle::State,
        shards::{
            Caller, Share, UnansweredConfigure,
            connection::{ConnectionHistory, ListingConnection},
            roster::ShardRecord,
            sharing,
        },
    },
    store::{self, retry::WHILE_REDIS_IS_AWAY},
};

pub struct Session {
    pub(super) shards: Arc<Shards>,
    pub caller: Caller,
    state: Mutex<SessionState>,
}

#[derive(Default)]
pub(super) struct SessionState {
    pub history: ConnectionHistory,
    pub reissue: Reissue,
    /// Machines that were DELETING at the last reoffer. The shard may have written them off too, so
    /// each is left out of one List once it is free.
    pub still_to_hide: HashSet<Arc<str>>,
    /// An incremental shard was not told of some free slots, and its cursor has passed them.
    pub has_missed_slots: bool,
}

impl Session {
    pub(super) fn new(shards: Arc<Shards>, caller: Caller) -> Self {
        Self {
            shards,
            caller,
            state: Mutex::default(),
        }
    }

    /// `None` if the caller sees every machine.
    pub fn share(&self) -> Option<Share> {
        let name = self.caller.name()?;
        Some(self.shards.known().roster.share_of(name))
    }

    /// Reads the roster, if this front end has not been able to yet.
    pub(super) async fn ensure_roster(&self) -> store::Result<()> {
        let has_roster = self.shards.known().refreshed.is_some();
        if has_roster {
            Ok(())
        } else {
            self.shards.refresh().await
        }
    }

    /// Returns the shard whose address this is, if the call comes from a shard that has another.
    pub fn misdialled_shard(&self, call: &Call) -> Option<&ShardId> {
        let address_of = self.caller.name()?;
        let mover = call.mover()?;
        let named = &self.shards.options.with_own_address;
        let has_another_address =
            address_of.as_str() != mover && named.iter().any(|shard| shard.as_str() == mover);
        has_another_address.then_some(address_of)
    }

    /// Returns the shard that this call would harm, on an address that does not tell shards apart.
    /// The store itself keeps a named shard from another's machines.
    pub async fn find_rival(&self, call: &Call) -> store::Result<Option<ShardId>> {
        self.ensure_roster().await?;
        let Some(mover) = call.mover() else {
            return Ok(None);
        };
        if let Some(owner) = self.owner_with_own_address(call, mover).await? {
            return Ok(Some(owner));
        }
        if !matches!(call.request, Request::Drain { .. } | Request::Delete) {
            return Ok(None);
        }
        let others = self.others_on_this_address();
        if others.is_empty() {
            return Ok(None);
        }
        let mut last_move = self.shards.store.last_move(&call.machine).await?;
        last_move.take_if(|last_move| {
            !sharing::was_made_by_rival(last_move, self.state().history.shard_ids(), &others)
        });
        Ok(last_move.map(|last_move| last_move.shard))
    }

    /// A shard that still dials the shared address may not move a named shard's machine.
    async fn owner_with_own_address(
        &self,
        call: &Call,
        mover: &str,
    ) -> store::Result<Option<ShardId>> {
        let named = &self.shards.options.with_own_address;
        if self.caller != Caller::Shared || named.is_empty() {
            return Ok(None);
        }
        let machine = self.shards.store.machine(&call.machine).await?;
        let bought = machine.filter(|machine| machine.phase.state() != State::Speculative);
        let owner = bought.and_then(|machine| machine.owner);
        Ok(owner.filter(|owner| named.contains(owner) && owner.as_str() != mover))
    }

    fn others_on_this_address(&self) -> Vec<ListingConnection> {
        let mut others = self.shards.known().elsewhere.clone();
        for session in self.shards.open_sessions() {
            if !std::ptr::eq(&raw const *session, self) {
                others.extend(session.describe());
            }
        }
        others.retain(|other| other.name.as_ref() == self.caller.name());
        others
    }

    /// Whatever the answer, the call shows who is calling, and that it can make a blob.
    pub fn note_call(&self, call: &Call) {
        let now = self.shards.now();
        let history = &mut self.state().history;
        if let Some(mover) = call.mover() {
            history.note_shard_id(mover);
            history.epoch = call.token.as_ref().map(|token| token.epoch);
        }
        match call.request {
            Request::Create => history.purchases.note_create(&call.machine, now),
            Request::Configure { .. } => history.purchases.note_configure(),
            Request::Delete => history.purchases.note_delete(&call.machine),
            Request::Drain { .. } => {}
        }
    }

    /// The write must follow the reply, so that a death in between errs towards a finding.
    pub fn note_acknowledged(&self, call: &Call) {
        if UnansweredConfigure::of(call).is_none() {
            return;
        }
        let store = self.shards.store.clone();
        let id = call.machine.clone();
        tokio::spawn(async move {
            tokio::task::yield_now().await;
            let clear = || store.clear_unanswered_configure(&id);
            WHILE_REDIS_IS_AWAY.retry(clear, |_| true).await
        });
    }

    /// The Node of a Drain that is refused has already been emptied. A reoffer would cure nothing.
    pub fn note_refused(&self, call: &Call) {
        if matches!(call.request, Request::Drain { .. }) && call.mover().is_some() {
            self.note(ShardRecord {
                drain_refused_at: self.shards.now(),
                ..ShardRecord::default()
            });
        }
    }

    pub fn note_lost_calls(&self) {
        self.note(ShardRecord {
            lost_calls_at: self.shards.now(),
            ..ShardRecord::default()
        });
    }

    /// `None` unless the connection is listing.
    pub(super) fn describe(&self) -> Option<ListingConnection> {
        let now = self.shards.now();
        let timing = &self.shards.options.timing;
        self.state()
            .history
            .describe(self.caller.name(), timing, now)
    }

    fn is_likely_a_shard(&self) -> bool {
        let timing = &self.shards.options.timing;
        let history = &self.state().history;
        if self.caller.name().is_some() {
            return history.has_listed();
        }
        let has_a_shard_listed = self.roster_record().listed_at > 0;
        history.is_established(timing) || (has_a_shard_listed && history.is_steady(timing))
    }

    pub(super) fn roster_record(&self) -> ShardRecord {
        let name = self.caller.roster_name();
        self.shards.known().roster.record(&name)
    }

    pub(super) fn note(&self, news: ShardRecord) {
        if self.caller != Caller::Person {
            self.shards.note(&self.caller.roster_name(), news);
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, SessionState> {
        lock(&self.state)
    }
}

/// A shard holds its connection for good. If the connection breaks, calls may have failed with it.
impl Drop for Session {
    fn drop(&mut self) {
        // A front end that stops cleanly answers its calls, and tells the shard to dial another.
        let is_handed_over = self.shards.options.stopping.is_cancelled();
        if !is_handed_over && self.is_likely_a_shard() {
            self.note_lost_calls();
        }
    }
}
