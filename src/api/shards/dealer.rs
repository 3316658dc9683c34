//! Carries out the deals that `domain::shards::dealing` asks for.
//!
//! Every front end deals. The store moves a slot only if it is still where the dealer saw it, so
//! two dealers do no harm.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::Shards;
use crate::{
    api::inventory::Cache,
    domain::{
        Millis, elapsed,
        ids::{MachineId, OfferingId, ShardId},
        lifecycle::State,
        shards::{
            Share,
            dealing::{self, Deal, DealReason, Holding, Presence},
            roster::{Roster, SILENT_AFTER},
        },
        timing::ScaledDuration,
    },
    store::{self, machines::changes::Revision},
};

/// How long a shard keeps one of an offering's last slots. It lists at least every 10 s.
const TURN: ScaledDuration = ScaledDuration::from_secs(15);
const MAX_SLOTS_IN_A_DEAL: usize = 2000;
/// The dealer then stops, so that it never holds up a List for long. Its next pass goes on.
const LONGEST_PASS: Duration = Duration::from_millis(500);
/// A silent shard that has no machine leaves the roster after this time.
const FORGET_AFTER: ScaledDuration = ScaledDuration::from_mins(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Only the deals to a shard that has no free slot of an offering.
    RanOut,
    Any,
}

#[derive(Default)]
pub struct Dealer {
    /// The inventory's revision at each pass of the last turn, which dates any later change.
    heads: VecDeque<(Instant, Revision)>,
    /// A slot whose revision is no later than this has not moved for a whole turn.
    head_a_turn_ago: Revision,
}

struct Move {
    slots: Vec<MachineId>,
    from: Share,
    to: ShardId,
}

impl Shards {
    pub(super) async fn deal(&self, urgency: Urgency) -> store::Result<()> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_PASS {
            let mut dealer = self.dealer.lock().await;
            let cache = self.inventory.current().await?;
            dealer.note_head(cache.head, self.options.timing.scale(TURN));
            let roster = self.known().roster.clone();
            let mut moves = Vec::new();
            for (offering, deals) in self.possible_deals(&cache, &roster, urgency) {
                let to_move = |deal| dealer.choose_slots(&cache, &roster, &offering, deal);
                moves.extend(deals.into_iter().find_map(to_move));
            }
            drop(cache);
            if moves.is_empty() {
                break;
            }
            for Move { slots, from, to } in moves {
                self.store.deal_slots(&slots, &from, &to).await?;
                tracing::debug!(slots = slots.len(), from = %from.shard, %to, "dealt free slots");
            }
        }
        Ok(())
    }

    /// Whether a shard has run out of an offering's slots, and could be given some.
    pub(super) fn has_urgent_deal(&self, cache: &Cache) -> bool {
        let roster = self.known().roster.clone();
        !self
            .possible_deals(cache, &roster, Urgency::RanOut)
            .is_empty()
    }

    pub(super) async fn forget_departed_shards(&self) -> store::Result<()> {
        let roster = self.known().roster.clone();
        let forget_after = self.options.timing.scale(FORGET_AFTER);
        for (shard, record) in roster.named() {
            let has_departed = roster.is_silent(record.last_seen_at(), forget_after, self.now())
                && !self.options.with_own_address.contains(shard);
            if has_departed && !self.has_machines(&roster.share_of(shard)).await? {
                self.store.forget_shard(shard).await?;
            }
        }
        Ok(())
    }

    async fn has_machines(&self, share: &Share) -> store::Result<bool> {
        let cache = self.inventory.current().await?;
        let mut groups = cache.records.counts();
        Ok(groups.any(|(group, _)| !group.is_withdrawn && share.includes(group.owner.as_deref())))
    }

    fn possible_deals(
        &self,
        cache: &Cache,
        roster: &Roster,
        urgency: Urgency,
    ) -> Vec<(OfferingId, Vec<Deal>)> {
        let now = self.now();
        let mut by_offering = Vec::new();
        for (offering, free_by_shard) in count_free_slots(cache, roster) {
            let holding = |(shard, free): (&ShardId, usize)| Holding {
                shard: shard.clone(),
                free,
                presence: self.presence(roster, shard, now),
            };
            let holdings: Vec<_> = free_by_shard.into_iter().map(holding).collect();
            let mut deals = dealing::possible_deals(&holdings);
            deals.retain(|deal| urgency == Urgency::Any || deal.reason == DealReason::RanOut);
            if !deals.is_empty() {
                by_offering.push((offering.clone(), deals));
            }
        }
        by_offering
    }

    fn presence(&self, roster: &Roster, shard: &ShardId, now: Millis) -> Presence {
        let silent_after = self.options.timing.scale(SILENT_AFTER);
        let last_seen_at = roster.record(shard).last_seen_at();
        if elapsed(last_seen_at, now) < silent_after {
            Presence::Listing
        } else if roster.is_silent(last_seen_at, silent_after, now) {
            Presence::Silent
        } else {
            Presence::Expected
        }
    }
}

/// Every named shard has a count in each offering, even if that count is 0.
fn count_free_slots<'a>(
    cache: &'a Cache,
    roster: &'a Roster,
) -> BTreeMap<&'a OfferingId, BTreeMap<&'a ShardId, usize>> {
    let mut offerings = BTreeMap::<_, BTreeMap<_, _>>::new();
    let first_shard = roster.first_shard();
    for (group, count) in cache.records.counts() {
        let is_listed_slot = group.state == State::Speculative && !group.is_withdrawn;
        if is_listed_slot && let Some(owner) = group.owner.as_deref().or(first_shard) {
            let empty_holdings = || roster.named().map(|(shard, _)| (shard, 0)).collect();
            let holdings = offerings
                .entry(&*group.offering)
                .or_insert_with(empty_holdings);
            *holdings.entry(owner).or_default() += count;
        }
    }
    offerings
}

impl Dealer {
    fn note_head(&mut self, head: Revision, turn: Duration) {
        if self.heads.back().is_none_or(|(_, latest)| *latest != head) {
            self.heads.push_back((Instant::now(), head));
        }
        while let Some((_, old_head)) = self.heads.pop_front_if(|(at, _)| at.elapsed() >= turn) {
            self.head_a_turn_ago = old_head;
        }
    }

    /// A shard breaks ties by id, so the donor gives up the slots that it would buy last.
    fn choose_slots(
        &self,
        cache: &Cache,
        roster: &Roster,
        offering: &OfferingId,
        deal: Deal,
    ) -> Option<Move> {
        let from = roster.share_of(&deal.from);
        let latest_revision = match deal.reason {
            DealReason::NextTurn => self.head_a_turn_ago,
            _ => Revision::MAX,
        };
        let mut slots: Vec<_> = cache
            .records
            .after(0)
            .take_while(|record| record.revision() <= latest_revision)
            .filter(|record| record.is_listed_slot() && from.includes(record.owner.as_deref()))
            .filter(|record| *record.shared.offering == *offering)
            .map(|record| Reverse(record.id()))
            .collect();
        let count = deal.count.min(MAX_SLOTS_IN_A_DEAL);
        if count < slots.len() {
            slots.select_nth_unstable(count);
            slots.truncate(count);
        }
        (!slots.is_empty()).then(|| Move {
            slots: slots
                .into_iter()
                .map(|Reverse(id)| MachineId::new(id))
                .collect(),
            from,
            to: deal.to,
        })
    }
}
