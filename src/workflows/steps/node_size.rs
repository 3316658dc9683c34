//! Takes a Node's word for its size: for its own machine, and for the free slots of its offering.

use crate::{
    domain::{
        allocatable::{self, Measurement},
        ids::OfferingId,
        machine::{Host, Machine},
        machine_spec::Shape,
        node::NodeFacts,
    },
    store::{
        self,
        offerings::{Published, Tuning},
    },
    workflows::World,
};

/// Gives the machine's new shape.
pub async fn correct_machine(
    world: &World,
    machine: &Machine,
    node: &NodeFacts,
) -> store::Result<Shape> {
    let shape = machine
        .shape
        .with_measured(&allocatable::measure(&node.allocatable));
    if shape != *machine.shape {
        world.store.reshape(machine, &shape).await?;
    }
    Ok(shape)
}

/// An offering lists the least that any of its Nodes has had, since clusters keep different shares for the system.
/// `offerings` is read again whenever it turns out to be stale.
pub async fn correct_offering(
    world: &World,
    offerings: &mut Vec<Published>,
    shape: &Shape,
    host: &Host,
    node: &NodeFacts,
) -> store::Result<()> {
    let Some(source) = host
        .image
        .as_ref()
        .map(|image| shape.setup.measurement_source(image))
    else {
        return Ok(());
    };
    let id = OfferingId::of(&world.provider, &shape.flavor, &shape.region);
    let measured = allocatable::measure(&node.allocatable);
    while let Some(published) = offerings
        .iter()
        .find(|published| published.offering.id == id)
    {
        let spec = &published.offering.spec;
        let known = spec
            .current_measurement(&published.learnt)
            .cloned()
            .unwrap_or_default();
        let least = allocatable::least(&known, &measured);
        if spec.measurement_source(&published.learnt).as_ref() != Some(&source) || least == known {
            break;
        }
        let measurement = Measurement {
            source: source.clone(),
            allocatable: least,
        };
        if world
            .store
            .tune(published, &[Tuning::Measurement(&measurement)])
            .await?
        {
            tracing::info!(offering = %id, allocatable = ?measurement.allocatable, "learnt a Node's size");
        }
        *offerings = world.store.offerings().await?;
    }
    Ok(())
}
