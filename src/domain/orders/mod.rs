//! An operator's orders: when each applies, and what it changes.
//!
//! `store/audit/orders.rs` reads the [`Facts`] and makes the [`Change`]s.

mod order;
mod retirement;
#[cfg(test)]
mod tests;
mod upkeep;

pub use self::{
    order::Order,
    retirement::CALLS_OFF,
    upkeep::{RollScope, UpkeepFacts},
};
use super::{
    code::Code,
    fault::Fault,
    ids::{ClusterId, OperationId, ShardId, StoreId},
    lifecycle::{CallKind, DeleteApproval, Failure, State, WorkflowKind},
    offering::short_hash,
    operation::{Position, StoredInput},
    server::ForeignServers,
    upkeep::RollOrder,
};

const NO_MACHINE: &str = "there is no such machine";
const NO_OPERATION: &str = "it has no operation under way";

/// Who gives an order, and why.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub who: &'a str,
    pub why: &'a str,
}

/// What the store says at one instant.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Facts {
    pub state: RecordedState,
    pub operation: Option<OperationFacts>,
    /// The machine's latest operation, even if it has ended.
    pub last_operation: Option<OperationId>,
    /// The code of the error that the machine has failed with, or is about to.
    pub failure_code: Option<Code>,
    pub has_binding: bool,
    pub delete_approval: Option<DeleteApproval>,
    pub is_held: bool,
    /// A filter chose the machine, so the operator may not know of its hold.
    pub is_chosen_by_filter: bool,
    /// The shard that the order names has a fence mark on the machine.
    pub has_mark: bool,
    pub paused: Vec<WorkflowKind>,
    pub foreign_servers: Option<ForeignServers>,
    pub adopted_stores: Vec<StoreId>,
    /// The machine's shard.
    pub owner: Option<ShardId>,
    /// The shards that have their own machines. Read only for an order that names a shard.
    pub named_shards: Vec<ShardId>,
    /// Read only for an order about a roll or a decommission.
    pub upkeep: UpkeepFacts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RecordedState {
    #[default]
    Missing,
    Unreadable,
    Known(State),
}

#[derive(Default)]
pub struct OperationFacts {
    /// Text, since a newer version may have workflows that this one lacks.
    pub workflow: String,
    pub failure: Option<Failure>,
    pub is_unreadable: bool,
    pub is_parked: bool,
    pub position: Position,
    /// The failing cluster whose backoff keeps this Configure waiting.
    pub waits_for_cluster: Option<ClusterId>,
}

pub struct Plan {
    /// What the order does, for the operator and the audit trail.
    pub effect: String,
    /// Empty if an earlier order has done all that this one asks.
    pub changes: Vec<Change>,
}

#[derive(Debug, strum::IntoStaticStr)]
pub enum Change {
    WakeOperation,
    FailOperation {
        last_error: String,
    },
    FailLostOperation {
        state: State,
        last_error: String,
    },
    BeginMarkFailed {
        first_step: CallKind,
        input: StoredInput,
    },
    ApproveDeletion(DeleteApproval),
    WithdrawApproval,
    /// Makes the operation run again from that step.
    ReturnToStep(&'static str),
    /// For a machine that only an order has failed. The text says who called that order off.
    KeepServer {
        cause: String,
    },
    EndClusterBackoff(ClusterId),
    Hold,
    Release,
    RemoveMark {
        shard: String,
    },
    Pause(WorkflowKind),
    Resume(WorkflowKind),
    SetAdoptedStores(Vec<StoreId>),
    SetOwner(ShardId),
    /// `None` stands for every shard.
    Reoffer(Option<ShardId>),
    OrderRoll(RollOrder),
    CancelRoll,
    PauseRoll(RollScope),
    ResumeRoll(Vec<RollScope>),
    Decommission,
    CancelDecommission,
    Reauthenticate,
}

/// Why an order does not apply.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("its server may run pods; move them, then retire it by force")]
    NeedsForce,
    #[error("{0}")]
    Other(String),
}

impl From<&str> for Objection {
    fn from(why: &str) -> Self {
        Self::Other(why.into())
    }
}

type Decided = Result<Plan, Objection>;

