//! Stores the size that a Node reports, for its machine and for the free slots of its offering.

use crate::{
    domain::{
        allocatable::{self, Measurement},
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

/// Returns the corrected machine spec.
pub async fn correct_machine(
    worker: &WorkerContext,
    machine: &Machine,
    node: &NodeFacts,
) -> store::Result<MachineSpec> {
    let measured = allocatable::measure(&node.allocatable);
    let spec = machine.spec.with_measured(&measured);
    if spec != *machine.spec {
        worker.store.update_spec(machine, &spec).await?;
    }
    Ok(spec)
}

/// An offering lists the smallest size that any of its Nodes has had, since clusters reserve
/// different shares for the system. This reads `offerings` again after each attempt to write.
pub async fn correct_offering(
    worker: &WorkerContext,
    offerings: &mut Vec<StoredOffering>,
    machine_spec: &MachineSpec,
    host: &Host,
    node: &NodeFacts,
) -> store::Result<()> {
    let Some(image) = &host.image else {
        return Ok(());
    };
    let source = machine_spec.launch_options.measurement_source(image);
    let id = machine_spec.offering(&worker.provider);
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
        let least = allocatable::min_of_each(&known, &measured);
        if spec.measurement_source(&published.facts).as_ref() != Some(&source) || least == known {
            break;
        }
        let measurement = Measurement {
            source: source.clone(),
            allocatable: least,
        };
        let updates = [OfferingUpdate::Measurement(&measurement)];
        if worker.store.update_offering(published, &updates).await? {
            tracing::info!(
                offering = %id,
                allocatable = ?measurement.allocatable,
                "learnt a Node's size"
            );
        }
        *offerings = worker.store.offerings().await?;
    }
    Ok(())
}
