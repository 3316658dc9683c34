//! One pass of the reconciler over a region, and the findings that it collects.

use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        elapsed,
        finding::{Finding, Report, Subject},
        ids::Region,
        machine::{Host, Machine},
        machine_spec::MachineSpec,
        safety::{self, Decision, Evidence, Membership, Pods, Record},
        server::{Ownership, Server},
        text,
        timing::ScaledDuration,
    },
    workflows::{controllers::findings, worker_context::WorkerContext},
};

/// How long a repair counts towards a server's limit of repairs.
const REPAIR_WINDOW: ScaledDuration = ScaledDuration::from_mins(60);

pub struct Pass<'a> {
    pub worker: &'a WorkerContext,
    pub region: &'a Region,
    pub ownership: Ownership,
    pub now: Millis,
    /// The report of the pass before this one.
    pub previous: Report,
    pub report: Report,
}

pub fn subject_of(machine: &Machine) -> Subject {
    Subject::Machine(machine.id.to_string())
}

impl<'a> Pass<'a> {
    /// The new report starts with the recent repairs, and with no findings.
    pub async fn begin(worker: &'a WorkerContext, region: &'a Region) -> Outcome<Self> {
        let previous = worker.store.report(region).await?;
        let ownership = worker.ownership()?;
        let now = worker.now()?;
        let window = worker.timing.scale(REPAIR_WINDOW);
        let mut repairs = previous.repairs.clone();
        repairs.retain(|_, times| {
            times.retain(|repaired_at| elapsed(*repaired_at, now) < window);
            !times.is_empty()
        });
        let report = Report {
            repairs,
            ..Report::default()
        };
        Ok(Self {
            worker,
            region,
            ownership,
            now,
            previous,
            report,
        })
    }

    /// Applies the safety rules to the server of a machine at rest.
    pub fn decide(&self, machine: &Machine, host: &Host, server: &Server) -> Decision {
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

    /// Turns one server's fault into a finding, so that the pass goes on to the other servers.
    pub fn report_if_failed<T>(&mut self, subject: Subject, outcome: Outcome<T>) -> Option<T> {
        if let Err(fault) = &outcome {
            let cause = "the reconciler could not read or mend its server";
            self.report(fault.code, subject, cause, 0.0);
        }
        outcome.ok()
    }

    pub fn count_stray(&mut self, spec: &MachineSpec) {
        let spend = self.report.stray_spend.entry(spec.flavor.clone());
        *spend.or_default() += spec.usd_per_hour;
    }

    pub fn report_machine(&mut self, machine: &Machine, code: Code, cause: &str) {
        self.report(code, subject_of(machine), cause, machine.spec.usd_per_hour);
    }

    pub fn report(&mut self, code: Code, subject: Subject, cause: &str, usd_per_hour: f64) {
        if self.report.findings.len() < findings::MAX_KEPT {
            self.report.findings.push(Finding {
                code,
                subject,
                cause: text::scrub(cause),
                since: self.now,
                usd_per_hour,
            });
        }
    }

    /// Writes and logs only what has changed.
    pub async fn save(mut self) -> Outcome {
        findings::carry_over(&self.previous.findings, &mut self.report.findings);
        if self.report != self.previous {
            self.worker
                .store
                .save_report(self.region, &self.report)
                .await?;
        }
        Ok(())
    }
}
