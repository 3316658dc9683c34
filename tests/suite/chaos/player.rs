//! Plays one shard in a chaos run, and records its calls for the checkers.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    history::{History, now},
    rig::{CLUSTERS, Rig},
};
use crate::support::{model_shard::Shard, *};

const TICK: Duration = Duration::from_millis(50);

pub struct Player<'a> {
    pub id: &'a str,
    pub shard: Shard,
    /// How many machines each of its clusters wants. A cluster has one shard.
    pub demand: BTreeMap<&'static str, usize>,
    rig: &'a Rig,
    history: &'a RefCell<History>,
    random: StdRng,
    restores_seen: usize,
}

impl<'a> Player<'a> {
    /// One for each of the rig's shards.
    pub fn all(rig: &'a Rig, history: &'a RefCell<History>, seed: u64) -> Vec<Self> {
        let mut random = StdRng::seed_from_u64(seed);
        let mut players = Vec::new();
        for (index, (id, balancer)) in rig.shards.iter().enumerate() {
            let clusters = CLUSTERS.into_iter().skip(index).step_by(rig.shards.len());
            players.push(Self {
                id,
                shard: Shard::new(balancer.client.clone(), id),
                demand: clusters.map(|cluster| (cluster, 0)).collect(),
                rig,
                history,
                random: StdRng::seed_from_u64(random.random()),
                restores_seen: 0,
            });
        }
        players
    }

    pub fn shift_demand(&mut self, most: usize) {
        for wanted in self.demand.values_mut() {
            *wanted = self.random.random_range(0..=most);
        }
    }

    /// Takes the figures of its own clusters, and 0 for any that is not named.
    pub fn set_demand(&mut self, demand: &[(&str, usize)]) {
        for (cluster, wanted) in &mut self.demand {
            *wanted = demand
                .iter()
                .find(|(name, _)| name == cluster)
                .map_or(0, |(_, count)| *count);
        }
    }

    pub fn is_demand_met(&self) -> bool {
        self.demand.iter().all(|(cluster, wanted)| {
            self.shard.in_state(Configured, Some(cluster)).len() == *wanted
        })
    }

    pub async fn tick(&mut self) {
        self.restart_after_a_restore();
        // If List fails, the shard acts on what it last saw.
        drop(self.shard.reconcile().await);
        let began = now();
        self.shard.act(&self.demand).await;
        for exchange in std::mem::take(&mut self.shard.history) {
            // The operator is slow here, so that the provider's own drains meet pods.
            if exchange.kind == CallKind::Drain && exchange.answer.is_err() {
                self.rig.simulator.operator()(&exchange.machine);
            }
            self.history.borrow_mut().exchanges.push((began, exchange));
        }
        tokio::time::sleep(TICK).await;
    }

    /// As the docs ask.
    fn restart_after_a_restore(&mut self) {
        let harm = self.rig.harm.borrow();
        let restores = harm
            .restores
            .iter()
            .filter(|restore| restore.end <= now())
            .count();
        if self.restores_seen != restores {
            self.restores_seen = restores;
            self.shard.restart();
        }
    }

    /// Sends a used token, as a replaced shard would. A restore sets the fences back, so this skips
    /// the tokens from before the last restore.
    pub async fn replay_a_token(&mut self) {
        let restored_at = self
            .rig
            .harm
            .borrow()
            .restores
            .last()
            .map_or(0, |restore| restore.end);
        let mut answered = Vec::new();
        for (at, exchange) in self.history.borrow().exchanges.iter().rev().take(200) {
            if *at > restored_at && exchange.answer.is_ok() && exchange.shard() == self.id {
                answered.push(exchange.clone());
            }
        }
        let Some(old) = answered.choose(&mut self.random) else {
            return;
        };
        let call = Call {
            machine: MachineId::new(&old.machine),
            token: old.token.clone(),
            request: request(*KINDS.choose(&mut self.random).unwrap()),
        };
        let answer = self.rig.shards[self.id].client.call(call).await;
        let code = answer.map_or_else(|status| status.code(), |_| tonic::Code::Ok);
        self.history.borrow_mut().replays.push(code);
    }
}
