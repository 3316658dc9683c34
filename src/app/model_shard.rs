//! A shard that behaves as BigFleet's really does, for `demo` and for the tests.
//!
//! It never retries, takes one legal step for each List, never lets an id
//! leave FAILED, and buys the cheapest slot first.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use strum::VariantArray;
use tokio::time::Instant;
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

const CALL_DEADLINE: Duration = Duration::from_secs(30);
const LIST_DEADLINE: Duration = Duration::from_secs(10);
const GRACE_SECONDS: i64 = 10;
/// Each blob is this and its call's sequence number, so that one can be searched for and traced.
pub const BLOB_MARK: &str = "model-shard-join-secret-";

pub struct Shard {
    client: Client,
    id: String,
    sequence: i64,
    /// It sends its cursor, and so never sees an id go.
    pub is_incremental: bool,
    cursor: Vec<u8>,
    /// How long a machine may be IDLE before it is deleted.
    pub idle_hold: Duration,
    pub inventory: BTreeMap<String, Known>,
    pub history: Vec<Exchange>,
}

#[derive(Clone, Debug)]
pub struct Known {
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

fn is_legal(from: State, to: State) -> bool {
    let in_table = CallKind::VARIANTS
        .iter()
        .map(|kind| kind.transition())
        .any(|step| {
            (from, to) == (step.from, step.running)
                || (from == step.running && (to == step.to || to == State::Failed))
        });
    in_table || (from, to) == (State::Configuring, State::Idle)
}

impl Shard {
    pub fn new(client: Client, id: &str) -> Self {
        let (cursor, inventory, history) = Default::default();
        Self {
            client,
            id: id.into(),
            sequence: 0,
            is_incremental: false,
            cursor,
            idle_hold: Duration::ZERO,
            inventory,
            history,
        }
    }

    /// One List.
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
        let list = tokio::time::timeout(LIST_DEADLINE, list)
            .await
            .map_err(|_| Status::deadline_exceeded("List took too long"))??;
        if !self.is_incremental {
            let listed: std::collections::HashSet<_> =
                list.machines.iter().map(|machine| &machine.id).collect();
            self.inventory.retain(|id, _| listed.contains(id));
        }
        for machine in &list.machines {
            let is_believed = |known: &Known| {
                machine
                    .our_state()
                    .is_some_and(|state| is_legal(known.state, state))
            };
            if self.inventory.get(&machine.id).is_none_or(is_believed) {
                self.learn(machine);
            }
        }
        self.cursor = list.revision;
        Ok(())
    }

    fn learn(&mut self, machine: &wire::Machine) {
        let Some(state) = machine.our_state() else {
            return;
        };
        let known = Known {
            state,
            cluster: machine.cluster.clone(),
            price: machine.price_per_hour,
            since: Instant::now(),
        };
        self.inventory.insert(machine.id.clone(), known);
    }

    /// The cheapest first.
    pub fn in_state(&self, state: State, cluster: Option<&str>) -> Vec<String> {
        let mut found: Vec<_> = self
            .inventory
            .iter()
            .filter(|(_, it)| it.state == state && cluster.is_none_or(|name| it.cluster == name))
            .collect();
        found.sort_by(|a, b| a.1.price.total_cmp(&b.1.price));
        found.into_iter().map(|(id, _)| id.clone()).collect()
    }

    /// One round of calls towards this many machines for each cluster. Other clusters are left alone.
    pub async fn act(&mut self, demand: &BTreeMap<&str, usize>) {
        let mut idle = self.in_state(State::Idle, None).into_iter();
        let mut calls = Vec::new();
        let mut short = 0_usize;
        for (&cluster, &wanted) in demand {
            let ready = self.in_state(State::Configured, Some(cluster));
            calls.extend(
                ready
                    .iter()
                    .skip(wanted)
                    .map(|id| (id.clone(), CallKind::Drain, cluster)),
            );
            for _ in ready.len() + self.in_state(State::Configuring, Some(cluster)).len()..wanted {
                match idle.next() {
                    Some(id) => calls.push((id, CallKind::Configure, cluster)),
                    None => short += 1,
                }
            }
        }
        let to_buy = short.saturating_sub(self.in_state(State::Creating, None).len());
        calls.extend(
            self.in_state(State::Speculative, None)
                .into_iter()
                .take(to_buy)
                .map(|id| (id, CallKind::Create, "")),
        );
        calls.extend(
            idle.filter(|id| self.inventory[id].since.elapsed() >= self.idle_hold)
                .map(|id| (id, CallKind::Delete, "")),
        );

        let calls: Vec<_> = calls
            .into_iter()
            .map(|(id, kind, cluster)| self.call(id, kind, cluster))
            .collect();
        let client = self.client.clone();
        let sent = calls.into_iter().map(async |call| {
            let (machine, kind, sequence) = (
                call.machine.to_string(),
                call.request.kind(),
                call.token.as_ref().map_or(0, |it| it.sequence),
            );
            let answer = tokio::time::timeout(CALL_DEADLINE, client.call(call)).await;
            (
                machine,
                kind,
                sequence,
                answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the call took too long"))),
            )
        });
        for (machine, kind, sequence, answer) in join_all(sent).await {
            match (&answer, self.inventory.get_mut(&machine)) {
                (Ok(ack), _) => self.learn(&ack.machine.clone().unwrap_or_default()),
                (Err(_), Some(known)) => known.state = State::Failed,
                (Err(_), None) => {}
            }
            let answer = answer
                .map(|ack| ack.operation_id)
                .map_err(|status| (status.code(), status.message().into()));
            self.history.push(Exchange {
                machine,
                kind,
                sequence,
                answer,
            });
        }
    }

    fn call(&mut self, machine: String, kind: CallKind, cluster: &str) -> Call {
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
            token: Token::new(self.id.clone(), 1, self.sequence),
            request,
        }
    }
}
