//! One pass of the reconciler over a region, and the findings that it collects.

use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        finding::{Finding, Report, Subject},
        ids::Region,
        machine::Machine,
        machine_spec::MachineSpec,
        server::Ownership,
        text,
    },
    workflows::{controllers::findings, worker_context::WorkerContext},
};

pub struct Pass<'a> {
    pub worker: &'a WorkerContext,
    pub region: &'a Region,
    pub ownership: Ownership,
    pub now: Millis,
    pub before: Report,
    pub report: Report,
}

impl Pass<'_> {
    /// Reports a fault that one server met, so that it keeps no other from being seen to.
    pub fn report_if_failed<T>(&mut self, subject: Subject, outcome: Outcome<T>) -> Option<T> {
        outcome
            .map_err(|fault| {
                self.report(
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

    pub fn report_machine(&mut self, machine: &Machine, code: Code, cause: &str) {
        let since = if code == Code::Forgotten {
            machine.since
        } else {
            self.now
        };
        self.report_since(
            code,
            Subject::Machine(machine.id.to_string()),
            cause,
            machine.spec.usd_per_hour,
            since,
        );
    }

    pub fn report(&mut self, code: Code, subject: Subject, cause: &str, usd_per_hour: f64) {
        self.report_since(code, subject, cause, usd_per_hour, self.now);
    }

    fn report_since(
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
    pub async fn save(mut self) -> Outcome {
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
