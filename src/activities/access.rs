//! Signs in to a sample of servers, and calls each cluster. It changes nothing.

use std::collections::HashSet;

use futures::future::join_all;

use super::{Clusters, Hosts, Member, Target};
use crate::domain::{access, code::Code, fault::Fault, finding::Subject, ids::ClusterId};

pub struct Report {
    pub servers_tried: usize,
    pub clusters_tried: usize,
    pub failures: Vec<(Subject, Fault)>,
}

/// Each server comes with the cluster that it is in, if any. Earlier servers are preferred. With no
/// `clusters`, no cluster is called.
pub async fn check(
    hosts: &dyn Hosts,
    clusters: Option<&dyn Clusters>,
    servers: &[(Target<'_>, Option<&ClusterId>)],
) -> Report {
    let targets = servers.iter().map(|(target, _)| *target).collect();
    let sample = access::sample(targets, |target: &Target<'_>| (target.spec, target.host));
    let mut seen = HashSet::new();
    // From the far end, since a server that is suspected would be a poor way to its cluster.
    let members: Vec<_> = servers
        .iter()
        .rev()
        .filter_map(|(target, cluster)| {
            Some(Member {
                target: *target,
                cluster: (*cluster)?,
            })
        })
        .filter(|member| seen.insert(member.cluster))
        .collect();

    let (sign_ins, calls) = tokio::join!(
        join_all(sample.iter().map(|target| hosts.check_ssh(*target))),
        join_all(
            members
                .iter()
                .filter_map(|member| Some(clusters?.check_access(*member)))
        ),
    );
    let mut failures = Vec::new();
    for (target, outcome) in sample.iter().zip(sign_ins) {
        failures.extend(
            outcome
                .err()
                .map(|fault| (Subject::Machine(target.machine.to_string()), fault)),
        );
    }
    let mut clusters_tried = 0;
    for (member, outcome) in members.iter().zip(calls) {
        match outcome {
            Ok(()) => {}
            Err(fault) if matches!(fault.code, Code::ClusterUnavailable | Code::KubectlFailed) => {
                failures.push((Subject::Cluster(member.cluster.to_string()), fault))
            }
            // A cluster with no kubeconfig is called from a server, whose faults are not the cluster's.
            Err(_) => continue,
        }
        clusters_tried += 1;
    }
    Report {
        servers_tried: sample.len(),
        clusters_tried,
        failures,
    }
}
