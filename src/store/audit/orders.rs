//! Carries out an operator's order: reads the facts, lets `domain::orders` decide, and writes the
//! changes and the audit entries in one transaction.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use redis::Cmd;

use super::{
    AuditEntry, MAX_ENTRIES,
    facts::{SubjectFacts, read_facts},
    receipts,
};
use crate::{
    domain::{
        code::Code,
        fault::{Fault, MachineError},
        ids::{ClusterId, MachineId, OperationId},
        lifecycle::{Failure, State, WorkflowKind},
        operation::{Journal, Position, StoredInput},
        orders::{self, Author, Change, Objection, Order},
    },
    store::{
        Result, Store,
        fields::{from_json, to_json},
        operations::{failing_clusters, failure, running::RunningOperation},
        shards,
        transaction::Transaction,
        upkeep,
    },
};

#[derive(Clone, Copy)]
pub struct GivenOrder<'a> {
    pub order: &'a Order,
    pub author: Author<'a>,
    /// False if the operator named the machines.
    pub has_filter: bool,
    /// Where it is noted what the order has done, so that a repeat does nothing.
    pub receipt: Option<&'a str>,
    /// For a confirmation, each subject's basis at the preview.
    pub previewed: Option<&'a BTreeMap<&'a str, &'a str>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    DryRun,
    /// Nothing is written if any subject has moved on.
    AllOrNothing,
    EachByItself,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Verdict {
    Applies {
        basis: String,
    },
    /// An earlier copy of this order has done it.
    Repeated,
    /// Another order has done it.
    DoneAlready {
        basis: String,
    },
    Refused {
        needs_force: bool,
    },
    /// The subject is no longer as it was previewed.
    MovedOn,
}

pub struct OrderOutcome {
    pub subject: String,
    pub verdict: Verdict,
    /// What the order does, or why it does not apply.
    pub effect: String,
    /// These four are as they were before the order.
    pub state: Option<State>,
    pub operation: Option<OperationId>,
    pub cluster: Option<ClusterId>,
    pub is_server_gone: bool,
}

/// An outcome, and what it takes to bring it about.
struct Decision {
    outcome: OrderOutcome,
    changes: Vec<Change>,
    operation: Option<RunningOperation>,
}

impl Store {
    /// The subjects are machines' ids, or else the one subject of an order about the whole store.
    pub async fn give_order(
        &self,
        given: GivenOrder<'_>,
        subjects: &[String],
        mode: Mode,
    ) -> Result<Vec<OrderOutcome>> {
        self.transact(|tx| async move {
            tx.allow_when_full();
            let decisions = try_join_all(
                subjects
                    .iter()
                    .map(|subject| decide(self, &tx, given, subject)),
            )
            .await?;
            let has_any_moved = decisions
                .iter()
                .any(|decision| decision.outcome.verdict == Verdict::MovedOn);
            let may_write = match mode {
                Mode::DryRun => false,
                Mode::AllOrNothing => !has_any_moved,
                Mode::EachByItself => true,
            };
            let mut outcomes = Vec::new();
            for Decision {
                outcome,
                changes,
                operation,
            } in decisions
            {
                if may_write {
                    tx.make_durable();
                    write(&tx, given, &outcome, changes, operation.as_ref()).await?;
                }
                outcomes.push(outcome);
            }
            Ok(outcomes)
        })
        .await
    }
}

