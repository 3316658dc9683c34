//! Derives a machine's record from its server, when the store has no record.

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
        server::{Origin, Owner, Ownership, Server, Stamp, Status},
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
    pub async fn load(worker: &WorkerContext) -> Outcome<Self> {
        let ownership = worker.ownership()?;
        let offerings = worker.store.offerings().await?.into_iter();
        Ok(Self {
            ownership,
            specs: offerings.map(|published| published.machine_spec).collect(),
            create_timeout: worker.timing.create_timeout,
            eur_usd: worker.exchange().await?.eur_usd(),
            now: worker.now()?,
        })
    }

    /// If a machine has several servers, this prefers a server in a cluster, then a server that is
    /// not in ERROR, then the oldest. The reconciler treats the other servers as strays.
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
        let mut binding = None;
        if let Some(stamp) = &server.stamp {
            let configure = stamp.operation.clone().unwrap_or_else(OperationId::mint);
            latest.push((CallKind::Configure, configure));
            binding = Some(binding_of(stamp));
        }

        let spec = self.spec(&origin.flavor, region);
        let mut code = None;
        let mut operation = None;
        let phase = match (binding, server.status) {
            // A server in a cluster is never made IDLE, since the shard could then delete it.
            (Some(binding), _) => Phase::Configured(host, binding),
            (None, Status::Building) => {
                operation = Some(self.resumed_create(launch, &spec));
                Phase::Creating(Some(host))
            }
            (None, Status::Error) => {
                let failure = if origin.operation.is_some() {
                    Failure::Create
                } else {
                    Failure::Unknown
                };
                code = Some(Code::ServerError);
                operation = Some(clean_up_operation(failure));
                Phase::Failed {
                    host: Some(host),
                    binding: None,
                    error: Fault::rejected(Code::ServerError, server.error_message()).to_string(),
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
            owner: origin.shard.clone(),
        };
        RecoveredMachine {
            machine,
            code,
            latest,
            operation,
        }
    }

    /// A Create that has launched its server, and now waits for the server to become ACTIVE.
    fn resumed_create(&self, id: OperationId, spec: &MachineSpec) -> RecoveredOperation {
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
        RecoveredOperation {
            id,
            workflow: WorkflowKind::Create,
            input,
            journal,
        }
    }

    pub fn offered_spec(&self, flavor: &str, region: &Region) -> Option<&MachineSpec> {
        self.specs
            .iter()
            .find(|spec| spec.flavor.eq_ignore_ascii_case(flavor) && spec.region == *region)
    }

    pub fn spec(&self, flavor: &str, region: &Region) -> Arc<MachineSpec> {
        if let Some(offered) = self.offered_spec(flavor, region) {
            return Arc::new(offered.clone());
        }
        let usd_per_hour = match flavor::listed(flavor) {
            Some(listed) => listed.eur_per_hour * self.eur_usd,
            None => UNKNOWN_USD_PER_HOUR,
        };
        let offering = OfferingSpec::plain(flavor, region.clone(), Price::Fallback(usd_per_hour));
        Arc::new(offering.machine_spec(&CloudFacts::default()))
    }
}

/// A stamp holds no metadata, so the binding has none.
pub fn binding_of(stamp: &Stamp) -> Binding {
    Binding {
        cluster: stamp.cluster.clone(),
        metadata: BTreeMap::new(),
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
