//! A shard that behaves as BigFleet's really does, for `demo` and for the tests.
//!
//! It never retries, takes one legal step for each List, never lets an id
//! leave FAILED, and buys the cheapest slot first.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::future::join_all;
use strum::VariantArray;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use crate::{
    api::grpc::{client::Client, wire},
    domain::{
        call::{Blob, Call, Request, Token},
        ids::{ClusterId, MachineId},
        lifecycle::{CallKind, State},
        machine::Binding,
    },
};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const GRACE_SECONDS: i64 = 10;
const EPOCH: i64 = 1;
/// Each blob is this mark and its call's sequence number, so that a test can trace a leaked blob.
pub const BLOB_MARK: &str = "model-shard-join-secret-";

pub struct Shard {
    client: Client,
    id: String,
    sequence: i64,
    /// An incremental shard sends its cursor, and so never sees an id go.
    pub is_incremental: bool,
    cursor: Vec<u8>,
    /// How long a machine may be IDLE before it is deleted.
    pub idle_hold: Duration,
    pub inventory: BTreeMap<String, KnownMachine>,
    pub history: Vec<Exchange>,
}

#[derive(Clone, Debug)]
pub struct KnownMachine {
    pub state: State,
    pub cluster: String,
    price: f64,
    since: Instant,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub machine: String,
    pub kind: CallKind,
    pub sequence: i64,
    /// The operation's id, or the refusal.
    pub answer: Result<String, (Code, String)>,
}

struct Reply {
    exchange: Exchange,
    /// The machine as the acknowledgement shows it. Absent if the call failed.
    acknowledged: Option<wire::Machine>,
}

fn is_legal(from: State, to: State) -> bool {
    let is_in_table = CallKind::VARIANTS.iter().any(|kind| {
        let step = kind.transition();
        let begins = from == step.from && to == step.running;
        let ends = from == step.running && (to == step.to || to == State::Failed);
        begins || ends
    });
    is_in_table || (from == State::Configuring && to == State::Idle)
}

impl Shard {
    pub fn new(client: Client, id: &str) -> Self {
        Self {
            client,
            id: id.into(),
            sequence: 0,
            is_incremental: false,
            cursor: Vec::new(),
            idle_hold: Duration::ZERO,
            inventory: BTreeMap::new(),
            history: Vec::new(),
        }
    }

    /// Updates the inventory from one List.
    pub async fn reconcile(&mut self) -> Result<(), Status> {
        let since_revision = if self.is_incremental {
            self.cursor.clone()
        } else {
            Vec::new()
        };
        let list = self.client.list(wire::ListFilter {
            since_revision,
            ..wire::ListFilter::default()
        });
        let list = timeout(LIST_TIMEOUT, list)
            .await
            .map_err(|_| Status::deadline_exceeded("List took too long"))??;
        if !self.is_incremental {
            let listed: HashSet<_> = list.machines.iter().map(|machine| &machine.id).collect();
            self.inventory.retain(|id, _| listed.contains(id));
        }
        for machine in &list.machines {
            let is_legal_step = |known: &KnownMachine| {
                machine
                    .our_state()
                    .is_some_and(|state| is_legal(known.state, state))
            };
            if self.inventory.get(&machine.id).is_none_or(is_legal_step) {
                self.update_inventory(machine);
            }
        }
        self.cursor = list.revision;
        Ok(())
    }

    fn update_inventory(&mut self, machine: &wire::Machine) {
        let Some(state) = machine.our_state() else {
            return;
        };
        let known = KnownMachine {
            state,
            cluster: machine.cluster.clone(),
            price: machine.price_per_hour,
            since: Instant::now(),
        };
        self.inventory.insert(machine.id.clone(), known);
    }

    /// Lists the ids of the machines in this state, the cheapest first.
    pub fn in_state(&self, state: State, cluster: Option<&str>) -> Vec<String> {
        let mut found: Vec<_> = self
            .inventory
            .iter()
            .filter(|(_, known)| known.state == state)
            .filter(|(_, known)| cluster.is_none_or(|name| known.cluster == name))
            .collect();
        found.sort_by(|(_, left), (_, right)| left.price.total_cmp(&right.price));
        found.into_iter().map(|(id, _)| id.clone()).collect()
    }

    /// Sends one round of calls, towards the number of machines that each cluster demands.
    /// Other clusters are left alone.
    pub async fn act(&mut self, demand: &BTreeMap<&str, usize>) {
        let client = self.client.clone();
        let mut requests = Vec::new();
        for call in self.plan_calls(demand) {
            requests.push(send(&client, call));
        }
        for reply in join_all(requests).await {
            if let Some(machine) = &reply.acknowledged {
                self.update_inventory(machine);
            } else if let Some(known) = self.inventory.get_mut(&reply.exchange.machine) {
                known.state = State::Failed;
            }
            self.history.push(reply.exchange);
        }
    }

    fn plan_calls(&mut self, demand: &BTreeMap<&str, usize>) -> Vec<Call> {
        let mut idle = self.in_state(State::Idle, None).into_iter();
        let mut calls = Vec::new();
        let mut shortfall = 0_usize;
        for (&cluster, &wanted) in demand {
            let configured = self.in_state(State::Configured, Some(cluster));
            let configuring = self.in_state(State::Configuring, Some(cluster));
            let missing = wanted.saturating_sub(configured.len() + configuring.len());
            for id in configured.into_iter().skip(wanted) {
                calls.push(self.next_call(id, CallKind::Drain, cluster));
            }
            for _ in 0..missing {
                match idle.next() {
                    Some(id) => calls.push(self.next_call(id, CallKind::Configure, cluster)),
                    None => shortfall += 1,
                }
            }
        }
        let to_buy = shortfall.saturating_sub(self.in_state(State::Creating, None).len());
        let slots = self.in_state(State::Speculative, None);
        for id in slots.into_iter().take(to_buy) {
            calls.push(self.next_call(id, CallKind::Create, ""));
        }
        for id in idle {
            if self.inventory[&id].since.elapsed() >= self.idle_hold {
                calls.push(self.next_call(id, CallKind::Delete, ""));
            }
        }
        calls
    }

    fn next_call(&mut self, machine: String, kind: CallKind, cluster: &str) -> Call {
        self.sequence += 1;
        let request = match kind {
            CallKind::Create => Request::Create,
            CallKind::Configure => Request::Configure {
                binding: Binding {
                    cluster: ClusterId::new(cluster),
                    metadata: BTreeMap::new(),
                },
                blob: Blob(format!("{BLOB_MARK}{}", self.sequence).into()),
            },
            CallKind::Drain => Request::Drain {
                grace_seconds: GRACE_SECONDS,
            },
            CallKind::Delete => Request::Delete,
        };
        Call {
            machine: MachineId::new(machine),
            token: Token::new(self.id.clone(), EPOCH, self.sequence),
            request,
        }
    }
}

async fn send(client: &Client, call: Call) -> Reply {
    let machine = call.machine.to_string();
    let kind = call.request.kind();
    let sequence = call.token.as_ref().map_or(0, |token| token.sequence);
    let result = timeout(CALL_TIMEOUT, client.call(call))
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("the call took too long")));
    let acknowledged = match &result {
        Ok(ack) => Some(ack.machine.clone().unwrap_or_default()),
        Err(_) => None,
    };
    let answer = result
        .map(|ack| ack.operation_id)
        .map_err(|status| (status.code(), status.message().into()));
    Reply {
        exchange: Exchange {
            machine,
            kind,
            sequence,
            answer,
        },
        acknowledged,
    }
}