async fn decide(
    store: &Store,
    tx: &Transaction,
    given: GivenOrder<'_>,
    subject: &str,
) -> Result<Decision> {
    let order = given.order;
    let SubjectFacts {
        facts,
        operation,
        cluster,
    } = read_facts(store, tx, order, &MachineId::new(subject), given.has_filter).await?;
    let earlier_effect = match given.receipt {
        Some(receipt) => receipts::effect_on(tx, receipt, subject).await?,
        None => None,
    };
    let previewed = given
        .previewed
        .map(|previewed| previewed.get(subject).copied().unwrap_or_default());
    let moved_on = || {
        (
            Verdict::MovedOn,
            "it has changed since the preview".to_owned(),
            Vec::new(),
        )
    };

    let (verdict, effect, changes) =
        match (earlier_effect, orders::decide(order, &facts, given.author)) {
            (Some(effect), _) => (Verdict::Repeated, effect, Vec::new()),
            (None, Err(_)) if previewed.is_some() => moved_on(),
            (None, Err(why)) => {
                let needs_force = matches!(why, Objection::NeedsForce);
                (
                    Verdict::Refused { needs_force },
                    why.to_string(),
                    Vec::new(),
                )
            }
            (None, Ok(plan)) => match orders::basis(order, &facts, &plan) {
                basis if previewed.is_some_and(|previewed| previewed != basis) => moved_on(),
                basis if plan.changes.is_empty() => {
                    (Verdict::DoneAlready { basis }, plan.effect, plan.changes)
                }
                basis => (Verdict::Applies { basis }, plan.effect, plan.changes),
            },
        };
    let outcome = OrderOutcome {
        subject: subject.into(),
        verdict,
        effect,
        state: facts.state.known(),
        is_server_gone: facts.is_server_gone(),
        operation: facts.last_operation,
        cluster,
    };
    Ok(Decision {
        outcome,
        changes,
        operation,
    })
}

async fn write(
    tx: &Transaction,
    given: GivenOrder<'_>,
    outcome: &OrderOutcome,
    changes: Vec<Change>,
    operation: Option<&RunningOperation>,
) -> Result<()> {
    if let Some(receipt) = given.receipt
        && matches!(
            outcome.verdict,
            Verdict::Applies { .. } | Verdict::DoneAlready { .. }
        )
    {
        receipts::note_effect(tx, receipt, &outcome.subject, &outcome.effect);
    }
    if changes.is_empty() {
        return Ok(());
    }
    let machine = &MachineId::new(&outcome.subject);
    let entry = to_json(&AuditEntry {
        at: tx.now().await?,
        who: given.author.who.into(),
        why: given.author.why.into(),
        action: given.order.to_string(),
        subject: given.order.audit_subject(machine),
        effect: outcome.effect.clone(),
    });
    for change in changes {
        apply(tx, change, machine, operation, &entry).await?;
    }
    tx.append(&tx.keys.operators_audit(), &entry, MAX_ENTRIES);
    Ok(())
}

