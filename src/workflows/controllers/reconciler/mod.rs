//! Compares a region's records with its servers, repairs what is safe to repair, and reports the
//! rest.
//!
//! A list only raises suspicions. The reconciler acts only on a fresh read of the server and of
//! the record.

mod builds;
mod machines;
mod owners;
mod pass;
mod stray_meters;
mod strays;
mod suspects;

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::Notify;

use self::{
    pass::{Pass, subject_of},
    suspects::Suspect,
};
use super::{supervisor::Controller, supply};
use crate::{
    activities::{Filter, Outcome},
    domain::{Millis, code::Code, ids::Region},
    workflows::{steps::project, worker_context::WorkerContext},
};

pub struct Reconciler<'a> {
    pub worker: &'a WorkerContext,
    pub region: &'a Region,
    /// The watcher uses this to request an early pass.
    pub wake_up: &'a Notify,
    /// Whether the last pass found no machine in the region, and nothing to report.
    pub is_vacant: &'a AtomicBool,
    /// When the last pass of this leader ended.
    pub last_pass_ended: Option<Millis>,
}

#[async_trait]
impl Controller for Reconciler<'_> {
    async fn run_once(&mut self) -> Outcome {
        let reconciled = reconcile(self.worker, self.region, &mut self.last_pass_ended).await;
        self.is_vacant
            .store(reconciled == Ok(true), Ordering::Relaxed);
        let refreshed = supply::refresh_cloud_facts(self.worker, self.region).await;
        let outcome = reconciled.and(refreshed);
        self.worker.metrics.reconciled(outcome.is_ok());
        outcome
    }

    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let _ = tokio::time::timeout(interval, self.wake_up.notified()).await;
    }
}

/// Returns whether the region is vacant: it has no machine and no finding.
async fn reconcile(
    worker: &WorkerContext,
    region: &Region,
    last_pass_ended: &mut Option<Millis>,
) -> Outcome<bool> {
    project::confirm(worker).await?;
    let mut pass = Pass::begin(worker, region).await?;

    let records = worker.store.occupied().await?;
    let unreadable = records.iter().filter(|(_, record)| record.is_err());
    let unreadable: HashSet<_> = unreadable.map(|(id, _)| id.clone()).collect();
    let mut machines: Vec<_> = records.into_values().flatten().collect();
    machines.retain(|machine| machine.spec.region == *region);
    let listed = match worker.cloud().list(region, Filter::default()).await {
        // A region that the project has lost holds nothing of ours.
        Err(fault) if fault.code == Code::UnknownRegion && machines.is_empty() => Vec::new(),
        other => other?,
    };

    if let Some(suspects) = pass.find_suspects(&machines, &listed).await? {
        for Suspect {
            machine,
            host,
            server,
        } in suspects
        {
            let outcome = pass.repair_or_report(machine, host, server).await;
            pass.report_if_failed(subject_of(machine), outcome);
        }
        let metered = stray_meters::read_metered(&pass).await?;
        let unlisted = stray_meters::read_unlisted(&mut pass, &metered, &listed).await;
        let servers: Vec<_> = listed.iter().chain(&unlisted.alive).collect();
        let mut strays = strays::delete_or_report(&mut pass, &machines, &servers).await?;
        strays.unjudged.extend(&unlisted.unreadable);
        // A machine whose record cannot be read still has its own meter.
        strays.found.retain(|stray| {
            let origin = stray.server.origin.as_ref();
            origin.is_none_or(|origin| !unreadable.contains(&origin.machine))
        });
        stray_meters::update(&pass, metered, &strays, last_pass_ended.take()).await?;
        *last_pass_ended = Some(worker.store.now().await?);
    }
    owners::record_on_servers(&pass, &machines, &listed).await?;
    builds::record_unknown(&worker.store, &machines, &listed).await?;

    let is_vacant = machines.is_empty() && pass.report.findings.is_empty();
    pass.save().await?;
    Ok(is_vacant)
}
