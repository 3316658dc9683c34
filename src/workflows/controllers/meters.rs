//! Checks the meters against the records. Operations keep their own servers' meters, so this finds
//! only what an earlier version launched or deleted, and what a held machine has left undone.

use crate::{
    activities::Outcome,
    domain::{
        cost::meter::Meter, elapsed, lifecycle::State, machine::Machine, timing::ScaledDuration,
    },
    workflows::worker_context::WorkerContext,
};

/// A clean-up first asks Nova whether the server went before the failure. A meter that was moved
/// meanwhile could no longer give that time back.
const CLEAN_UP_BOOKS_WITHIN: ScaledDuration = ScaledDuration::from_mins(3);

pub async fn check(worker: &WorkerContext) -> Outcome {
    let store = &worker.store;
    let mut meters = store.meters().await?;
    let now = store.now().await?;
    let has_just_failed = |machine: &Machine| {
        machine.phase.state() == State::Failed
            && elapsed(machine.since, now) < worker.timing.scale(CLEAN_UP_BOOKS_WITHIN)
    };
    for (id, record) in store.occupied().await? {
        let meter = meters.of_machines.remove(&id);
        let Ok(machine) = record else { continue };
        let is_left_to_clean_up = meter.is_some() && has_just_failed(&machine);
        if !is_left_to_clean_up
            && Meter::correction(meter.as_ref(), &machine, &worker.provider, now).is_some()
        {
            store.correct_meter(&machine).await?;
        }
    }
    for id in meters.of_machines.keys() {
        store.remove_orphaned_meter(id).await?;
    }
    // Only the reconciler would see a stray go.
    if worker.timing.reconcile_interval.is_zero() {
        for (region, server) in meters.of_strays.keys() {
            store
                .set_stray_meter(region, server, &Meter::stopped(now))
                .await?;
        }
    }
    Ok(store.mark_spend_counted().await?)
}
