//! Says what machine a server must be, when the store has no record of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::fleet::Fleet;
use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        flavor,
        ids::{MachineId, OperationId, Region},
        lifecycle::{CallKind, Failure, WorkflowKind},
        machine::{Binding, Host, Machine, Phase},
        machine_spec::MachineSpec,
        millis,
        offering::{CloudFacts, OfferingSpec, Price},
        operation::{Journal, StoredInput},
        server::{Origin, Owner, Ownership, Server, Status},
    },
    store::machines::recovery::{RecoveredMachine, RecoveredOperation},
    workflows::worker_context::WorkerContext,
};

/// For a server whose flavor is neither offered nor listed. A machine's price must be above 0.
const UNKNOWN_USD_PER_HOUR: f64 = 1.0;

pub struct MachineRecovery {
    pub ownership: Ownership,
    pub specs: Vec<MachineSpec>,
    pub create_timeout: Duration,
    pub eur_usd: f64,
    pub now: Millis,
}

impl MachineRecovery {
    pub async fn of(worker: &WorkerContext) -> Outcome<Self> {
        Ok(Self {
            ownership: worker.ownership()?,
            specs: worker
                .store
                .offerings()
                .await?
                .into_iter()
                .map(|published| published.machine_spec)
                .collect(),
            create_timeout: worker.timing.create_timeout,
            eur_usd: worker.exchange().await?.eur_usd(),
            now: worker.now()?,
        })
    }

    /// Of two servers of one machine it takes the one in a cluster. The reconciler sees to the other.
    pub fn machines(&self, fleet: &Fleet) -> Vec<RecoveredMachine> {
        let rank = |server: &Server| {
            (
                server.stamp.is_none(),
                server.status == Status::Error,
                server.created,
            )
        };
        let mut best: BTreeMap<&MachineId, (&Region, &Server, &Origin)> = BTreeMap::new();
        for (region, server) in fleet {
            if let Owner::Ours(origin) = self.ownership.owner_of(server)
                && best
                    .get(&origin.machine)
                    .is_none_or(|(_, other, _)| rank(server) < rank(other))
            {
                best.insert(&origin.machine, (region, server, origin));
            }
        }
        best.into_values()
            .map(|(region, server, origin)| self.machine(region, server, origin))
            .collect()
    }

    pub fn machine(&self, region: &Region, server: &Server, origin: &Origin) -> RecoveredMachine {
        let host = Host::found(&origin.machine, server);
        let launch = origin.operation.clone().unwrap_or_else(OperationId::mint);
        let mut latest = vec![(CallKind::Create, launch.clone())];
        latest.extend(server.stamp.as_ref().map(|it| {
            (
                CallKind::Configure,
                it.operation.clone().unwrap_or_else(OperationId::mint),
            )
        }));
        let binding = server.stamp.as_ref().map(|it| Binding {
            cluster: it.cluster.clone(),
            metadata: BTreeMap::new(),
        });

        let spec = self.spec(&origin.flavor, region);
        let mut code = None;
        let mut under_way = None;
        let phase = match (binding, server.status) {
            // Whatever its status, a server in a cluster is never made IDLE, which would let the shard delete it.
            (Some(binding), _) => Phase::Configured(host, binding),
            (None, Status::Building) => {
                let mut journal = Journal::default();
                journal.position.step = Some("active".into());
                journal.position.since = self.now;
                let timeout_ms = spec
                    .launch_options
                    .create_timeout_ms
                    .unwrap_or(millis(self.create_timeout));
                let input = StoredInput {
                    timeout_ms,
                    ..StoredInput::default()
                };
                under_way = Some(RecoveredOperation {
                    id: launch,
                    workflow: WorkflowKind::Create,
                    input,
                    journal,
                });
                Phase::Creating(Some(host))
            }
            (None, Status::Error) => {
                let failure = if origin.operation.is_some() {
                    Failure::Create
                } else {
                    Failure::Unknown
                };
                (code, under_way) = (Some(Code::ServerError), Some(clean_up_operation(failure)));
                Phase::Failed {
                    host: Some(host),
                    binding: None,
                    error: Fault::rejected(Code::ServerError, server.error()).to_string(),
                }
            }
            (None, _) => Phase::Idle(host),
        };
        let machine = Machine {
            id: origin.machine.clone(),
            spec,
            phase,
            since: 0,
            is_withdrawn: false,
        };
        RecoveredMachine {
            machine,
            code,
            latest,
            operation: under_way,
        }
    }

    pub fn offered_spec(&self, flavor: &str, region: &Region) -> Option<&MachineSpec> {
        self.specs
            .iter()
            .find(|spec| spec.flavor.eq_ignore_ascii_case(flavor) && spec.region == *region)
    }

    pub fn spec(&self, flavor: &str, region: &Region) -> Arc<MachineSpec> {
        Arc::new(
            self.offered_spec(flavor, region)
                .cloned()
                .unwrap_or_else(|| {
                    let usd = flavor::listed(flavor)
                        .map_or(UNKNOWN_USD_PER_HOUR, |it| it.eur_per_hour * self.eur_usd);
                    OfferingSpec::plain(flavor, region.clone(), Price::Fallback(usd))
                        .machine_spec(&CloudFacts::default())
                }),
        )
    }
}

/// The operation that a machine found FAILED must have.
pub fn clean_up_operation(failure: Failure) -> RecoveredOperation {
    let input = StoredInput {
        failure: Some(failure),
        ..StoredInput::default()
    };
    RecoveredOperation {
        id: OperationId::mint(),
        workflow: WorkflowKind::CleanUp,
        input,
        journal: Journal::default(),
    }
}
