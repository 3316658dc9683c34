//! Acts on a machine whose server is wrong: repairs the server, reports it, or marks the machine
//! FAILED.

use super::pass::{Pass, subject_of};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        elapsed,
        lifecycle::Failure,
        machine::{Host, Machine},
        safety::{Decision, Membership},
        server::{Server, Status, Wake},
        text,
    },
    workflows::{mark_failed, steps::listing::find_in_list},
};

/// For each server, within `REPAIR_WINDOW`.
const MAX_REPAIRS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Repair {
    Wake(Wake),
    Stamp,
}

impl Pass<'_> {
    /// `server` is `None` after a 404.
    pub async fn repair_or_report(
        &mut self,
        machine: &Machine,
        host: &Host,
        server: Option<Server>,
    ) -> Outcome {
        let id = &host.server;
        let Some(server) = server else {
            return self.mark_lost_or_report_missing(machine, host).await;
        };
        match (server.status, self.decide(machine, host, &server)) {
            (Status::Deleted, _) => self.mark_deleted(machine, host, &server).await?,
            (Status::Deleting, _) => {
                let cause = format!("server {id} is being deleted, and not by us");
                self.report_machine(machine, Code::ServerLost, &cause);
            }
            (Status::Error, _) if self.has_lasted(machine, Code::ServerError) => {
                let failure = Failure::MarkedFailed;
                let cause = server.error_message();
                mark_failed::begin(
                    self.worker,
                    &machine.id,
                    id,
                    failure,
                    Code::ServerError,
                    &cause,
                )
                .await?;
            }
            (Status::Error, _) => {
                self.report_machine(machine, Code::ServerError, &server.error_message())
            }
            (_, Decision::HandsOff(why)) => {
                let cause = format!("it is {}, but {why}", machine.phase.state());
                self.report_machine(machine, Code::ServerInUse, &cause);
            }
            (Status::Stopped(how), _) => self.repair(machine, host, Repair::Wake(how)).await?,
            (Status::Active, _) => self.repair(machine, host, Repair::Stamp).await?,
            (Status::InRescueOrResize, _) => {
                let cause = format!("server {id} is in {}", server.status_word);
                self.report_machine(machine, Code::ServerBusy, &cause);
            }
            (Status::Building | Status::InTransition | Status::Unknown, _) => {}
        }
        Ok(())
    }

    /// One 404 does not prove that the server is gone. Nova must list the server as deleted, or
    /// deny it for `--lost-after`.
    async fn mark_lost_or_report_missing(&mut self, machine: &Machine, host: &Host) -> Outcome {
        let id = &host.server;
        let listed = find_in_list(self.worker.cloud(), machine, host).await?;
        if let Some(listed) = &listed
            && listed.status == Status::Deleted
        {
            return self.mark_deleted(machine, host, listed).await;
        }
        if listed.is_none() && self.has_lasted(machine, Code::ServerMissing) {
            let lost_after = text::format_duration(self.worker.timing.lost_after);
            let cause = format!("Nova has answered 404 for server {id} for {lost_after}");
            let missing_since = self
                .previous
                .since(Code::ServerMissing, &subject_of(machine));
            return mark_failed::begin_lost(self.worker, &machine.id, id, missing_since, &cause)
                .await;
        }
        let cause = format!("Nova answers 404 for server {id}");
        self.report_machine(machine, Code::ServerMissing, &cause);
        Ok(())
    }

    /// Whether every pass for `--lost-after` has reported this code for the machine.
    fn has_lasted(&self, machine: &Machine, code: Code) -> bool {
        let since = self.previous.since(code, &subject_of(machine));
        since.is_some_and(|since| elapsed(since, self.now) >= self.worker.timing.lost_after)
    }

    async fn mark_deleted(&self, machine: &Machine, host: &Host, deleted: &Server) -> Outcome {
        let cause = format!("server {} was deleted, and not by us", host.server);
        let gone_at = host.end_of(deleted);
        mark_failed::begin_lost(self.worker, &machine.id, &host.server, gone_at, &cause).await
    }

    async fn repair(&mut self, machine: &Machine, host: &Host, repair: Repair) -> Outcome {
        let cloud = self.worker.cloud();
        let server = &host.server;
        let symptom = match repair {
            Repair::Wake(_) => "was stopped",
            Repair::Stamp => "lost its cluster stamp",
        };
        let has_given_up = self
            .previous
            .since(Code::RepairRecurs, &subject_of(machine))
            .is_some();
        let recent_repairs = self.report.repairs.get(server).map_or(0, Vec::len);
        if has_given_up || recent_repairs >= MAX_REPAIRS {
            let cause = format!(
                "server {server} {symptom} again after {MAX_REPAIRS} repairs, \
                 so it is left as it is"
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
                tracing::warn!(
                    machine = %machine.id,
                    error = %fault,
                    "could not put right a server that {symptom}"
                );
            }
            Err(fault) => return Err(fault),
        }
        let repair_times = self.report.repairs.entry(server.clone()).or_default();
        repair_times.push(self.now);
        Ok(())
    }
}
