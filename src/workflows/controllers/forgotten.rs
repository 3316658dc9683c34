//! Ends the machines that their shard has written off, which would otherwise bill for ever.
//!
//! A shard deletes its own IDLE machines after ten minutes. And BigFleet's operator empties a Node
//! just before the shard sends a Drain, so a Node that stays empty shows a Drain that was lost.

use std::collections::{BTreeMap, HashMap};

use super::findings;
use crate::{
    activities::{Member, Outcome, Target},
    domain::{
        Millis,
        code::Code,
        elapsed,
        finding::{Finding, Subject},
        ids::{ClusterId, MachineId},
        lifecycle::{CallKind, Failure, State},
        machine::{Machine, Phase},
        millis,
        operation::StoredInput,
        shards::{ForgottenPolicy, UnansweredConfigure},
        text,
        timing::ScaledDuration,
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

/// A shard gives up on a call after this time.
const REPLY_IS_DUE_AFTER: ScaledDuration = ScaledDuration::from_secs(30);

struct Pass<'a> {
    worker: &'a WorkerContext,
    policy: ForgottenPolicy,
    now: Millis,
    /// From the previous pass, by machine id.
    forgotten_since: HashMap<String, Millis>,
    found: Vec<Finding>,
}

pub async fn check(worker: &WorkerContext, policy: ForgottenPolicy) -> Outcome {
    // Read first, so that each entry is older than its machine's record.
    let unanswered = worker.store.unanswered_configures().await?;
    let records = worker.store.occupied().await?;
    let machines: Vec<_> = records.into_values().flatten().collect();
    let previous = worker.store.findings(Topic::Forgotten).await?;
    let mut pass = Pass {
        worker,
        policy,
        now: worker.now()?,
        forgotten_since: previous
            .iter()
            .filter(|finding| finding.code == Code::Forgotten)
            .map(|finding| (finding.subject.id().to_owned(), finding.since))
            .collect(),
        found: Vec::new(),
    };
    pass.retire_idle_machines(&machines).await?;
    pass.report_lost_replies(&machines, unanswered).await?;
    if !worker.timing.reconcile_interval.is_zero() {
        pass.drain_emptied_nodes(&machines).await?;
    }
    findings::save(&worker.store, Topic::Forgotten, pass.found).await
}

impl Pass<'_> {
    async fn retire_idle_machines(&mut self, machines: &[Machine]) -> Outcome {
        for machine in machines {
            // A shard keeps a RESERVED machine IDLE for as long as it likes.
            if !matches!(machine.phase, Phase::Idle(_))
                || machine.spec.is_listed_as_reserved()
                || !self.is_forgotten(machine.since)
            {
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
                self.report(Code::Forgotten, machine, IDLE_CAUSE.into(), machine.since);
            }
        }
        Ok(())
    }

    /// Such a Node may serve pods, so only a person can decide.
    async fn report_lost_replies(
        &mut self,
        machines: &[Machine],
        unanswered: HashMap<MachineId, UnansweredConfigure>,
    ) -> Outcome {
        if unanswered.is_empty() {
            return Ok(());
        }
        let processes = self.worker.store.registry().await?.processes;
        let connections: Vec<_> = processes
            .into_iter()
            .flat_map(|process| process.connections)
            .collect();
        let reply_is_due = self.worker.timing.scale(REPLY_IS_DUE_AFTER);
        let by_id: HashMap<_, _> = machines
            .iter()
            .map(|machine| (&machine.id, machine))
            .collect();
        for (id, entry) in &unanswered {
            let is_still_written_off = |machine: &&Machine| {
                matches!(
                    machine.phase.state(),
                    State::Configuring | State::Configured
                ) && !entry.has_shard_restarted(&connections, machine.since)
            };
            let Some(machine) = by_id.get(id).copied().filter(is_still_written_off) else {
                self.worker.store.clear_unanswered_configure(id).await?;
                continue;
            };
            if machine.phase.state() == State::Configured
                && elapsed(machine.since, self.now) >= reply_is_due
            {
                let cause = format!(
                    "shard {} got no reply to its Configure, so it does not count the machine and \
                     will never drain it",
                    entry.shard
                );
                self.report(Code::ReplyLost, machine, cause, machine.since);
            }
        }
        Ok(())
    }

    /// The Drain ends in IDLE. A shard that still knows the machine can then use it again.
    async fn drain_emptied_nodes(&mut self, machines: &[Machine]) -> Outcome {
        let roster = self.worker.store.roster().await?;
        let mut clusters = BTreeMap::<&ClusterId, Vec<_>>::new();
        for machine in machines {
            let owner = machine.owner.as_ref();
            let is_suspect = self.empty_since(machine).is_some()
                || roster.may_have_lost_drain(owner, machine.since, &self.worker.timing, self.now);
            if let Phase::Configured(host, binding) = &machine.phase
                && is_suspect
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
            // The `nodes` controller reports a cluster that cannot be read.
            let Ok(nodes) = reader.read_nodes(cluster, &targets).await else {
                for (machine, _) in members {
                    self.keep_report(machine);
                }
                continue;
            };
            for (machine, target) in members {
                if !nodes.get(&machine.id).is_some_and(|node| node.is_cordoned) {
                    continue;
                }
                match reader
                    .is_cordoned_and_empty(Member { target, cluster })
                    .await
                {
                    Ok(true) => self.drain_or_report(machine).await?,
                    Ok(false) => {}
                    Err(_) => self.keep_report(machine),
                }
            }
        }
        Ok(())
    }

    /// When an earlier pass first found the machine's Node cordoned and empty.
    fn empty_since(&self, machine: &Machine) -> Option<Millis> {
        let since = *self.forgotten_since.get(machine.id.as_str())?;
        (since >= machine.since).then_some(since)
    }

    fn keep_report(&mut self, machine: &Machine) {
        if let Some(since) = self.empty_since(machine) {
            self.report(Code::Forgotten, machine, EMPTY_CAUSE.into(), since);
        }
    }

    async fn drain_or_report(&mut self, machine: &Machine) -> Outcome {
        // `now` is a heartbeat old, so it may be earlier than the machine's last change.
        let first_seen_at = self.now.max(machine.since);
        let empty_since = self.empty_since(machine).unwrap_or(first_seen_at);
        let timing = &self.worker.timing;
        let input = StoredInput {
            timeout_ms: millis(timing.drain_timeout),
            grace_seconds: GRACE_SECONDS,
            is_unasked: true,
            ..StoredInput::default()
        };
        if self.is_forgotten(empty_since)
            && self.may_act_on(machine).await?
            && self
                .worker
                .store
                .begin_unasked(machine, CallKind::Drain, &input, EMPTY_CAUSE)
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
        self.report(Code::Forgotten, machine, cause, empty_since);
        Ok(())
    }

    fn is_forgotten(&self, since: Millis) -> bool {
        elapsed(since, self.now) >= self.worker.timing.forgotten_after
    }

    async fn may_act_on(&self, machine: &Machine) -> Outcome<bool> {
        Ok(self.policy == ForgottenPolicy::Retire
            && self.worker.trusts_records(&machine.spec.region).await?)
    }

    fn report(&mut self, code: Code, machine: &Machine, cause: String, since: Millis) {
        self.found.push(Finding {
            code,
            subject: Subject::Machine(machine.id.to_string()),
            cause,
            since,
            usd_per_hour: machine.spec.usd_per_hour,
        });
    }
}
