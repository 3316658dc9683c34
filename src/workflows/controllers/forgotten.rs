//! Ends the machines that their shard has written off, which would otherwise bill for ever.
//!
//! A shard deletes its own IDLE machines after ten minutes. And BigFleet's operator empties a Node
//! just before the shard sends a Drain, so a Node that stays empty shows a Drain that was lost.

use std::collections::BTreeMap;

use super::findings;
use crate::{
    activities::{Member, Outcome, Target},
    domain::{
        Millis,
        code::Code,
        elapsed,
        finding::{Finding, Subject},
        ids::ClusterId,
        lifecycle::Failure,
        machine::{Machine, Phase},
        millis,
        operation::StoredInput,
        shards::ForgottenPolicy,
        text,
    },
    store::findings::Topic,
    workflows::worker_context::WorkerContext,
};

const IDLE_CAUSE: &str = "it has been IDLE far longer than a shard keeps a machine";
const EMPTY_CAUSE: &str =
    "its Node is cordoned and empty, and its shard's Drain may have been lost";
/// A pod may land at the last moment. It gets its own grace period, up to the longest that a shard
/// gives.
const GRACE_SECONDS: i64 = 600;

struct Pass<'a> {
    worker: &'a WorkerContext,
    policy: ForgottenPolicy,
    now: Millis,
    previous: Vec<Finding>,
    found: Vec<Finding>,
}

pub async fn check(worker: &WorkerContext, policy: ForgottenPolicy) -> Outcome {
    let records = worker.store.occupied().await?;
    let machines: Vec<_> = records.into_values().flatten().collect();
    let mut pass = Pass {
        worker,
        policy,
        now: worker.now()?,
        previous: worker.store.findings(Topic::Forgotten).await?,
        found: Vec::new(),
    };
    pass.retire_idle_machines(&machines).await?;
    if !worker.timing.reconcile_interval.is_zero() {
        pass.drain_emptied_nodes(&machines).await?;
    }
    findings::save(&worker.store, Topic::Forgotten, pass.found).await
}

impl Pass<'_> {
    async fn retire_idle_machines(&mut self, machines: &[Machine]) -> Outcome {
        for machine in machines {
            if !matches!(machine.phase, Phase::Idle(_)) || !self.is_forgotten(machine.since) {
                continue;
            }
            let input = StoredInput::to_mark_failed(
                Failure::MarkedFailed,
                Code::Forgotten,
                IDLE_CAUSE.into(),
            );
            if self.may_act_on(machine).await?
                && self.worker.store.retire_forgotten(machine, &input).await?
            {
                tracing::warn!(machine = %machine.id, "retiring a machine that its shard has forgotten");
            } else {
                self.report(machine, IDLE_CAUSE.into(), machine.since);
            }
        }
        Ok(())
    }

    /// The Drain ends in IDLE. A shard that still knows the machine can then use it again.
    async fn drain_emptied_nodes(&mut self, machines: &[Machine]) -> Outcome {
        let lost_calls_at = self.worker.store.roster().await?.latest_lost_calls();
        let mut clusters = BTreeMap::<&ClusterId, Vec<_>>::new();
        for machine in machines {
            if let Phase::Configured(host, binding) = &machine.phase
                && machine.since < lost_calls_at
            {
                let target = Target {
                    machine: &machine.id,
                    spec: &machine.spec,
                    host,
                };
                clusters
                    .entry(&binding.cluster)
                    .or_default()
                    .push((machine, target));
            }
        }
        for (cluster, members) in clusters {
            let targets: Vec<_> = members.iter().map(|(_, target)| *target).collect();
            let reader = self.worker.clusters(&self.worker.settings);
            // The `nodes` controller reports a cluster that cannot be read. Here the time that a
            // Node has been empty starts again.
            let nodes = reader
                .read_nodes(cluster, &targets)
                .await
                .unwrap_or_default();
            for (machine, target) in members {
                let is_cordoned = nodes.get(&machine.id).is_some_and(|node| node.is_cordoned);
                if is_cordoned
                    && reader
                        .is_cordoned_and_empty(Member { target, cluster })
                        .await
                        == Ok(true)
                {
                    self.drain_or_report(machine).await?;
                }
            }
        }
        Ok(())
    }

    async fn drain_or_report(&mut self, machine: &Machine) -> Outcome {
        let is_about_machine = |finding: &&Finding| {
            finding.subject.id() == machine.id.as_str() && finding.since >= machine.since
        };
        let earlier = self.previous.iter().find(is_about_machine);
        let empty_since = earlier.map_or(self.now, |finding| finding.since);
        let timing = &self.worker.timing;
        let input = StoredInput {
            timeout_ms: millis(timing.drain_timeout),
            grace_seconds: GRACE_SECONDS,
            ..StoredInput::default()
        };
        if self.is_forgotten(empty_since)
            && self.may_act_on(machine).await?
            && self
                .worker
                .store
                .drain_forgotten(machine, &input, EMPTY_CAUSE)
                .await?
        {
            tracing::warn!(machine = %machine.id, "draining a machine that its shard has forgotten");
            return Ok(());
        }
        let cause = match self.policy {
            ForgottenPolicy::Retire => format!(
                "{EMPTY_CAUSE}; unless it is held, it is drained after {}",
                text::format_duration(timing.forgotten_after)
            ),
            ForgottenPolicy::Report => EMPTY_CAUSE.into(),
        };
        self.report(machine, cause, empty_since);
        Ok(())
    }

    fn is_forgotten(&self, since: Millis) -> bool {
        elapsed(since, self.now) >= self.worker.timing.forgotten_after
    }

    /// Not while the records may be behind, or while the region's servers look lost.
    async fn may_act_on(&self, machine: &Machine) -> Outcome<bool> {
        let status = self.worker.status_receiver.borrow().clone()?;
        if self.policy == ForgottenPolicy::Report || status.gap.is_some() {
            return Ok(false);
        }
        let report = self.worker.store.report(&machine.spec.region).await?;
        Ok(!report.is_frozen())
    }

    fn report(&mut self, machine: &Machine, cause: String, since: Millis) {
        self.found.push(Finding {
            code: Code::Forgotten,
            subject: Subject::Machine(machine.id.to_string()),
            cause,
            since,
            usd_per_hour: machine.spec.usd_per_hour,
        });
    }
}
