//! Ending an operation under its lease.

use redis::Cmd;

use super::{Checkpoint, Lease, Written, failing_clusters, failure, joins};
use crate::{
    domain::{
        Millis,
        fault::MachineError,
        lifecycle::{State, WorkflowKind},
    },
    store::{
        Result, Store,
        fields::to_json,
        offerings::{backoff, slots},
        transaction::Transaction,
    },
};

#[derive(Clone, Copy, Debug)]
pub enum Ending<'a> {
    /// The machine comes to rest in this state.
    At(State),
    Failed(MachineError<'a>),
    /// The id goes, and the slot is offered under the next one.
    Retired,
}

impl Store {
    pub async fn finish(
        &self,
        lease: &Lease,
        checkpoint: Option<&Checkpoint>,
        ending: Ending<'_>,
    ) -> Result<Written> {
        self.transact(|tx| async move {
            tx.hold(self.commits.clone().acquire_owned().await.ok());
            finish(&tx, lease, checkpoint, ending).await
        })
        .await
    }
}

async fn finish(
    tx: &Transaction,
    lease: &Lease,
    checkpoint: Option<&Checkpoint>,
    ending: Ending<'_>,
) -> Result<Written> {
    tx.allow_when_full();
    let id = &lease.machine;
    let key = tx.keys.operation(&lease.operation);
    let (operation, offering) = tokio::try_join!(
        tx.fields(key.clone(), &["lease", "kind", "terms", "accepted"]),
        backoff::read_supply(tx, id),
    )?;
    if !operation.is("lease", &lease.token) {
        return Ok(Written::StaleLease);
    }

    if let Some(checkpoint) = checkpoint {
        tx.write(Cmd::hset(&key, "journal", to_json(&checkpoint.journal)));
        if let Some(host) = &checkpoint.host {
            tx.set_host(id, Some(&to_json(host)));
        }
        if let Some(meter) = &checkpoint.meter {
            tx.set_meter(id.as_str(), meter);
        }
    }

    let workflow = operation.parse("kind");
    let accepted_at = operation.parse("accepted").unwrap_or(0);
    let is_create = workflow == Some(WorkflowKind::Create);
    let error = match ending {
        Ending::Failed(error) => Some(error),
        Ending::At(_) | Ending::Retired => None,
    };
    if is_create && let Some(offering) = &offering {
        offering.count_create(tx, accepted_at, error).await?;
    }

    match ending {
        Ending::Failed(error) => {
            let input = operation.json("terms").unwrap_or_default();
            failure::fail_operation(tx, id, &lease.operation, workflow, input, error).await?;
        }
        Ending::At(state) => come_to_rest(tx, lease, state, accepted_at).await?,
        Ending::Retired => {
            tx.end_operation(&lease.operation, id, "RETIRED");
            slots::retire_and_reissue(tx, id).await?;
        }
    }

    let has_freed_slot = matches!(ending, Ending::At(State::Speculative) | Ending::Retired);
    let has_used_slot = is_create && error.is_none();
    if (has_freed_slot || has_used_slot)
        && let Some(offering) = &offering
    {
        offering.recount_listed_slots(tx);
    }
    Ok(Written::Yes)
}

async fn come_to_rest(
    tx: &Transaction,
    lease: &Lease,
    state: State,
    accepted_at: Millis,
) -> Result<()> {
    let id = &lease.machine;
    tx.end_operation(&lease.operation, id, state.into());
    tx.set_state(id, state);
    match state {
        State::Configured => {
            let (cluster, now) = tokio::try_join!(failing_clusters::cluster_of(tx, id), tx.now())?;
            if let Some(cluster) = cluster {
                failing_clusters::count_success(tx, &cluster);
                joins::record(tx, &cluster, now.saturating_sub(accepted_at));
            }
        }
        State::Idle => tx.write(Cmd::hdel(tx.keys.machine(id), "binding")),
        State::Speculative => slots::free(tx, id).await?,
        _ => {}
    }
    Ok(())
}
