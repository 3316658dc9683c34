//! Compares a region's records with its servers, repairs what is safe to repair, and reports the rest.
//!
//! A list only raises suspicions. Whatever is done rests on a fresh read of the server and of the record.

mod machines;
mod pass;
mod strays;

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::Notify;

use self::pass::Pass;
use super::{supervisor::Controller, supply};
use crate::{
    activities::{Filter, Outcome},
    domain::{
        code::Code,
        elapsed,
        finding::{Report, Subject},
        ids::Region,
        machine::Phase,
        timing::ScaledDuration,
    },
    workflows::{steps::project, worker_context::WorkerContext},
};

const REPAIRS_COUNT_FOR: ScaledDuration = ScaledDuration::from_mins(60);

pub struct Reconciler<'a> {
    pub worker: &'a WorkerContext,
    pub region: &'a Region,
    pub nudge: &'a Notify,
    /// Whether the last pass found no machine in the region, and nothing to report.
    pub is_vacant: &'a AtomicBool,
}

#[async_trait]
impl Controller for Reconciler<'_> {
    async fn run_once(&mut self) -> Outcome {
        let reconciled = reconcile(self.worker, self.region).await;
        self.is_vacant
            .store(reconciled == Ok(true), Ordering::Relaxed);
        let outcome = reconciled.and(supply::learn(self.worker, self.region).await);
        self.worker.metrics.reconciled(outcome.is_ok());
        outcome
    }

    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let _ = tokio::time::timeout(interval, self.nudge.notified()).await;
    }
}

/// True if the region has no machine, and nothing to report.
async fn reconcile(worker: &WorkerContext, region: &Region) -> Outcome<bool> {
    project::confirm(worker).await?;
    let before = worker.store.report(region).await?;
    let mut pass = Pass {
        worker,
        region,
        ownership: worker.ownership()?,
        now: worker.now()?,
        before,
        report: Report::default(),
    };
    pass.report.repairs = pass.before.repairs.clone();
    pass.report.repairs.retain(|_, times| {
        times.retain(|at| elapsed(*at, pass.now) < worker.timing.scale(REPAIRS_COUNT_FOR));
        !times.is_empty()
    });

    let mut machines: Vec<_> = worker
        .store
        .occupied()
        .await?
        .into_values()
        .flatten()
        .collect();
    machines.retain(|machine| machine.spec.region == *region);
    let listed = match worker.cloud().list(region, Filter::default()).await {
        // A region that the project has lost holds nothing of ours.
        Err(fault) if fault.code == Code::UnknownRegion && machines.is_empty() => Vec::new(),
        other => other?,
    };

    if let Some(suspects) = pass.suspects(&machines, &listed).await? {
        for (machine, host, server) in suspects {
            let judged = pass.repair_or_report(machine, host, server).await;
            pass.report_if_failed(Subject::Machine(machine.id.to_string()), judged);
        }
        let recorded: HashSet<_> = machines
            .iter()
            .filter_map(|machine| Some(&machine.phase.host()?.server))
            .collect();
        strays::sweep(
            &mut pass,
            listed
                .iter()
                .filter(|server| !recorded.contains(&server.id)),
        )
        .await?;
    }
    for machine in machines
        .iter()
        .filter(|machine| matches!(machine.phase, Phase::Idle(_)))
    {
        if elapsed(machine.since, pass.now) >= worker.timing.forgotten_after {
            pass.report_machine(
                machine,
                Code::Forgotten,
                "it has been IDLE far longer than a shard keeps a machine",
            );
        }
    }
    let is_vacant = machines.is_empty() && pass.report.findings.is_empty();
    pass.save().await.map(|()| is_vacant)
}
