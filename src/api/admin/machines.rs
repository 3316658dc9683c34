//! Finds machines, and describes one.

use std::{collections::HashMap, sync::Arc};

use memchr::memmem::Finder;
use prost::Message;

use super::{
    Admin, Refusal, stuck,
    views::{self, Description, Machines, Mark, Search},
};
use crate::{
    api::{
        grpc::wire,
        inventory::{Cache, Record},
    },
    domain::{
        Millis,
        code::Code,
        finding::{Finding, Subject},
        lifecycle::State,
        machine_spec::MachineSpec,
    },
    store::{machines::describe::OperationDetails, operations::list::PendingOperation},
};

const USUAL_LIMIT: usize = 100;
const MOST_AT_ONCE: usize = 10_000;

impl Admin {
    /// Trouble first, then machines with servers, then free slots.
    pub async fn machines(&self, search: &Search) -> Result<Machines, Refusal> {
        let state = Some(&search.state)
            .filter(|state| !state.is_empty())
            .map(|state| state.parse::<State>());
        let state = state
            .transpose()
            .map_err(|_| Refusal::BadRequest(format!("{:?} is not a state", search.state)))?;
        let now = self.api.store.registry().await?.now;
        let stuck = if search.code.is_empty() {
            None
        } else {
            Some(self.stuck_with(&search.code).await?)
        };
        let cache = self.api.inventory.current().await?;
        let text = Finder::new(search.q.trim());
        let mut found: Vec<_> = self
            .matching(
                &cache,
                search.changed_after.unwrap_or(0),
                state,
                &search.offering,
            )
            .collect();
        found.retain(|record| {
            text.find(record.own()).is_some()
                && stuck
                    .as_ref()
                    .is_none_or(|stuck| stuck.contains(&*record.id))
        });

        let total = found.len();
        let limit = search.limit.unwrap_or(USUAL_LIMIT).min(MOST_AT_ONCE);
        if search.changed_after.is_none() {
            let rank = |it: &Record| {
                (
                    it.state != State::Failed,
                    it.state == State::Speculative,
                    it.id.len(),
                )
            };
            let order = |a: &Record, b: &Record| (rank(a), &a.id).cmp(&(rank(b), &b.id));
            let end = search.offset.saturating_add(limit);
            if end < total {
                found.select_nth_unstable_by(end, order);
                found.truncate(end);
            }
            found.sort_unstable_by(order);
        }
        let page = found.into_iter().skip(search.offset).take(limit);
        let machines = page
            .map(|it| {
                line(
                    own_fields(it),
                    it.state,
                    it.since,
                    it.is_withdrawn,
                    &it.shared.spec,
                )
            })
            .collect();
        Ok(Machines {
            now,
            revision: cache.head,
            total,
            machines,
        })
    }

    /// An empty `offering` matches all.
    pub(super) fn matching<'a>(
        &self,
        cache: &'a Cache,
        after: u64,
        state: Option<State>,
        offering: &str,
    ) -> impl Iterator<Item = Record<'a>> {
        let mut is_offering = HashMap::new();
        cache.records.after(after).filter(move |record| {
            let is_named = || self.offering_of(&record.shared.spec).as_str() == offering;
            state.is_none_or(|state| state == record.state)
                && (offering.is_empty()
                    || *is_offering
                        .entry(Arc::as_ptr(&record.shared).addr())
                        .or_insert_with(is_named))
        })
    }

    pub async fn describe(&self, name: &str) -> Result<Description, Refusal> {
        let unknown = || {
            Refusal::NotFound(format!(
                "no machine, retired machine, server or address is named {name:?}"
            ))
        };
        let machine_details = self
            .api
            .store
            .machine_details(name.trim())
            .await?
            .ok_or_else(unknown)?;
        let id = &machine_details.id;
        let now = machine_details.now;
        let machine = machine_details.machine.as_ref().ok();

        let running = machine_details
            .operations
            .last()
            .filter(|operation| operation.ended.is_none())
            .map(|operation| PendingOperation {
                machine: id.clone(),
                workflow: operation.workflow.clone(),
                position: operation.journal.position.clone(),
                accepted: operation.accepted,
                due: operation.due.unwrap_or(now),
                worker: operation.worker.clone(),
                is_parked: operation.due.is_none(),
                failure: machine.and_then(|machine| {
                    Some((machine_details.code, machine.phase.error()?.to_owned()))
                }),
                unreadable: operation.unreadable.clone(),
            });
        let registry = self.api.store.registry().await?;
        let mut items = self
            .items(running.as_slice(), &registry, |subject| {
                subject == id.as_str()
            })
            .await?;
        if let (Err(error), true) = (&machine_details.machine, items.is_empty()) {
            let subject = Subject::Machine(id.to_string());
            items.push(
                Finding {
                    code: Code::Unreadable,
                    subject,
                    cause: error.to_string(),
                    since: now,
                    usd_per_hour: 0.0,
                }
                .into(),
            );
        }

        let host = machine.and_then(|machine| machine.phase.host());
        Ok(Description {
            now,
            id: id.to_string(),
            is_retired: machine_details.is_retired,
            machine: machine.map(|it| views::Machine {
                server: host.map(|host| host.server.to_string()),
                ..line(
                    wire::own_fields(it, ""),
                    it.phase.state(),
                    it.since,
                    it.is_withdrawn,
                    &it.spec,
                )
            }),
            address: host.and_then(|host| Some(host.address?.to_string())),
            node: host.and_then(|host| host.node.clone()),
            stuck: stuck::group(items, now, 1),
            hold: machine_details.hold,
            marks: machine_details
                .marks
                .into_iter()
                .map(|it| Mark {
                    shard: it.shard,
                    epoch: it.epoch,
                    sequence: it.sequence,
                })
                .collect(),
            operations: machine_details
                .operations
                .into_iter()
                .map(|operation| self.operation(operation))
                .collect(),
        })
    }

    fn operation(&self, operation: OperationDetails) -> views::Operation {
        let OperationDetails {
            id,
            workflow,
            accepted,
            deadline,
            due,
            ended,
            outcome,
            error,
            worker,
            journal,
            ..
        } = operation;
        let id = id.to_string();
        let steps = self.steps(&workflow).into_iter().map(Into::into).collect();
        let position = journal.position;
        let history = journal.history;
        let evidence = journal.notes.evidence;
        views::Operation {
            id,
            workflow,
            steps,
            accepted,
            deadline,
            deadline_moved_ms: journal.notes.extensions,
            ended,
            outcome,
            error,
            worker,
            due,
            position,
            history,
            evidence,
        }
    }
}

pub(super) fn own_fields(record: Record) -> wire::Machine {
    wire::Machine::decode(record.own()).expect("we encoded it")
}

fn line(
    own: wire::Machine,
    state: State,
    since: Millis,
    is_withdrawn: bool,
    spec: &MachineSpec,
) -> views::Machine {
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    views::Machine {
        id: own.id,
        state,
        since,
        flavor: spec.flavor.clone(),
        region: spec.region.to_string(),
        usd_per_hour: spec.usd_per_hour,
        server: own.host.map(|host| host.r#ref),
        cluster: given(own.cluster),
        last_error: given(own.last_error),
        is_withdrawn,
    }
}
