//! Deals one offering's free slots among the shards.
//!
//! We cannot see a shard's demand. So every shard that is listing keeps some free slots, and gets
//! more as it buys.

use crate::domain::ids::ShardId;

/// The free slots of one offering that one shard has.
#[derive(Clone, Debug)]
pub struct Holding {
    pub shard: ShardId,
    pub free: usize,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Listing,
    /// It has not listed since we were away, and may yet come back.
    Expected,
    Silent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deal {
    pub from: ShardId,
    pub to: ShardId,
    pub count: usize,
    pub reason: DealReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DealReason {
    RanOut,
    RunningLow,
    DonorIsSilent,
    /// There are fewer slots than shards. The donor keeps its slot until it has had its turn.
    NextTurn,
}

/// The deals that would help, of which the caller makes the first that it can. `holdings` must be in
/// the same order each time, since turns go round in that order.
pub fn possible_deals(holdings: &[Holding]) -> Vec<Deal> {
    let listing = || holdings.iter().filter(|holding| holding.is_listing());
    let poorest = listing().min_by_key(|holding| holding.free);
    let richest = holdings.iter().max_by_key(|holding| holding.free);
    let (Some(poorest), Some(richest)) = (poorest, richest) else {
        return Vec::new();
    };
    let total: usize = holdings.iter().map(|holding| holding.free).sum();
    let fair_share = total / listing().count();
    let shortfall = fair_share.saturating_sub(poorest.free);
    let deal = |donor: &Holding, count: usize, reason| Deal {
        from: donor.shard.clone(),
        to: poorest.shard.clone(),
        count: count.clamp(1, donor.free),
        reason: if poorest.free == 0 {
            DealReason::RanOut
        } else {
            reason
        },
    };

    let is_silent_donor =
        |holding: &&Holding| holding.presence == Presence::Silent && holding.free > 0;
    if let Some(donor) = holdings.iter().find(is_silent_donor) {
        return vec![deal(donor, shortfall, DealReason::DonorIsSilent)];
    }
    // Each deal hides slots from the donor, so a small shortfall is left alone.
    let present = holdings
        .iter()
        .filter(|holding| holding.presence != Presence::Silent);
    let even_share = total / present.count();
    let is_low = poorest.free == 0 || poorest.free * 3 < even_share * 2;
    if is_low && richest.free >= poorest.free + 2 {
        let wanted = even_share.saturating_sub(poorest.free);
        let spare = richest.free.saturating_sub(even_share);
        return vec![deal(richest, wanted.min(spare), DealReason::RunningLow)];
    }
    next_turns(holdings)
}

/// Each last slot goes to the next shard in the circle that has none.
fn next_turns(holdings: &[Holding]) -> Vec<Deal> {
    let mut deals = Vec::new();
    for (position, donor) in holdings.iter().enumerate() {
        let mut circle = holdings[position..].iter().chain(&holdings[..position]);
        let next = circle.find(|holding| holding.is_listing() && holding.free == 0);
        if let Some(next) = next.filter(|_| donor.free == 1) {
            deals.push(Deal {
                from: donor.shard.clone(),
                to: next.shard.clone(),
                count: 1,
                reason: DealReason::NextTurn,
            });
        }
    }
    deals
}

impl Holding {
    fn is_listing(&self) -> bool {
        self.presence == Presence::Listing
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::{Presence::*, *};

    fn holdings(given: &[(usize, Presence)]) -> Vec<Holding> {
        let holding = |(index, &(free, presence))| Holding {
            shard: ShardId::new(format!("{index}")),
            free,
            presence,
        };
        given.iter().enumerate().map(holding).collect()
    }

    fn apply(holdings: &mut [Holding], deal: &Deal) {
        let position = |shard: &ShardId| shard.as_str().parse::<usize>().unwrap();
        holdings[position(&deal.from)].free -= deal.count;
        holdings[position(&deal.to)].free += deal.count;
    }

    /// Makes every deal but the turns, and gives the free slots of each holding.
    fn settle(holdings: &mut [Holding]) -> Vec<usize> {
        for _ in 0..100 {
            match possible_deals(holdings).first() {
                Some(deal) if deal.reason != DealReason::NextTurn => apply(holdings, deal),
                _ => return holdings.iter().map(|holding| holding.free).collect(),
            }
        }
        panic!("the dealing never ends: {holdings:?}");
    }

    #[test]
    fn slots_go_to_the_shards_that_list_and_run_low() {
        for (given, expected) in [
            (vec![(36, Listing)], vec![36]),
            (
                vec![(36, Listing), (0, Listing), (0, Listing)],
                vec![12, 12, 12],
            ),
            (vec![(18, Listing), (12, Listing)], vec![18, 12]),
            (vec![(18, Listing), (2, Listing)], vec![10, 10]),
            (vec![(18, Silent), (18, Listing)], vec![0, 36]),
            (vec![(18, Expected), (18, Listing)], vec![18, 18]),
            (vec![(18, Expected), (0, Listing)], vec![9, 9]),
            (vec![(18, Silent), (0, Expected)], vec![18, 0]),
        ] {
            assert_eq!(settle(&mut holdings(&given)), expected, "{given:?}");
        }
    }

    #[test]
    fn one_busy_shard_can_buy_every_slot_and_no_more() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut given = Vec::new();
            for _ in 0..random.random_range(1..6) {
                let presence = [Listing, Listing, Expected, Silent][random.random_range(0..4)];
                given.push((random.random_range(0..40), presence));
            }
            let busy = random.random_range(0..given.len());
            given[busy].1 = Listing;
            let mut holdings = holdings(&given);
            let mut bought = 0;
            for _ in 0..100 {
                settle(&mut holdings);
                bought += std::mem::take(&mut holdings[busy].free);
                if let Some(deal) = possible_deals(&holdings).first() {
                    apply(&mut holdings, deal);
                }
            }
            let count: usize = given.iter().map(|(free, _)| free).sum();
            assert_eq!(bought, count, "{given:?}, of which {busy} is busy");
        }
    }
}
