//! Compares each CONFIGURED machine with its Node, which can change long after it has joined.

use std::collections::BTreeMap;

use super::findings;
use crate::{
    activities::{Outcome, Target},
    domain::{
        code::Code,
        finding::{Finding, Subject},
        ids::ClusterId,
        machine::{Host, Machine, Phase},
        node::{self, NodeFacts},
        text,
    },
    store::{findings::Topic, offerings::StoredOffering},
    workflows::{steps::node_size, worker_context::WorkerContext},
};

/// A cluster that cannot be read keeps its findings, and the other clusters are still read.
pub async fn compare_all(worker: &WorkerContext) -> Outcome {
    let records = worker.store.occupied().await?;
    let machines: Vec<_> = records.into_values().flatten().collect();
    let mut clusters = BTreeMap::<&ClusterId, Vec<(&Machine, &Host)>>::new();
    for machine in &machines {
        if let Phase::Configured(host, binding) = &machine.phase {
            clusters
                .entry(&binding.cluster)
                .or_default()
                .push((machine, host));
        }
    }

    let previous = worker.store.findings(Topic::Nodes).await?;
    let mut offerings = worker.store.offerings().await?;
    let mut found = Vec::new();
    let mut outcome = Ok(());
    for (cluster, members) in clusters {
        match compare_cluster(worker, &mut offerings, cluster, &members).await {
            Ok(in_cluster) => found.extend(in_cluster),
            Err(fault) => {
                let is_member =
                    |id: &str| members.iter().any(|(machine, _)| machine.id.as_str() == id);
                for finding in &previous {
                    if is_member(finding.subject.id()) {
                        found.push(finding.clone());
                    }
                }
                outcome = Err(fault);
            }
        }
    }
    findings::save(&worker.store, Topic::Nodes, found).await?;
    outcome
}

async fn compare_cluster(
    worker: &WorkerContext,
    offerings: &mut Vec<StoredOffering>,
    cluster: &ClusterId,
    members: &[(&Machine, &Host)],
) -> Outcome<Vec<Finding>> {
    let targets: Vec<_> = members
        .iter()
        .map(|(machine, host)| Target {
            machine: &machine.id,
            spec: &machine.spec,
            host,
        })
        .collect();
    let nodes = worker
        .clusters(&worker.settings)
        .read_nodes(cluster, &targets)
        .await?;
    let mut found = Vec::new();
    for (machine, host) in members {
        let differences = match nodes.get(&machine.id) {
            Some(node) => correct_size_and_compare(worker, offerings, machine, host, node).await?,
            None => host.differences.clone(),
        };
        if !differences.is_empty() {
            found.push(Finding {
                code: Code::NodeDiffers,
                subject: Subject::Machine(machine.id.to_string()),
                cause: text::scrub(&differences.join("; ")),
                since: worker.now()?,
                usd_per_hour: machine.spec.usd_per_hour,
            });
        }
    }
    Ok(found)
}

/// Stores the size that the Node reports. Returns the differences that remain.
async fn correct_size_and_compare(
    worker: &WorkerContext,
    offerings: &mut Vec<StoredOffering>,
    machine: &Machine,
    host: &Host,
    node: &NodeFacts,
) -> Outcome<Vec<String>> {
    let spec = node_size::correct_machine(worker, machine, node).await?;
    node_size::correct_offering(worker, offerings, &spec, host, node).await?;
    Ok(node.differences(&spec, &node::name(&machine.id, Some(host))))
}
