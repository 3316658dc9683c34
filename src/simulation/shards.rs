//! The model shards, their demand, and the checks on what their calls were answered.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
};

use rand::seq::{IndexedRandom, IteratorRandom};
use tonic::Code;

use super::{
    clock::sleep_ms,
    pool::Pool,
    report::{Promise, breach, count_fault},
    world::SharedWorld,
};
use crate::{
    api::grpc::{client::Client, wire},
    app::model_shard::{Exchange, Shard},
    domain::{
        call::{Call, Request},
        ids::MachineId,
        lifecycle::{CallKind, State},
    },
};

const CALLS_REMEMBERED: usize = 200;

/// What the shards have been told, for the checkers.
#[derive(Default)]
pub struct Calls {
    /// The operations that were acknowledged.
    pub acknowledged: HashSet<String>,
    /// The machines that a shard has written off after a call that failed.
    pub written_off: HashSet<String>,
    /// A Create that had no reply may have taken effect, so a machine can have several.
    possible_buyers: HashMap<String, Vec<String>>,
}

pub struct Player<'a> {
    pub shard: Shard,
    /// How many machines each of its clusters wants.
    pub demand: BTreeMap<&'a str, usize>,
    /// For the calls that a shard itself would not make.
    other_client: Client,
    answered: VecDeque<Exchange>,
    world: &'a SharedWorld,
    calls: &'a RefCell<Calls>,
}

impl Calls {
    fn note(&mut self, call: &Exchange) {
        match &call.answer {
            Ok(operation) => self.acknowledged.insert(operation.clone()),
            Err(error) => {
                tracing::info!("the {} of {} failed: {error:?}", call.kind, call.machine);
                self.written_off.insert(call.machine.clone())
            }
        };

        let shard = call.shard().to_owned();
        let buyers = self
            .possible_buyers
            .entry(call.machine.clone())
            .or_default();
        match (call.kind, &call.answer) {
            (CallKind::Create, Ok(_)) => *buyers = vec![shard],
            (CallKind::Create, Err((code, _))) if *code != Code::PermissionDenied => {
                buyers.push(shard);
            }
            (_, Ok(_)) if !buyers.contains(&shard) => {
                breach(
                    Promise::OwnMachines,
                    format!("{buyers:?} bought the machine of {call:?}"),
                );
            }
            _ => {}
        }
    }
}

impl<'a> Player<'a> {
    pub fn new(id: &str, pool: &Pool, world: &'a SharedWorld, calls: &'a RefCell<Calls>) -> Self {
        Self {
            shard: Shard::new(pool.dial(id), id),
            demand: BTreeMap::new(),
            other_client: pool.dial(id),
            answered: VecDeque::new(),
            world,
            calls,
        }
    }

    pub async fn cycle(&mut self) {
        // If List fails, the shard acts on what it last saw.
        drop(self.shard.reconcile().await);
        self.shard.act(&self.demand).await;
        for call in std::mem::take(&mut self.shard.history) {
            self.calls.borrow_mut().note(&call);
            // BigFleet's operator is slow here, so that the provider's own drains meet pods.
            if call.kind == CallKind::Drain && call.answer.is_err() {
                self.world.get().empty_node(&call.machine);
            }
            if call.answer.is_ok() {
                self.answered.push_front(call);
                self.answered.truncate(CALLS_REMEMBERED);
            }
        }
        sleep_ms(500..1500).await;
    }

    pub fn count(&self, cluster: &str) -> usize {
        self.shard.in_state(State::Configured, Some(cluster)).len()
    }

    pub fn is_demand_met(&self) -> bool {
        let mut demand = self.demand.iter();
        demand.all(|(cluster, wanted)| self.count(cluster) == *wanted)
    }

    /// Sends a used token, as a shard that has been replaced would.
    pub async fn replay_a_token(&self) {
        let Some(old) = self.answered.iter().choose(&mut rand::rng()) else {
            return;
        };
        count_fault("ReplayedToken", &old.machine);
        let requests = [
            Request::Create,
            Request::Drain { grace_seconds: 10 },
            Request::Delete,
        ];
        let call = Call {
            machine: MachineId::new(&old.machine),
            token: old.token.clone(),
            request: requests.choose(&mut rand::rng()).unwrap().clone(),
        };
        let answer = self.other_client.call(call).await;
        let code = answer.map_or_else(|status| status.code(), |_| Code::Ok);
        if matches!(code, Code::Ok | Code::Aborted | Code::NotFound) {
            breach(
                Promise::Fenced,
                format!("the token of {old:?} got {code:?}"),
            );
        }
    }

    /// The state of each machine that the provider would list to this shard.
    pub async fn listed(&self) -> BTreeMap<String, State> {
        // With a cap, so that the provider does not take it for the shard's own List.
        let filter = wire::ListFilter {
            max_results: i32::MAX,
            ..wire::ListFilter::default()
        };
        let machines = self.other_client.list(filter).await.unwrap().machines;
        let with_state = |machine: wire::Machine| Some((machine.id.clone(), machine.our_state()?));
        machines.into_iter().filter_map(with_state).collect()
    }
}
