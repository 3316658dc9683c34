//! A shard that behaves as BigFleet's really does, faults included, for `demo` and for the tests.
//!
//! `inventory.rs` has what it believes, `needs.rs` what it wants, and `plan.rs` what it decides.
//! Each instance has one connection, and adopts every machine that it is shown.

mod inventory;
mod needs;
mod plan;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;
use tonic::{Code, Status};

use self::{inventory::PRIORITY_KEY, plan::Action};
pub use self::{
    inventory::{Inventory, KnownMachine},
    needs::Need,
};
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
/// Each blob is this mark, the shard's id and the call's number, so that a test can trace a blob.
pub const BLOB_MARK: &str = "model-shard-join-secret-";

/// Cordons and empties the Node whose name is this machine id.
pub type Operator = Box<dyn Fn(&str) + Send + Sync>;

pub struct Shard {
    client: Client,
    id: String,
    epoch: i64,
    sequence: i64,
    /// An incremental shard sends its cursor, and so never sees an id go.
    pub is_incremental: bool,
    cursor: Vec<u8>,
    /// How long a machine may be IDLE before it is deleted. The real shard waits ten minutes.
    pub idle_hold: Duration,
    /// If not, the shard writes off each machine that it means to configure, and sends no call.
    pub can_make_blob: bool,
    /// BigFleet's operator, which begins to evict before the Drain is sent.
    pub operator: Option<Operator>,
    pub inventory: Inventory,
    pub history: Vec<Exchange>,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub machine: String,
    pub kind: CallKind,
    pub token: Option<Token>,
    /// The operation's id, or the refusal.
    pub answer: Result<String, (Code, String)>,
}

impl Exchange {
    /// Empty for a call with no token.
    pub fn shard(&self) -> &str {
        self.token.as_ref().map_or("", |token| &token.shard)
    }
}

impl Shard {
    pub fn new(client: Client, id: &str) -> Self {
        Self {
            client,
            id: id.into(),
            epoch: 1,
            sequence: 0,
            is_incremental: false,
            cursor: Vec::new(),
            idle_hold: Duration::ZERO,
            can_make_blob: true,
            operator: None,
            inventory: Inventory::default(),
            history: Vec::new(),
        }
    }

    /// Only the epoch outlives the process.
    pub fn restart(&mut self) {
        self.epoch += 1;
        self.sequence = 0;
        self.cursor.clear();
        self.inventory = Inventory::default();
    }

    pub fn restart_without_epoch_file(&mut self) {
        self.epoch = 0;
        self.restart();
    }

    /// If List fails, the shard acts on what it last saw.
    pub async fn cycle(&mut self, needs: &[Need]) {
        drop(self.reconcile().await);
        self.act_on(needs).await;
    }

    /// Updates the inventory from one List.
    pub async fn reconcile(&mut self) -> Result<(), Status> {
        let list = self.client.list(wire::ListFilter {
            since_revision: self.cursor.clone(),
            ..wire::ListFilter::default()
        });
        let list = timeout(LIST_TIMEOUT, list)
            .await
            .map_err(|_| Status::deadline_exceeded("List took too long"))??;
        if self.is_incremental {
            self.cursor = list.revision;
        } else {
            self.inventory.forget_all_but(&list.machines);
        }
        for machine in list.machines {
            self.inventory.apply(machine);
        }
        Ok(())
    }

    /// Lists the ids of the machines in this state, the cheapest first.
    pub fn in_state(&self, state: State, cluster: Option<&str>) -> Vec<String> {
        let machines = self.inventory.cheapest_first(state).into_iter();
        machines
            .filter(|known| cluster.is_none_or(|name| known.record.cluster == name))
            .map(|known| known.record.id.clone())
            .collect()
    }

    /// As `act_on`, for clusters that each want a number of machines of any kind.
    pub async fn act(&mut self, demand: &BTreeMap<&str, usize>) {
        let to_need = |(cluster, count): (&&str, &usize)| Need::machines(cluster, *count);
        let needs: Vec<_> = demand.iter().map(to_need).collect();
        self.act_on(&needs).await;
    }

    /// Sends one round of calls. It never retries, and writes off the machine of any call that
    /// fails.
    pub async fn act_on(&mut self, needs: &[Need]) {
        let mut calls = Vec::new();
        for (machine, action) in plan::decide(&self.inventory, needs, self.idle_hold) {
            match self.prepare_call(&machine, action) {
                Some(call) => calls.push(call),
                None => self.inventory.write_off(&machine),
            }
        }
        let client = &self.client;
        for (exchange, ack) in join_all(calls.into_iter().map(|call| send(client, call))).await {
            match ack {
                Some(machine) => self.inventory.apply_ack(machine),
                None => self.inventory.write_off(&exchange.machine),
            }
            self.history.push(exchange);
        }
    }

    /// `None` if the blob cannot be made.
    fn prepare_call(&mut self, machine: &str, action: Action<'_>) -> Option<Call> {
        let request = match action {
            Action::Create => Request::Create,
            Action::Configure(_) if !self.can_make_blob => return None,
            Action::Configure(need) => Request::Configure {
                binding: Binding {
                    cluster: ClusterId::new(&need.cluster),
                    metadata: [(PRIORITY_KEY.into(), need.priority.to_string())].into(),
                },
                blob: Blob(
                    format!("{BLOB_MARK}{}-{}-{}", self.id, self.epoch, self.sequence).into(),
                ),
            },
            Action::Drain { grace_seconds } => {
                if let Some(evict) = &self.operator {
                    evict(machine);
                }
                Request::Drain { grace_seconds }
            }
            Action::Delete => Request::Delete,
        };
        self.sequence += 1;
        Some(Call {
            machine: MachineId::new(machine),
            token: Token::new(self.id.clone(), self.epoch, self.sequence),
            request,
        })
    }
}

/// Also returns the machine as the acknowledgement shows it, unless the call failed.
async fn send(client: &Client, call: Call) -> (Exchange, Option<wire::Machine>) {
    let machine = call.machine.to_string();
    let kind = call.request.kind();
    let token = call.token.clone();
    let result = timeout(CALL_TIMEOUT, client.call(call))
        .await
        .unwrap_or_else(|_| Err(Status::deadline_exceeded("the call took too long")));
    let (answer, acknowledged) = match result {
        Ok(ack) => (Ok(ack.operation_id), ack.machine),
        Err(status) => (Err((status.code(), status.message().into())), None),
    };
    let exchange = Exchange {
        machine,
        kind,
        token,
        answer,
    };
    (exchange, acknowledged)
}