pub fn decide(order: &Order, facts: &Facts, author: Author<'_>) -> Decided {
    match order {
        Order::Retry => retry(facts),
        Order::Cancel => cancel(facts, author),
        Order::Retire { force } => retirement::retire(facts, *force, author),
        Order::Hold => hold(facts),
        Order::Release => release(facts),
        Order::ResetFence { shard } => reset_fence(facts, shard),
        Order::Pause { workflow } => pause(facts, *workflow),
        Order::Resume { workflow } => resume(facts, *workflow),
        Order::Adopt => adopt(facts),
        Order::Reassign { to } => reassign(facts, to),
        Order::Reoffer { shard } => reoffer(facts, shard.as_ref()),
        Order::Roll => upkeep::roll(facts, author),
        Order::CancelRoll => upkeep::cancel_roll(facts),
        Order::PauseRoll { cluster } => upkeep::pause_roll(facts, cluster.as_ref()),
        Order::ResumeRoll { cluster } => upkeep::resume_roll(facts, cluster.as_ref()),
        Order::Decommission => upkeep::decommission(facts),
        Order::CancelDecommission => upkeep::cancel_decommission(facts),
        Order::Reauthenticate => plan(
            "makes every worker read its cloud credentials again, and sign in with them",
            [Change::Reauthenticate],
        ),
    }
}

/// A digest of what a preview rests on. A confirmation holds only while it stays the same.
pub fn basis(order: &Order, facts: &Facts, plan: &Plan) -> String {
    if !order.is_for_machines() {
        return short_hash(&(order, &plan.effect));
    }
    // Not the effect's words, which change when a clean-up deletes the server by itself.
    let changes: Vec<&str> = plan.changes.iter().map(Into::into).collect();
    let machine = (
        facts.state.known(),
        &facts.last_operation,
        facts.is_held,
        &facts.owner,
    );
    short_hash(&(order, machine, facts.upkeep.is_its_roll_paused(), changes))
}

fn retry(facts: &Facts) -> Decided {
    let Some(operation) = &facts.operation else {
        refuse_if(
            facts.state.needs_operation(),
            "its operation is lost; cancel it",
        )?;
        return Err(NO_OPERATION.into());
    };
    refuse_if(operation.is_parked, "it is held, or its workflow is paused")?;
    if let Some(cluster) = &operation.waits_for_cluster {
        let effect = "ends its cluster's back-off, so that one waiting Configure tries it";
        return plan(
            effect,
            [
                Change::EndClusterBackoff(cluster.clone()),
                Change::WakeOperation,
            ],
        );
    }
    let effect = if operation.is(WorkflowKind::CleanUp) {
        "runs its clean-up now; a FAILED machine returns only under a new id".into()
    } else {
        format!("runs the current step of its {} now", operation.in_words())
    };
    plan(&effect, [Change::WakeOperation])
}

fn cancel(facts: &Facts, author: Author<'_>) -> Decided {
    if facts.delete_approval.is_none() {
        return fail_unless_held(facts, author);
    }
    match &facts.operation {
        Some(operation) if !operation.is_unreadable => {
            retirement::call_off(facts, operation, author)
        }
        // With the approval left in place, the failure would only bring the deletion forward.
        _ => {
            let mut plan = fail_unless_held(facts, author)?;
            plan.effect = format!("{CALLS_OFF}, and {}", plan.effect);
            plan.changes.insert(0, Change::WithdrawApproval);
            Ok(plan)
        }
    }
}

/// An operator who names a held machine is only told of the hold.
fn fail_unless_held(facts: &Facts, author: Author<'_>) -> Decided {
    let mut plan = fail_operation(facts, author)?;
    if facts.is_held {
        refuse_if(
            facts.is_chosen_by_filter,
            "it is held; name it, or release it first",
        )?;
        plan.effect += ", though it is held";
    }
    Ok(plan)
}

fn fail_operation(facts: &Facts, author: Author<'_>) -> Decided {
    let last_error = author.last_error("cancelled");
    if let Some(state) = facts.state_with_lost_operation() {
        let effect = "gives up its operation, and clears it up as a FAILED machine";
        return plan(effect, [Change::FailLostOperation { state, last_error }]);
    }
    let operation = facts.operation.as_ref().ok_or(NO_OPERATION)?;
    refuse_if(
        operation.is(WorkflowKind::CleanUp),
        "it is FAILED already; to end its wait, retire it",
    )?;
    refuse_if(
        operation.failure == Some(Failure::CalledOff) && !operation.is_unreadable,
        "its retirement has been called off already",
    )?;
    let effect = if operation.is(WorkflowKind::MarkFailed) {
        "makes it FAILED now, without waiting for its shard to notice".into()
    } else {
        format!("fails its {}", operation.in_words())
    };
    plan(&effect, [Change::FailOperation { last_error }])
}

/// Calls for a held machine are still accepted, and their deadlines wait too.
fn hold(facts: &Facts) -> Decided {
    refuse_if(facts.state == RecordedState::Missing, NO_MACHINE)?;
    refuse_if(facts.is_held, "it is held already")?;
    plan("stops all work on it until it is released", [Change::Hold])
}

fn release(facts: &Facts) -> Decided {
    refuse_if(!facts.is_held, "it is not held")?;
    plan("lets work on it go on", [Change::Release])
}

