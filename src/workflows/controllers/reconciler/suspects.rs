//! Finds the machines at rest whose servers are not as they should be, and detects a mass loss.

use std::collections::HashMap;

use rand::seq::SliceRandom;

use super::pass::{Pass, subject_of};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        finding::is_mass_loss,
        machine::{Host, Machine, Phase},
        safety::Decision,
        server::{Server, Status},
    },
};

/// Each read costs a request. A later pass reads the remaining servers.
const MAX_READS: usize = 100;

/// A machine at rest whose server looks wrong in the list, or is missing from the list.
struct Candidate<'a> {
    machine: &'a Machine,
    host: &'a Host,
    listed: Option<&'a Server>,
}

/// A candidate whose server still looks wrong after a fresh read.
pub struct Suspect<'a> {
    pub machine: &'a Machine,
    pub host: &'a Host,
    /// `None` after a 404.
    pub server: Option<Server>,
}

impl Pass<'_> {
    /// Returns `None`, and reports a mass loss, if so many servers look lost that the reconciler
    /// must not act.
    pub async fn find_suspects<'a>(
        &mut self,
        machines: &'a [Machine],
        listed: &'a [Server],
    ) -> Outcome<Option<Vec<Suspect<'a>>>> {
        let mut candidates = self.candidates(machines, listed);
        // Servers that stay wrong must not keep the others from ever being read.
        if candidates.len() > MAX_READS {
            candidates.shuffle(&mut rand::rng());
        }
        let (to_read, unread) = candidates.split_at(candidates.len().min(MAX_READS));

        let mut suspects = Vec::new();
        for candidate in to_read {
            if let Some(suspect) = self.confirm_candidate(candidate).await? {
                suspects.push(suspect);
            }
        }
        for candidate in unread {
            self.keep_previous_findings(candidate.machine);
        }

        let seen_lost = suspects
            .iter()
            .filter(|suspect| looks_lost(suspect.server.as_ref()))
            .count();
        // The servers that were read are a random sample of the candidates.
        let estimated_lost = seen_lost * candidates.len() / to_read.len().max(1);
        let at_rest = machines
            .iter()
            .filter(|machine| matches!(machine.phase, Phase::Idle(_) | Phase::Configured(..)))
            .count();
        if is_mass_loss(estimated_lost, at_rest) {
            self.report_mass_loss(&suspects, unread);
            return Ok(None);
        }
        Ok(Some(suspects))
    }

    fn candidates<'a>(&self, machines: &'a [Machine], servers: &'a [Server]) -> Vec<Candidate<'a>> {
        let by_id: HashMap<_, _> = servers.iter().map(|server| (&server.id, server)).collect();
        let mut candidates = Vec::new();
        for machine in machines {
            let (Phase::Idle(host) | Phase::Configured(host, _)) = &machine.phase else {
                continue;
            };
            let listed = by_id.get(&host.server).copied();
            if listed.is_none_or(|server| self.looks_wrong(machine, host, server)) {
                candidates.push(Candidate {
                    machine,
                    host,
                    listed,
                });
            }
        }
        candidates
    }

    /// Reads the server and then the record, since either may have changed since the list.
    /// A server that cannot be read gets a finding.
    async fn confirm_candidate<'a>(
        &mut self,
        candidate: &Candidate<'a>,
    ) -> Outcome<Option<Suspect<'a>>> {
        let machine = candidate.machine;
        let host = candidate.host;
        let read = self.worker.cloud().read(self.region, &host.server).await;
        let Some(server) = self.report_if_failed(subject_of(machine), read) else {
            return Ok(None);
        };
        let snapshot = self.worker.store.snapshot(&machine.id, None).await?;
        let is_unchanged = snapshot.running.is_none()
            && snapshot
                .machine
                .is_some_and(|current| current.since == machine.since);
        let is_suspect = is_unchanged
            && !snapshot.is_held
            && server
                .as_ref()
                .is_none_or(|server| self.looks_wrong(machine, host, server));
        Ok(is_suspect.then_some(Suspect {
            machine,
            host,
            server,
        }))
    }

    /// Whether the server is not as the server of a machine at rest should be.
    fn looks_wrong(&self, machine: &Machine, host: &Host, server: &Server) -> bool {
        let decision = self.decide(machine, host, server);
        let needs_care = match server.status {
            Status::Active => matches!(
                decision,
                Decision::DrainFirst {
                    has_lost_stamp: true
                }
            ),
            Status::Building | Status::InTransition | Status::Unknown => false,
            Status::Stopped(_)
            | Status::InRescueOrResize
            | Status::Error
            | Status::Deleting
            | Status::Deleted => true,
        };
        needs_care || matches!(decision, Decision::HandsOff(_))
    }

    fn keep_previous_findings(&mut self, machine: &Machine) {
        let subject = subject_of(machine);
        for finding in &self.previous.findings {
            if finding.subject == subject {
                self.report.findings.push(finding.clone());
            }
        }
    }

    fn report_mass_loss(&mut self, suspects: &[Suspect<'_>], unread: &[Candidate<'_>]) {
        // This pass will not count the strays.
        self.report.stray_spend = self.previous.stray_spend.clone();
        self.report.findings.retain(|finding| {
            !matches!(
                finding.code,
                Code::ServerMissing | Code::ServerError | Code::MassLoss
            )
        });
        let cause = format!(
            "half or more of the servers in {} look lost or broken at once, so healing has stopped",
            self.region
        );
        for suspect in suspects {
            if looks_lost(suspect.server.as_ref()) {
                self.report_machine(suspect.machine, Code::MassLoss, &cause);
            }
        }
        for candidate in unread {
            if looks_lost(candidate.listed) {
                self.report_machine(candidate.machine, Code::MassLoss, &cause);
            }
        }
    }
}

fn looks_lost(server: Option<&Server>) -> bool {
    server.is_none_or(|server| server.is_leaving() || server.status == Status::Error)
}
