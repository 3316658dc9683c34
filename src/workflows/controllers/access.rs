//! Finds out that we are locked out of servers or clusters before an operation needs them.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;
use rand::seq::SliceRandom;

use super::{findings, supervisor::Controller};
use crate::{
    activities::{Outcome, Target, access},
    domain::{
        finding::{Finding, Subject},
        machine::{Machine, Phase},
        timing::ScaledDuration,
    },
    store::findings::Topic,
    workflows::worker_context::WorkerContext,
};

pub const INTERVAL: ScaledDuration = ScaledDuration::from_mins(15);
const RECHECK_AFTER: ScaledDuration = ScaledDuration::from_mins(1);

pub struct Access<'a> {
    worker: &'a WorkerContext,
    /// What failed in the last pass. A server may only be rebooting, so one failure is no finding.
    suspects: HashSet<Subject>,
}

impl<'a> Access<'a> {
    pub fn new(worker: &'a WorkerContext) -> Self {
        Self {
            worker,
            suspects: HashSet::new(),
        }
    }

    /// In random order, but with the suspects first, so that they are tried until they are well.
    async fn machines_to_try(&self) -> Outcome<Vec<Machine>> {
        let store = &self.worker.store;
        let holds = store.holds().await?;
        let mut machines: Vec<_> = store.occupied().await?.into_values().flatten().collect();
        machines.retain(|machine| !holds.contains_key(&machine.id));
        machines.shuffle(&mut rand::rng());
        machines.sort_by_cached_key(|machine| {
            !self
                .suspects
                .contains(&Subject::Machine(machine.id.to_string()))
        });
        Ok(machines)
    }
}

#[async_trait]
impl Controller for Access<'_> {
    async fn run_once(&mut self) -> Outcome {
        let worker = self.worker;
        let reported = worker.store.findings(Topic::Access).await?;
        self.suspects
            .extend(reported.into_iter().map(|finding| finding.subject));

        let machines = self.machines_to_try().await?;
        let mut servers = Vec::new();
        for machine in &machines {
            // An imported server has no pin until it has been read.
            if let Phase::Idle(host) | Phase::Configured(host, _) = &machine.phase
                && host.has_pin()
            {
                let target = Target {
                    machine: &machine.id,
                    spec: &machine.spec,
                    host,
                };
                servers.push((
                    target,
                    machine.phase.binding().map(|binding| &binding.cluster),
                ));
            }
        }
        let report = access::check(
            &*worker.activities.hosts,
            (!worker.settings.trusts_hook).then_some(&*worker.activities.clusters),
            &servers,
        )
        .await;

        let since = worker.now()?;
        let failed_before = std::mem::take(&mut self.suspects);
        let mut found = Vec::new();
        for (subject, fault) in report.failures {
            self.suspects.insert(subject.clone());
            if failed_before.contains(&subject) {
                let check = match subject {
                    Subject::Cluster(_) => "a routine call to the cluster failed",
                    _ => "a sign-in to a sample of the servers failed, so others may refuse us too",
                };
                let cause = format!("{check}: {}", fault.cause());
                found.push(Finding {
                    code: fault.code,
                    subject,
                    cause,
                    since,
                    usd_per_hour: 0.0,
                });
            }
        }
        findings::save(&worker.store, Topic::Access, found).await
    }

    async fn wait_for_next_pass(&mut self, interval: Duration) {
        let pause = if self.suspects.is_empty() {
            interval
        } else {
            self.worker.timing.scale(RECHECK_AFTER)
        };
        tokio::time::sleep(pause).await;
    }
}
