//! Takes a Node's word for its size: for its own machine, and for the free slots of its offering.

use crate::{
    domain::{
        allocatable::{self, Measurement},
        ids::OfferingId,
        machine::{Host, Machine},
        machine_spec::MachineSpec,
        node::NodeFacts,
    },
    store::{
        self,
        offerings::{OfferingUpdate, StoredOffering},
    },
    workflows::worker_context::WorkerContext,
};

/// Gives the machine's new shape.
pub async fn correct_machine(
    worker: &WorkerContext,
    machine: &Machine,
    node: &NodeFacts,
) -> store::Result<MachineSpec> {
    let machine_spec = machine
        .spec
        .with_measured(&allocatable::measure(&node.allocatable));
    if machine_spec != *machine.spec {
        worker.store.update_spec(machine, &machine_spec).await?;
    }
    Ok(machine_spec)
}

/// An offering lists the least that any of its Nodes has had, since clusters keep different shares for the system.
/// `offerings` is read again whenever it turns out to be stale.
pub async fn correct_offering(
    worker: &WorkerContext,
    offerings: &mut Vec<StoredOffering>,
    machine_spec: &MachineSpec,
    host: &Host,
    node: &NodeFacts,
) -> store::Result<()> {
    let Some(source) = host
        .image
        .as_ref()
        .map(|image| machine_spec.launch_options.measurement_source(image))
    else {
        return Ok(());
    };
    let id = OfferingId::of(&worker.provider, &machine_spec.flavor, &machine_spec.region);
    let measured = allocatable::measure(&node.allocatable);
    while let Some(published) = offerings
        .iter()
        .find(|published| published.offering.id == id)
    {
        let spec = &published.offering.spec;
        let known = spec
            .current_measurement(&published.facts)
            .cloned()
            .unwrap_or_default();
        let least = allocatable::least(&known, &measured);
        if spec.measurement_source(&published.facts).as_ref() != Some(&source) || least == known {
            break;
        }
        let measurement = Measurement {
            source: source.clone(),
            allocatable: least,
        };
        if worker
            .store
            .update_offering(published, &[OfferingUpdate::Measurement(&measurement)])
            .await?
        {
            tracing::info!(offering = %id, allocatable = ?measurement.allocatable, "learnt a Node's size");
        }
        *offerings = worker.store.offerings().await?;
    }
    Ok(())
}
