//! Derives a machine's record from its server, when the store has no record.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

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
        offering::{CloudFacts, OfferingSpec, Price},
        operation::{Journal, StoredInput},
        server::{Origin, Owner, Ownership, Server, Stamp, Status},
        slot::Slot,
    },
    store::machines::recovery::{RecoveredMachine, RecoveredOperation},
    workflows::worker_context::WorkerContext,
};

pub struct MachineRecovery {
    pub ownership: Ownership,
    pub specs: Vec<MachineSpec>,
    /// By flavor and region, for what a reserved offering's plan does not pay for.
    pub on_demand_prices: BTreeMap<(String, Region), f64>,
    pub create_timeout: Duration,
    pub eur_usd: f64,
    pub now: Millis,
}

impl MachineRecovery {
    pub async fn load(worker: &WorkerContext) -> Outcome<Self> {
        let ownership = worker.ownership()?;
        let offerings = worker.store.offerings().await?;
        let on_demand_prices = offerings.iter().filter_map(|stored| {
            let spec = &stored.offering.spec;
            Some((
                (spec.flavor.clone(), spec.region.clone()),
                stored.on_demand_price()?,
            ))
        });
        Ok(Self {
            ownership,
            on_demand_prices: on_demand_prices.collect(),
            specs: offerings
                .into_iter()
                .map(|published| published.machine_spec)
                .collect(),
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
            .map(|(region, server, origin)| self.machine(region, server, origin, fleet))
            .collect()
    }

    pub fn machine(
        &self,
        region: &Region,
        server: &Server,
        origin: &Origin,
        fleet: &Fleet,
    ) -> RecoveredMachine {
        let host = Host::found(&origin.machine, server);
        let launch = origin.operation.clone().unwrap_or_else(OperationId::mint);
        let mut latest = vec![(CallKind::Create, launch.clone())];
        let mut binding = None;
        if let Some(stamp) = &server.stamp {
            let configure = stamp.operation.clone().unwrap_or_else(OperationId::mint);
            latest.push((CallKind::Configure, configure));
            binding = Some(binding_of(stamp));
        }

        let spec = Arc::new(self.spec(origin, region, fleet));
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
        let input = StoredInput::to_create(spec, self.create_timeout);
        RecoveredOperation {
            id,
            workflow: WorkflowKind::Create,
            input,
            journal,
        }
    }

    /// The spec of the offering that the machine's id names.
    ///
    /// An offering whose name has changed keeps its old id only as long as its store lasts. It is
    /// then the one offering of its flavor and region whose id no server in `fleet` has.
    pub fn offered_spec(
        &self,
        machine: &MachineId,
        flavor: &str,
        region: &Region,
        fleet: &Fleet,
    ) -> Option<&MachineSpec> {
        let suffix_of = |machine| Some(Slot::of(machine)?.offering.parts().1?.to_owned());
        let suffix = suffix_of(machine);
        let is_sibling = |spec: &&MachineSpec| {
            spec.flavor.eq_ignore_ascii_case(flavor) && spec.region == *region
        };
        let siblings = || self.specs.iter().filter(is_sibling);
        let exact = siblings().find(|spec| spec.id_suffix == suffix);
        if exact.is_some() || siblings().next().is_none() {
            return exact;
        }
        let origins = fleet
            .iter()
            .filter(|(of, _)| of == region)
            .filter_map(|(_, server)| server.origin.as_ref());
        let in_use: HashSet<_> = origins
            .filter(|origin| origin.flavor.eq_ignore_ascii_case(flavor))
            .map(|origin| suffix_of(&origin.machine))
            .collect();
        let mut unused = siblings().filter(|spec| !in_use.contains(&spec.id_suffix));
        unused.next().filter(|_| unused.next().is_none())
    }

    fn spec(&self, origin: &Origin, region: &Region, fleet: &Fleet) -> MachineSpec {
        if let Some(offered) = self.offered_spec(&origin.machine, &origin.flavor, region, fleet) {
            return offered.clone();
        }
        let price = Price::Fallback(flavor::list_price(&origin.flavor, self.eur_usd));
        let slot = Slot::of(&origin.machine);
        let offering = OfferingSpec {
            id_suffix: slot.and_then(|slot| Some(slot.offering.parts().1?.into())),
            ..OfferingSpec::plain(&origin.flavor, region.clone(), price)
        };
        offering.machine_spec(&CloudFacts::default())
    }

    /// For a stray, which no Savings Plan is meant for.
    pub fn on_demand_spec(&self, origin: &Origin, region: &Region) -> MachineSpec {
        let mut spec = self.spec(origin, region, &Fleet::new());
        if spec.is_reserved {
            let known = self
                .on_demand_prices
                .get(&(spec.flavor.clone(), region.clone()));
            spec.usd_per_hour = known
                .copied()
                .unwrap_or(flavor::list_price(&origin.flavor, self.eur_usd));
        }
        spec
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
