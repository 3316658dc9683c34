//! Carries out one cluster's plan. A repair goes ahead only on a fresh read of its Node and its server.

use std::time::Duration;

use futures::future::join_all;

use super::observer::member;
use crate::{
    activities::{Member, Outcome},
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        finding::Finding,
        ids::ClusterId,
        machine::{Machine, RemovalReason},
        safety::{self, Decision, Evidence, Membership, Pods, Record},
        server::Status,
        text,
        upkeep::{Action, ActionKind, Plan, Reboot, policy::Policy},
    },
    store::upkeep::{StoredUpkeep, UpkeepChange, orders::UpkeepOrders},
    workflows::worker_context::WorkerContext,
};

/// The other clusters' next pass waits for these requests.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ClusterPass<'a> {
    pub worker: &'a WorkerContext,
    pub policy: &'a Policy,
    pub orders: &'a UpkeepOrders,
    pub cluster: &'a ClusterId,
    pub as_read: StoredUpkeep,
    pub now: Millis,
}

enum Check {
    Go,
    HasRecovered,
    /// Nova has our reboot, though we did not learn that.
    IsRebooting,
}

impl ClusterPass<'_> {
    /// Returns the cluster's findings.
    pub async fn carry_out(self, plan: Plan<'_>) -> Outcome<Vec<Finding>> {
        let Plan {
            mut upkeep,
            actions,
            stop,
            mut findings,
        } = plan;
        let checks = join_all(
            actions
                .iter()
                .map(|action| with_timeout(self.check(action))),
        )
        .await;
        let mut confirmed = Vec::new();
        for (action, check) in actions.into_iter().zip(checks) {
            match check {
                Ok(Check::Go) => {
                    upkeep.note_begun(&action, self.now);
                    confirmed.push(action);
                }
                Ok(Check::IsRebooting) => {
                    upkeep.set_reboot(&action.machine.id, Reboot::Sent { waited_ms: 0 })
                }
                Ok(Check::HasRecovered) => {}
                Err(fault) => add_obstacle(&mut findings, action.machine, &fault),
            }
        }
        let is_unchanged = upkeep == self.as_read.upkeep && confirmed.is_empty() && stop.is_none();
        let change = UpkeepChange {
            cluster: self.cluster,
            as_read: &self.as_read,
            orders: self.orders,
            upkeep: &upkeep,
            actions: &confirmed,
            stop: stop.as_deref(),
        };
        if is_unchanged || !self.worker.store.change_upkeep(&change).await? {
            return Ok(findings);
        }
        if let Some(why) = &stop {
            tracing::warn!(cluster = %self.cluster, why, "a roll has stopped itself");
        }
        let outcomes = join_all(
            confirmed
                .iter()
                .map(|action| with_timeout(self.follow_up(action))),
        )
        .await;
        for (action, outcome) in confirmed.iter().zip(outcomes) {
            if let Err(fault) = outcome {
                add_obstacle(&mut findings, action.machine, &fault);
            }
        }
        Ok(findings)
    }

    /// A roll needs no check here, since the workflow checks the server before it touches anything.
    async fn check(&self, action: &Action<'_>) -> Outcome<Check> {
        let is_repair = matches!(
            action.kind,
            ActionKind::Reboot | ActionKind::Replace(RemovalReason::Repair)
        );
        let Some(member) = member(action.machine, self.cluster).filter(|_| is_repair) else {
            return Ok(Check::Go);
        };
        let clusters = &self.worker.activities.clusters;
        let health = clusters
            .health(member, &self.policy.unhealthy_conditions)
            .await?;
        if health.is_exempt
            || health
                .symptom
                .is_none_or(|symptom| symptom.doubt().is_some())
        {
            return Ok(Check::HasRecovered);
        }
        self.check_server(action, member).await
    }

    /// The reconciler deals with a server that is stopped, broken or gone.
    async fn check_server(&self, action: &Action<'_>, member: Member<'_>) -> Outcome<Check> {
        let (machine, host) = (action.machine, member.target.host);
        let obstacle = |why: String| Err(Fault::transient(Code::ServerBusy, why));
        let Some(server) = self
            .worker
            .cloud()
            .read(&machine.spec.region, &host.server)
            .await?
        else {
            return obstacle(format!("Nova answers 404 for server {}", host.server));
        };
        let membership = Membership::of(&machine.phase, host, None);
        let decision = safety::decide(&Evidence {
            record: Record::Names {
                machine: &machine.id,
                host,
                membership,
            },
            server: &server,
            ownership: &self.worker.ownership()?,
            pods: &Pods::NotAsked,
            order: None,
        });
        if let Decision::HandsOff(why) = decision {
            return obstacle(why);
        }
        match (server.status, action.kind) {
            (Status::Active, _) | (Status::InTransition, ActionKind::Replace(_)) => Ok(Check::Go),
            (Status::InTransition, _) if self.as_read.upkeep.has_decided_reboot(&machine.id) => {
                Ok(Check::IsRebooting)
            }
            _ => obstacle(format!("server {} is in {}", server.id, server.status_word)),
        }
    }

    /// Comes after the action has been stored.
    async fn follow_up(&self, action: &Action<'_>) -> Outcome {
        let Action { machine, kind, why } = action;
        if let ActionKind::Replace(reason) = kind {
            let reason: &str = reason.into();
            tracing::info!(machine = %machine.id, cluster = %self.cluster, reason, why, "replacing a machine");
        } else if let Some(host) = machine.phase.host() {
            self.worker
                .cloud()
                .reboot(&machine.spec.region, &host.server)
                .await?;
            tracing::warn!(machine = %machine.id, cluster = %self.cluster, why, "rebooted an unhealthy node");
            self.worker
                .store
                .note_reboot_sent(self.cluster, &machine.id)
                .await?;
        }
        Ok(())
    }
}

async fn with_timeout<T>(request: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    let unanswered = |_| Fault::transient(Code::Slow, "its cluster or Nova did not answer in time");
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(unanswered)?
}

fn add_obstacle(findings: &mut [Finding], machine: &Machine, fault: &Fault) {
    for finding in findings {
        if finding.subject.id() == machine.id.as_str() {
            finding.cause = text::scrub(&format!("{}, but {}", finding.cause, fault.cause()));
        }
    }
}
