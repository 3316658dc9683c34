//! Checks each machine at rest against its server: repairs it, reports it, or marks it FAILED.

use std::collections::HashMap;

use super::pass::Pass;
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        elapsed,
        finding::{Subject, is_mass_loss},
        lifecycle::Failure,
        machine::{Host, Machine, Phase},
        safety::{self, Decision, Evidence, Membership, Pods, Record},
        server::{Server, Status, Wake},
        text,
    },
    workflows::{mark_failed, steps::listing::listed_status},
};

/// Each costs a request, and the next pass takes up the rest.
const MOST_READS: usize = 100;

const REPAIRS_ALLOWED: usize = 3;

/// A machine at rest whose server is not as it should be. The server is `None` after a 404.
type Suspect<'a> = (&'a Machine, &'a Host, Option<Server>);

#[derive(Clone, Copy, Debug)]
enum Repair {
    Wake(Wake),
    Stamp,
}

fn looks_lost(server: Option<&Server>) -> bool {
    server.is_none_or(|server| server.is_leaving() || server.status == Status::Error)
}

impl Pass<'_> {
    fn decide(&self, machine: &Machine, host: &Host, server: &Server) -> Decision {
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
    fn needs_a_look(&self, machine: &Machine, host: &Host, server: &Server) -> bool {
        let decision = self.decide(machine, host, server);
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
    pub async fn suspects<'m>(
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
            .filter(|(m, host, shown)| shown.is_none_or(|it| self.needs_a_look(m, host, it)))
            .collect();
        // Those that stay amiss must not keep the others from ever being read.
        if doubted.len() > MOST_READS {
            rand::seq::SliceRandom::shuffle(&mut doubted[..], &mut rand::rng());
        }

        let mut suspects = Vec::new();
        for (machine, host, _) in doubted.iter().take(MOST_READS) {
            let read = self.worker.cloud().read(self.region, &host.server).await;
            let Some(server) =
                self.report_if_failed(Subject::Machine(machine.id.to_string()), read)
            else {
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
                    .is_none_or(|it| self.needs_a_look(machine, host, it))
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
            self.report_machine(machine, Code::MassLoss, &cause);
        }
        Ok(None)
    }

    pub async fn repair_or_report(
        &mut self,
        machine: &Machine,
        host: &Host,
        server: Option<Server>,
    ) -> Outcome {
        let id = &host.server;
        let deleted = format!("server {id} was deleted, and not by us");
        let Some(server) = server else {
            let listed = listed_status(self.worker.cloud(), machine, host).await?;
            if listed == Some(Status::Deleted) {
                return self
                    .mark_failed(machine, host, Failure::Lost, Code::ServerLost, deleted)
                    .await;
            }
            if listed.is_none() && self.has_lasted(machine, Code::ServerMissing) {
                let cause = format!(
                    "Nova has answered 404 for server {id} for {}",
                    text::span(self.worker.timing.lost_after)
                );
                return self
                    .mark_failed(machine, host, Failure::Lost, Code::ServerLost, cause)
                    .await;
            }
            self.report_machine(
                machine,
                Code::ServerMissing,
                &format!("Nova answers 404 for server {id}"),
            );
            return Ok(());
        };
        match (server.status, self.decide(machine, host, &server)) {
            (Status::Deleted, _) => {
                self.mark_failed(machine, host, Failure::Lost, Code::ServerLost, deleted)
                    .await?
            }
            (Status::Deleting, _) => {
                self.report_machine(
                    machine,
                    Code::ServerLost,
                    &format!("server {id} is being deleted, and not by us"),
                );
            }
            (Status::Error, _) if self.has_lasted(machine, Code::ServerError) => {
                self.mark_failed(
                    machine,
                    host,
                    Failure::MarkedFailed,
                    Code::ServerError,
                    server.error(),
                )
                .await?
            }
            (Status::Error, _) => self.report_machine(machine, Code::ServerError, &server.error()),
            (_, Decision::HandsOff(why)) => {
                self.report_machine(
                    machine,
                    Code::ServerInUse,
                    &format!("it is {}, but {why}", machine.phase.state()),
                );
            }
            (Status::Stopped(how), _) => self.repair(machine, host, Repair::Wake(how)).await?,
            (Status::Active, _) => self.repair(machine, host, Repair::Stamp).await?,
            (Status::InRescueOrResize, _) => {
                self.report_machine(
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

    async fn mark_failed(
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
        let cloud = &self.worker.activities.cloud;
        let server = &host.server;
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
            self.report_machine(machine, Code::RepairRecurs, &cause);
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
}
