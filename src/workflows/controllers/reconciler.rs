//! Compares a region's records with its servers, repairs what is safe to repair, and reports the rest.
//!
//! A list only raises suspicions. Whatever is done rests on a fresh read of the server and of the record.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::Notify;

use super::{findings, strays, supervisor::Controller, supply};
use crate::{
    activities::{Filter, Outcome},
    domain::{
        Millis,
        code::Code,
        elapsed,
        finding::{Finding, Report, Subject, is_mass_loss},
        ids::Region,
        lifecycle::Failure,
        machine::{Host, Machine, Phase},
        machine_spec::MachineSpec,
        safety::{self, Decision, Evidence, Membership, Pods, Record},
        server::{Ownership, Server, Status, Wake},
        text,
    },
    workflows::{
        WorkerContext, mark_failed,
        steps::{project, server::listed_status},
    },
};

/// Each costs a request, and the next pass takes up the rest.
const MOST_READS: usize = 100;
const REPAIRS_ALLOWED: usize = 3;
const REPAIR_MEMORY_POLLS: u32 = 3600;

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

    async fn rest(&mut self, interval: Duration) {
        let _ = tokio::time::timeout(interval, self.nudge.notified()).await;
    }
}

pub struct Pass<'a> {
    pub worker: &'a WorkerContext,
    pub region: &'a Region,
    ownership: Ownership,
    now: Millis,
    before: Report,
    report: Report,
}

/// A machine at rest whose server is not as it should be. The server is `None` after a 404.
type Suspect<'a> = (&'a Machine, &'a Host, Option<Server>);

#[derive(Clone, Copy, Debug)]
enum Repair {
    Wake(Wake),
    Stamp,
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
        times.retain(|at| elapsed(*at, pass.now) < worker.timing.poll * REPAIR_MEMORY_POLLS);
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
    let listed = match worker
        .activities
        .cloud
        .list(region, Filter::default())
        .await
    {
        // A region that the project has lost holds nothing of ours.
        Err(fault) if fault.code == Code::UnknownRegion && machines.is_empty() => Vec::new(),
        other => other?,
    };

    if let Some(suspects) = pass.suspects(&machines, &listed).await? {
        for (machine, host, server) in suspects {
            let judged = pass.judge(machine, host, server).await;
            pass.get_past(Subject::Machine(machine.id.to_string()), judged);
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
            pass.find_about(
                machine,
                Code::Forgotten,
                "it has been IDLE far longer than a shard keeps a machine",
            );
        }
    }
    let is_vacant = machines.is_empty() && pass.report.findings.is_empty();
    pass.file().await.map(|()| is_vacant)
}

fn looks_lost(server: Option<&Server>) -> bool {
    server.is_none_or(|server| server.is_leaving() || server.status == Status::Error)
}

