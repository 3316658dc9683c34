//! Offerings that are valid, and that a shard still could not use.

use prost::Message;

use crate::{
    api::grpc::{client::MAX_LIST_BYTES, wire},
    domain::{
        flavor,
        machine::{Machine, Phase},
        offering::{CloudFacts, Offering},
        quantity,
        slot::Slot,
    },
};

const MIB: usize = 1024 * 1024;
const SAVINGS_PLAN_FAMILIES: [&str; 3] = ["b3-", "c3-", "r3-"];
pub const GPU_ADVICE: &str = "if it has GPUs, set allocatable: {nvidia.com/gpu: HOW_MANY} and \
    labels: {bigfleet.io/accelerator: nvidia-MODEL}, or no pod that asks for a GPU will get it";

pub fn warnings(offerings: &[Offering]) -> Vec<String> {
    let mut warnings = replica_warnings(offerings);
    warnings.extend(offerings.iter().filter_map(gpu_warning));
    warnings.extend(offerings.iter().filter_map(savings_plan_warning));
    let list_bytes: usize = offerings.iter().map(listed_bytes).sum();
    if list_bytes > MAX_LIST_BYTES {
        warnings.push(format!(
            "a full List of these offerings is {} MiB or more, \
             and a shard takes at most {} MiB; offer fewer slots, or fewer labels",
            list_bytes / MIB,
            MAX_LIST_BYTES / MIB
        ));
    }
    warnings
}

fn gpu_warning(Offering { id, spec, .. }: &Offering) -> Option<String> {
    let declares_a_device = spec.allocatable.keys().any(|name| name.contains('/'));
    (flavor::has_unknown_gpus(&spec.flavor) && !declares_a_device).then(|| {
        format!(
            "{id} has the flavor {}, which no table of ours knows; {GPU_ADVICE}",
            spec.flavor
        )
    })
}

fn savings_plan_warning(Offering { id, spec, .. }: &Offering) -> Option<String> {
    let is_sold = SAVINGS_PLAN_FAMILIES
        .iter()
        .any(|family| spec.flavor.starts_with(family))
        && !spec.region.is_local_zone();
    (spec.is_reserved && !is_sold).then(|| {
        format!("{id} is reserved, but we know of Savings Plans only for b3, c3 and r3 flavors outside \
                 Local Zones; its IDLE servers are never deleted, so check that something pays for them")
    })
}

/// The offering's size in a List while every slot is free. A machine with a server takes more.
fn listed_bytes(offering: &Offering) -> usize {
    let middle_slot = Machine {
        id: Slot {
            offering: offering.id.clone(),
            index: offering.count / 2,
        }
        .machine_id(1),
        spec: offering.spec.machine_spec(&CloudFacts::default()).into(),
        phase: Phase::Speculative,
        since: 0,
        is_withdrawn: false,
        owner: None,
    };
    let list = wire::MachineList {
        machines: vec![wire::machine(&middle_slot, "")],
        ..Default::default()
    };
    list.encoded_len() * offering.count as usize
}

/// Warns of offerings whose machines could hold no replica. The Go provider listed more than a Node
/// has.
fn replica_warnings(offerings: &[Offering]) -> Vec<String> {
    let mut warnings = Vec::new();
    for Offering { id, spec, .. } in offerings {
        let allocatable = spec.machine_spec(&CloudFacts::default()).allocatable;
        for (name, wanted) in &spec.resources {
            // Only Nova knows the flavor's disk.
            if name == "ephemeral-storage" && spec.launch_options.boot_volume.is_none() {
                continue;
            }
            let listed = allocatable.get(name).map_or("0", String::as_str);
            if quantity::parse(wanted) > quantity::parse(listed) {
                warnings.push(format!(
                    "{id} has resources.{name} of {wanted}, \
                     but its machines list {listed} at first, so no replica fits; lower it, \
                     or set allocatable.{name} to what its Nodes have"
                ));
            }
        }
    }
    warnings
}