/// A change to the operation does nothing if the machine has none.
async fn apply(
    tx: &Transaction,
    change: Change,
    id: &MachineId,
    operation: Option<&RunningOperation>,
    entry: &str,
) -> Result<()> {
    match change {
        Change::WakeOperation => {
            if let Some(operation) = operation {
                tx.wake(&operation.id);
            }
        }
        Change::FailOperation { last_error } => {
            if let Some(operation) = operation {
                let error = MachineError {
                    code: Code::ByOperator,
                    last_error: &last_error,
                };
                let workflow = operation.workflow.parse().ok();
                failure::fail_operation(
                    tx,
                    id,
                    &operation.id,
                    workflow,
                    operation.input.clone(),
                    error,
                )
                .await?;
            }
        }
        Change::FailLostOperation { state, last_error } => {
            failure::fail_lost_operation(tx, id, state, &last_error).await?;
        }
        Change::BeginMarkFailed { first_step, input } => {
            failure::begin_mark_failed(tx, id, first_step, &input)
        }
        Change::ApproveDeletion(approval) => tx.write(Cmd::hset(
            tx.keys.machine(id),
            "verdict",
            approval.to_string(),
        )),
        Change::WithdrawApproval => {
            tx.write(Cmd::hdel(tx.keys.machine(id), "verdict"));
            interrupt(tx, operation);
        }
        Change::ReturnToStep(step) => return_to_step(tx, operation, step).await?,
        Change::KeepServer { cause } => keep_server(tx, id, operation, cause),
        Change::Reauthenticate => {
            tx.write(Cmd::hset(tx.keys.meta(), "reauthenticate", tx.now().await?))
        }
        Change::EndClusterBackoff(cluster) => failing_clusters::end_backoff(tx, &cluster).await?,
        Change::Hold => {
            tx.write(Cmd::hset(tx.keys.holds(), id.as_str(), entry));
            // The next claim parks the operation.
            interrupt(tx, operation);
        }
        Change::Release => {
            tx.write(Cmd::hdel(tx.keys.holds(), id.as_str()));
            if let Some(operation) = operation {
                tx.unpark(&operation.id);
            }
        }
        Change::RemoveMark { shard } => tx.write(Cmd::hdel(tx.keys.marks(id), shard)),
        Change::Pause(workflow) => {
            tx.write(Cmd::hset(tx.keys.pauses(), workflow.to_string(), entry))
        }
        Change::Resume(workflow) => {
            tx.write(Cmd::hdel(tx.keys.pauses(), workflow.to_string()));
            tx.unpark_all();
        }
        Change::OrderRoll(order) => tx.write(Cmd::hset(
            tx.keys.roll_orders(),
            id.as_str(),
            to_json(&order),
        )),
        Change::CancelRoll => tx.write(Cmd::hdel(tx.keys.roll_orders(), id.as_str())),
        Change::PauseRoll(scope) => upkeep::orders::pause(tx, &scope, entry),
        Change::ResumeRoll(scopes) => upkeep::orders::resume(tx, &scopes),
        Change::Decommission => upkeep::decommission::begin(tx, entry),
        Change::CancelDecommission => tx.write(Cmd::del(tx.keys.decommission())),
        Change::SetOwner(shard) => shards::set_owner(tx, id, &shard),
        Change::Reoffer(shard) => shards::ask_for_reoffer(tx, shard.as_ref()).await?,
        Change::SetAdoptedStores(stores) => {
            tx.write(Cmd::hset(tx.keys.meta(), "adopted", to_json(&stores)));
            tx.write(Cmd::hdel(tx.keys.meta(), "foreign"));
        }
    }
    Ok(())
}

/// A step that is running loses its lease, so that it can begin no further step.
fn interrupt(tx: &Transaction, operation: Option<&RunningOperation>) {
    if let Some(operation) = operation {
        tx.write(Cmd::hdel(
            tx.keys.operation(&operation.id),
            &["lease", "worker"],
        ));
        tx.wake(&operation.id);
    }
}

async fn return_to_step(
    tx: &Transaction,
    operation: Option<&RunningOperation>,
    step: &str,
) -> Result<()> {
    let Some(operation) = operation else {
        return Ok(());
    };
    let key = tx.keys.operation(&operation.id);
    let stored: Vec<u8> = tx.read(Cmd::hget(&key, "journal")).await?;
    let mut journal: Journal = from_json("journal", &stored)?;
    journal.position = Position {
        step: Some(step.into()),
        since: tx.now().await?,
        usd_per_hour: journal.position.usd_per_hour,
        ..Position::default()
    };
    let fields = [
        ("journal", to_json(&journal)),
        ("position", to_json(&journal.position)),
    ];
    tx.write(Cmd::hset_multiple(key, &fields));
    Ok(())
}

/// The new code is one that alerts, since the server now bills until a person acts.
fn keep_server(
    tx: &Transaction,
    id: &MachineId,
    operation: Option<&RunningOperation>,
    cause: String,
) {
    let Some(operation) = operation else { return };
    let code = Code::ServerInUse;
    let is_failed_already = operation.workflow.parse() == Ok(WorkflowKind::CleanUp);
    if is_failed_already {
        let fields = [
            ("error", Fault::ordered(code, &cause).to_string()),
            ("code", code.to_string()),
        ];
        tx.write(Cmd::hset_multiple(tx.keys.machine(id), &fields));
        tx.bump_revision(id);
    }
    let input = StoredInput::to_mark_failed(Failure::CalledOff, code, cause);
    tx.write(Cmd::hset(
        tx.keys.operation(&operation.id),
        "terms",
        to_json(&input),
    ));
}