impl Pass<'_> {
    fn rule(&self, machine: &Machine, host: &Host, server: &Server) -> Decision {
        let membership = Membership::of(&machine.phase, host, None);
        let record = Record::Names {
            machine: &machine.id,
            host,
            membership,
        };
        safety::decide(&Evidence {
            record,
            server,
            ownership: &self.ownership,
            pods: &Pods::NotAsked,
            order: None,
        })
    }

    /// Whether a machine at rest needs a closer look, given how a list shows its server.
    fn is_amiss(&self, machine: &Machine, host: &Host, server: &Server) -> bool {
        let decision = self.rule(machine, host, server);
        let needs_care = match server.status {
            Status::Active => {
                decision
                    == Decision::DrainFirst {
                        has_lost_stamp: true,
                    }
            }
            Status::Building | Status::InTransition | Status::Unknown => false,
            Status::Stopped(_)
            | Status::InRescueOrResize
            | Status::Error
            | Status::Deleting
            | Status::Deleted => true,
        };
        needs_care || matches!(decision, Decision::HandsOff(_))
    }

    /// `None` if so many look lost that nothing may be done.
    async fn suspects<'m>(
        &mut self,
        machines: &'m [Machine],
        listed: &[Server],
    ) -> Outcome<Option<Vec<Suspect<'m>>>> {
        let listed: HashMap<_, _> = listed.iter().map(|server| (&server.id, server)).collect();
        let at_rest = machines.iter().filter_map(|machine| match &machine.phase {
            Phase::Idle(host) | Phase::Configured(host, _) => {
                Some((machine, host, listed.get(&host.server)))
            }
            _ => None,
        });
        let mut doubted: Vec<_> = at_rest
            .filter(|(m, host, shown)| shown.is_none_or(|it| self.is_amiss(m, host, it)))
            .collect();
        // Those that stay amiss must not keep the others from ever being read.
        if doubted.len() > MOST_READS {
            rand::seq::SliceRandom::shuffle(&mut doubted[..], &mut rand::rng());
        }

        let mut suspects = Vec::new();
        for (machine, host, _) in doubted.iter().take(MOST_READS) {
            let read = self
                .worker
                .activities
                .cloud
                .read(self.region, &host.server)
                .await;
            let Some(server) = self.get_past(Subject::Machine(machine.id.to_string()), read) else {
                continue;
            };
            let snapshot = self.worker.store.snapshot(&machine.id, None).await?;
            let is_as_it_was = snapshot.running.is_none()
                && snapshot
                    .machine
                    .is_some_and(|now| now.since == machine.since);
            if is_as_it_was
                && !snapshot.is_held
                && server
                    .as_ref()
                    .is_none_or(|it| self.is_amiss(machine, host, it))
            {
                suspects.push((*machine, *host, server));
            }
        }
        for (machine, ..) in doubted.iter().skip(MOST_READS) {
            let subject = Subject::Machine(machine.id.to_string());
            self.report.findings.extend(
                self.before
                    .findings
                    .iter()
                    .filter(|old| old.subject == subject)
                    .cloned(),
            );
        }

        let seen_lost = suspects
            .iter()
            .filter(|(.., server)| looks_lost(server.as_ref()))
            .count();
        let missing = seen_lost * doubted.len() / doubted.len().clamp(1, MOST_READS);
        let fleet = machines
            .iter()
            .filter(|machine| matches!(machine.phase, Phase::Idle(_) | Phase::Configured(..)))
            .count();
        if !is_mass_loss(missing, fleet) {
            return Ok(Some(suspects));
        }
        self.report.stray_spend = self.before.stray_spend.clone();
        let cause = format!(
            "half or more of the servers in {} look lost or broken at once, so healing has stopped",
            self.region
        );
        self.report.findings.retain(|it| {
            !matches!(
                it.code,
                Code::ServerMissing | Code::ServerError | Code::MassLoss
            )
        });
        let read = suspects
            .iter()
            .map(|(machine, _, server)| (*machine, server.as_ref()));
        let unread = doubted
            .iter()
            .skip(MOST_READS)
            .map(|(machine, _, shown)| (*machine, shown.copied()));
        for (machine, _) in read.chain(unread).filter(|(_, server)| looks_lost(*server)) {
            self.find_about(machine, Code::MassLoss, &cause);
        }
        Ok(None)
    }

    async fn judge(&mut self, machine: &Machine, host: &Host, server: Option<Server>) -> Outcome {
        let id = &host.server;
        let deleted = format!("server {id} was deleted, and not by us");
        let Some(server) = server else {
            let listed = listed_status(
                &*self.worker.activities.cloud,
                self.region,
                &machine.id,
                host,
            )
            .await?;
            if listed == Some(Status::Deleted) {
                return self
                    .condemn(machine, host, Failure::Lost, Code::ServerLost, deleted)
                    .await;
            }
            if listed.is_none() && self.has_lasted(machine, Code::ServerMissing) {
                let cause = format!(
                    "Nova has answered 404 for server {id} for {}",
                    text::span(self.worker.timing.lost_after)
                );
                return self
                    .condemn(machine, host, Failure::Lost, Code::ServerLost, cause)
                    .await;
            }
            self.find_about(
                machine,
                Code::ServerMissing,
                &format!("Nova answers 404 for server {id}"),
            );
            return Ok(());
        };
        match (server.status, self.rule(machine, host, &server)) {
            (Status::Deleted, _) => {
                self.condemn(machine, host, Failure::Lost, Code::ServerLost, deleted)
                    .await?
            }
            (Status::Deleting, _) => {
                self.find_about(
                    machine,
                    Code::ServerLost,
                    &format!("server {id} is being deleted, and not by us"),
                );
            }
            (Status::Error, _) if self.has_lasted(machine, Code::ServerError) => {
                self.condemn(
                    machine,
                    host,
                    Failure::MarkedFailed,
                    Code::ServerError,
                    server.error(),
                )
                .await?
            }
            (Status::Error, _) => self.find_about(machine, Code::ServerError, &server.error()),
            (_, Decision::HandsOff(why)) => {
                self.find_about(
                    machine,
                    Code::ServerInUse,
                    &format!("it is {}, but {why}", machine.phase.state()),
                );
            }
            (Status::Stopped(how), _) => self.repair(machine, host, Repair::Wake(how)).await?,
            (Status::Active, _) => self.repair(machine, host, Repair::Stamp).await?,
            (Status::InRescueOrResize, _) => {
                self.find_about(
                    machine,
                    Code::ServerBusy,
                    &format!("server {id} is in {}", server.status_word),
                );
            }
            (Status::Building | Status::InTransition | Status::Unknown, _) => {}
        }
        Ok(())
    }

    /// Whether every pass for `--lost-after` has found that about it.
    fn has_lasted(&self, machine: &Machine, code: Code) -> bool {
        let since = self
            .before
            .since(code, &Subject::Machine(machine.id.to_string()));
        since.is_some_and(|since| elapsed(since, self.now) >= self.worker.timing.lost_after)
    }

    async fn condemn(
        &self,
        machine: &Machine,
        host: &Host,
        failure: Failure,
        code: Code,
        text: String,
    ) -> Outcome {
        mark_failed::begin(self.worker, &machine.id, &host.server, failure, code, &text).await
    }

    async fn repair(&mut self, machine: &Machine, host: &Host, repair: Repair) -> Outcome {
        let (cloud, server) = (&self.worker.activities.cloud, &host.server);
        let symptom = match repair {
            Repair::Wake(_) => "was stopped",
            Repair::Stamp => "lost its cluster stamp",
        };
        let has_given_up = self
            .before
            .since(
                Code::RepairRecurs,
                &Subject::Machine(machine.id.to_string()),
            )
            .is_some();
        if has_given_up
            || self
                .report
                .repairs
                .get(server)
                .is_some_and(|times| times.len() >= REPAIRS_ALLOWED)
        {
            let cause = format!(
                "server {server} {symptom} again after {REPAIRS_ALLOWED} repairs, so it is left as it is"
            );
            self.find_about(machine, Code::RepairRecurs, &cause);
            return Ok(());
        }
        let repaired = match (repair, Membership::of(&machine.phase, host, None)) {
            (Repair::Wake(how), _) => cloud.wake(self.region, server, how).await,
            (Repair::Stamp, Membership::Joined(stamp)) => {
                cloud.stamp(self.region, server, &stamp).await
            }
            (Repair::Stamp, _) => Ok(()),
        };
        match repaired {
            Ok(()) => {
                tracing::warn!(machine = %machine.id, %server, "put right a server that {symptom}")
            }
            Err(fault) if fault.is_final() || fault.code == Code::ServerBusy => {
                tracing::warn!(machine = %machine.id, error = %fault, "could not put right a server that {symptom}");
            }
            Err(fault) => return Err(fault),
        }
        self.report
            .repairs
            .entry(server.clone())
            .or_default()
            .push(self.now);
        Ok(())
    }

    /// Reports a fault that one server met, so that it keeps no other from being seen to.
    pub fn get_past<T>(&mut self, subject: Subject, outcome: Outcome<T>) -> Option<T> {
        outcome
            .map_err(|fault| {
                self.find(
                    fault.code,
                    subject,
                    "the reconciler could not read or mend its server",
                    0.0,
                )
            })
            .ok()
    }

    pub fn count_stray(&mut self, spec: &MachineSpec) {
        *self
            .report
            .stray_spend
            .entry(spec.flavor.clone())
            .or_default() += spec.usd_per_hour;
    }

    fn find_about(&mut self, machine: &Machine, code: Code, cause: &str) {
        let since = if code == Code::Forgotten {
            machine.since
        } else {
            self.now
        };
        self.find_since(
            code,
            Subject::Machine(machine.id.to_string()),
            cause,
            machine.spec.usd_per_hour,
            since,
        );
    }

    pub fn find(&mut self, code: Code, subject: Subject, cause: &str, usd_per_hour: f64) {
        self.find_since(code, subject, cause, usd_per_hour, self.now);
    }

    fn find_since(
        &mut self,
        code: Code,
        subject: Subject,
        cause: &str,
        usd_per_hour: f64,
        since: Millis,
    ) {
        if self.report.findings.len() < findings::MOST_KEPT {
            self.report.findings.push(Finding {
                code,
                subject,
                cause: text::scrub(cause),
                since,
                usd_per_hour,
            });
        }
    }

    /// Writes and logs only what has changed.
    async fn file(mut self) -> Outcome {
        findings::carry_over(&self.before.findings, &mut self.report.findings);
        if self.report != self.before {
            self.worker
                .store
                .save_report(self.region, &self.report)
                .await?;
        }
        Ok(())
    }
}