fn reset_fence(facts: &Facts, shard: &str) -> Decided {
    refuse_if(!facts.has_mark, "that shard has no mark on it")?;
    let effect = "accepts that shard's next token, whatever it is";
    let remove_mark = Change::RemoveMark {
        shard: shard.into(),
    };
    // The shard has written off each free slot on which it was fenced.
    if facts.state == RecordedState::Known(State::Speculative) {
        return plan(effect, [remove_mark, Change::Reoffer(None)]);
    }
    plan(effect, [remove_mark])
}

fn pause(facts: &Facts, workflow: WorkflowKind) -> Decided {
    refuse_if(facts.paused.contains(&workflow), "it is paused already")?;
    plan(
        "sets its operations aside, and stops their deadlines",
        [Change::Pause(workflow)],
    )
}

fn resume(facts: &Facts, workflow: WorkflowKind) -> Decided {
    refuse_if(!facts.paused.contains(&workflow), "it is not paused")?;
    plan("queues its operations again", [Change::Resume(workflow)])
}

fn adopt(facts: &Facts) -> Decided {
    let Some(foreign) = &facts.foreign_servers else {
        return Err("no server of another store is waiting to be adopted".into());
    };
    let effect = format!(
        "takes over {} servers, {} of them in clusters",
        foreign.servers, foreign.in_clusters
    );
    let stores = [&facts.adopted_stores[..], &foreign.stores].concat();
    plan(&effect, [Change::SetAdoptedStores(stores)])
}

fn reassign(facts: &Facts, to: &ShardId) -> Decided {
    refuse_if(facts.state == RecordedState::Missing, NO_MACHINE)?;
    refuse_if(
        facts.state == RecordedState::Unreadable,
        "its record cannot be read",
    )?;
    refuse_if(
        facts.state == RecordedState::Known(State::Speculative),
        "it is a free slot, and free slots are dealt without an order",
    )?;
    require_named_shard(facts, to)?;
    refuse_if(
        facts.owner.as_ref() == Some(to),
        "that shard has it already",
    )?;
    let warning = if facts.has_binding {
        ", which drains it if its cluster asks that shard for less"
    } else {
        ""
    };
    plan(
        &format!("gives it to shard {to}{warning}"),
        [Change::SetOwner(to.clone())],
    )
}

fn reoffer(facts: &Facts, shard: Option<&ShardId>) -> Decided {
    let mut whom = "every shard";
    if let Some(shard) = shard {
        require_named_shard(facts, shard)?;
        whom = "the shard";
    }
    let effect = format!("offers {whom} its free slots afresh, over its next two Lists");
    plan(&effect, [Change::Reoffer(shard.cloned())])
}

/// A mistyped name would give machines to a shard that does not exist.
fn require_named_shard(facts: &Facts, shard: &ShardId) -> Result<(), Objection> {
    let why = format!(
        "no shard {:?} has listed with its own certificate or address",
        shard.as_str()
    );
    refuse_if(!facts.named_shards.contains(shard), &why)
}

fn refuse_if(condition: bool, why: &str) -> Result<(), Objection> {
    if condition { Err(why.into()) } else { Ok(()) }
}

#[expect(clippy::unnecessary_wraps, reason = "each order's rule ends with it")]
fn plan(effect: &str, changes: impl Into<Vec<Change>>) -> Decided {
    Ok(Plan {
        effect: effect.into(),
        changes: changes.into(),
    })
}

impl Author<'_> {
    fn signed(self, verb: &str) -> String {
        format!("{verb} by {}: {}", self.who, self.why)
    }

    fn last_error(self, verb: &str) -> String {
        Fault::ordered(Code::ByOperator, &self.signed(verb)).to_string()
    }
}

impl Facts {
    pub fn is_server_gone(&self) -> bool {
        self.operation
            .as_ref()
            .is_some_and(|operation| operation.position.has_no_server())
    }

    /// The machine's state, if it needs an operation and no worker will ever finish one for it.
    fn state_with_lost_operation(&self) -> Option<State> {
        let RecordedState::Known(state) = self.state else {
            return None;
        };
        let is_lost = match &self.operation {
            None => state.needs_operation(),
            // A clean-up has no deadline to end it.
            Some(operation) => state == State::Failed && operation.is_unreadable,
        };
        is_lost.then_some(state)
    }
}

impl RecordedState {
    pub fn known(self) -> Option<State> {
        match self {
            Self::Known(state) => Some(state),
            Self::Missing | Self::Unreadable => None,
        }
    }

    pub fn needs_operation(self) -> bool {
        matches!(self, Self::Known(state) if state.needs_operation())
    }
}

impl OperationFacts {
    fn in_words(&self) -> &str {
        WorkflowKind::name_in_words(&self.workflow)
    }

    fn is(&self, workflow: WorkflowKind) -> bool {
        self.workflow == workflow.to_string()
    }
}
