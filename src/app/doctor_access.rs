//! `doctor`'s check that the servers and their clusters still let us in. It asks the cloud for the
//! servers, since an embedded store cannot be read beside its provider.

use std::collections::BTreeSet;

use rand::seq::SliceRandom;

use crate::{
    activities::{Activities, Filter, Outcome, Target, access},
    config::{
        flags::{ProviderFlags, Readiness},
        problems::Problems,
    },
    domain::{
        Millis,
        build::Build,
        fault::Fault,
        finding::Subject,
        ids::{ClusterId, MachineId},
        machine::Host,
        machine_spec::MachineSpec,
        offering::{CloudFacts, Offering},
        server::{Server, Status},
        slot::Slot,
        text,
    },
};

/// A younger server that has joined no cluster may still be booting.
const BOOT_TIME_MS: Millis = 600_000;

struct Found {
    machine: MachineId,
    spec: MachineSpec,
    host: Host,
    cluster: Option<ClusterId>,
    may_be_booting: bool,
}

/// Says what it tried, or gives `None` if it had no server to try.
pub async fn check(
    flags: &ProviderFlags,
    activities: &Activities,
    offerings: &[Offering],
    problems: &mut Problems,
) -> Option<String> {
    let (found, skipped) =
        problems.record(find_servers(&flags.provider, activities, offerings).await)?;
    if skipped > 0 {
        problems.warnings.push(format!(
            "{} cannot be tried, for lack of an address, a pinned host key or an offering",
            text::count_of(skipped, "running server")
        ));
    }
    if found.is_empty() {
        return None;
    }
    let servers: Vec<_> = found
        .iter()
        .map(|server| {
            (
                Target {
                    machine: &server.machine,
                    spec: &server.spec,
                    host: &server.host,
                },
                server.cluster.as_ref(),
            )
        })
        .collect();
    let clusters = (flags.nodes.readiness == Readiness::Auto).then_some(&*activities.clusters);
    let report = access::check(&*activities.hosts, clusters, &servers).await;

    let is_server = |(subject, _): &&(Subject, Fault)| matches!(subject, Subject::Machine(_));
    let is_locked_out = report.failures.iter().filter(is_server).count() == report.servers_tried;
    for (subject, fault) in &report.failures {
        let id = subject.id();
        let may_be_booting = found
            .iter()
            .any(|server| server.machine.as_str() == id && server.may_be_booting);
        match subject {
            Subject::Cluster(_) => problems.errors.push(format!("cluster {id}: {fault}")),
            _ if may_be_booting && !is_locked_out => problems
                .warnings
                .push(format!("{id} may still be booting: {fault}")),
            _ => problems.errors.push(format!("{id}: {fault}")),
        }
    }
    Some(format!(
        "signing in to {} of {}, and calling {}",
        report.servers_tried,
        text::count_of(found.len(), "server"),
        text::count_of(report.clusters_tried, "cluster"),
    ))
}

/// In random order, but with those that may be booting last. Also counts our running servers that
/// cannot be tried.
async fn find_servers(
    provider: &str,
    activities: &Activities,
    offerings: &[Offering],
) -> Outcome<(Vec<Found>, usize)> {
    let regions: BTreeSet<_> = offerings
        .iter()
        .map(|offering| &offering.spec.region)
        .collect();
    let mut found = Vec::new();
    let mut skipped = 0;
    for region in regions {
        let now = activities.cloud.now(region).await?;
        let in_region: Vec<_> = offerings
            .iter()
            .filter(|offering| offering.spec.region == *region)
            .collect();
        for server in activities.cloud.list(region, Filter::default()).await? {
            let is_ours = server
                .origin
                .as_ref()
                .is_some_and(|origin| origin.owner == provider);
            if is_ours && server.status == Status::Active {
                match if_reachable(&server, &in_region, now) {
                    Some(server) => found.push(server),
                    None => skipped += 1,
                }
            }
        }
    }
    found.shuffle(&mut rand::rng());
    found.sort_by_key(|server| server.may_be_booting);
    Ok((found, skipped))
}

fn if_reachable(server: &Server, offerings: &[&Offering], now: Millis) -> Option<Found> {
    let origin = server.origin.as_ref()?;
    let host = Host {
        built_from: Some(Build::as_nova_shows(server)),
        ..Host::found(&origin.machine, server)
    };
    if !host.has_pin() || host.address.is_none() {
        return None;
    }
    // Only the offering knows the server's SSH user.
    let slot = Slot::of(&origin.machine)?;
    let offering = offerings
        .iter()
        .find(|offering| offering.id == slot.offering)?;
    Some(Found {
        machine: origin.machine.clone(),
        spec: offering.spec.machine_spec(&CloudFacts::default()),
        host,
        cluster: server.stamp.as_ref().map(|stamp| stamp.cluster.clone()),
        may_be_booting: !server.was_ever_stamped && now < server.created + BOOT_TIME_MS,
    })
}
