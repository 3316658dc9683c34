//! `doctor`: the checks of start-up, and those on Redis and the quota. It changes nothing.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};

use super::output::say;
use crate::{
    activities::{Cloud, Outcome, kubernetes::check_kubeconfigs, openstack::OpenStack},
    app::{
        backend,
        cloud_check::CloudCheck,
        preflight,
        scratch::Scratch,
        state_file,
        storage::{self, Storage},
    },
    config::{
        flags::{Backend, ProviderFlags},
        problems::Checkup,
    },
    domain::{code::Code, fault::Fault, machine_spec::first_shapes, offering::Offering},
    store::{processes::Standing, redis::embedded::Embedded},
    workflows::adapters::{NoPool, same_project},
};

pub async fn run(mut flags: ProviderFlags) -> Result<ExitCode> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let (scratch, mut checkup, mut problems) = (Scratch::new()?, Checkup::default(), 0);
    let mut tell = |part: &str, checkup: &mut Checkup| {
        let Checkup {
            problems: found,
            warnings,
        } = std::mem::take(checkup);
        if found.is_empty() {
            say!("ok       {part}");
        }
        for problem in &found {
            say!("PROBLEM  {problem}");
        }
        for warning in warnings {
            say!("warning  {warning}");
        }
        problems += found.len();
    };

    let settings = preflight::check_settings(&mut flags, backend, &mut checkup).await;
    let mut offerings = settings
        .proposal
        .map(|proposal| proposal.offerings)
        .unwrap_or_default();
    if backend == Backend::Fake {
        checkup
            .warnings
            .push("this is the fake backend, so there is no cloud to check; set --region".into());
    }
    tell("the flags, the offerings and the TLS files", &mut checkup);

    let stored = check_store(&flags, backend, &scratch, &mut checkup).await;
    offerings = if offerings.is_empty() {
        stored.offerings
    } else {
        offerings
    };
    let embedded = flags
        .storage
        .data()
        .filter(|_| flags.storage.redis_url.is_none());
    tell(
        &embedded.map_or("Redis".into(), |data| {
            format!("Redis, with its data in {}", data.display())
        }),
        &mut checkup,
    );

    if backend == Backend::Ovh && flags.role.works() {
        let nodes = backend::nodes(&flags.nodes, scratch.path(), &mut checkup);
        tell("OpenSSH and the SSH key", &mut checkup);
        if let Some(folder) = &flags.nodes.kubeconfig_dir {
            checkup.warnings.extend(check_kubeconfigs(folder).await);
            if !checkup.warnings.is_empty()
                || folder
                    .read_dir()
                    .is_ok_and(|mut files| files.next().is_some())
            {
                tell("the kubeconfigs", &mut checkup);
            }
        }
        if let Ok(credentials) = flags.cloud.credentials().load() {
            say!("note     credentials from {}", credentials.origin);
        }
        let cloud = backend::cloud(&flags.cloud, Arc::new(NoPool), &mut checkup);
        let check = cloud.map(|cloud| CloudCheck::new(cloud, &flags.nodes, nodes.as_ref()));
        if let Some(check) = &check {
            checkup
                .check_cloud(check, &first_shapes(&offerings), true)
                .await;
            if let Ok(project) = check.cloud.project().await {
                checkup.take(same_project(stored.project.as_deref(), &project));
            }
        }
        let is_reachable = checkup.problems.is_empty();
        tell(
            "the credentials, regions, flavors, images, networks, key pair and user data",
            &mut checkup,
        );
        if let Some(CloudCheck { cloud, .. }) = check.filter(|_| is_reachable) {
            check_exposure(&cloud, &offerings, &mut checkup).await;
            tell("who can reach the servers", &mut checkup);
            let shortfalls = checkup.take(check_quota(&cloud, &offerings).await);
            checkup.warnings.extend(shortfalls.into_iter().flatten());
            tell("the quota", &mut checkup);
        }
    }
    Ok(if problems == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

#[derive(Default)]
struct Stored {
    offerings: Vec<Offering>,
    project: Option<String>,
}

/// Gives what a shared store has. An embedded one is not started, since that would write.
async fn check_store(
    flags: &ProviderFlags,
    backend: Backend,
    scratch: &Scratch,
    checkup: &mut Checkup,
) -> Stored {
    if flags.storage.redis_url.is_none() {
        checkup.take(Embedded::program());
        checkup.take(storage::secret_keys(&flags.storage));
        if flags.storage.data().is_none_or(|data| !data.exists()) {
            checkup.take(state_file::go_state_at(flags));
        }
        return Stored::default();
    }
    let Some(storage) = checkup.take(Storage::open(
        flags,
        scratch.path(),
        backend == Backend::Ovh,
    )) else {
        return Stored::default();
    };
    let Some(standing) = checkup.take(storage.reach(backend).await) else {
        return Stored::default();
    };
    checkup.problems.extend(
        standing
            .filter(|it| matches!(it, Standing::Disputed(_) | Standing::Incompatible(_)))
            .and_then(|it| it.obstacle()),
    );
    storage.check(flags, backend, checkup).await;
    let published = checkup
        .take(storage.store.offerings().await)
        .unwrap_or_default();
    Stored {
        offerings: published.into_iter().map(|it| it.offering).collect(),
        project: checkup.take(storage.store.project_in_use().await).flatten(),
    }
}

async fn check_exposure(cloud: &OpenStack, offerings: &[Offering], checkup: &mut Checkup) {
    let mut dangers = BTreeSet::new();
    for shape in first_shapes(offerings) {
        dangers.extend(
            checkup
                .take(cloud.exposure(&shape).await)
                .and_then(|exposure| exposure.danger),
        );
    }
    let problem = |danger| {
        Fault::rejected(
            Code::OpenSecurityGroup,
            format!("an offering would be withdrawn: {danger}"),
        )
    };
    checkup.problems.extend(
        dangers
            .into_iter()
            .map(|danger| problem(danger).to_string()),
    );
}

async fn check_quota(cloud: &OpenStack, offerings: &[Offering]) -> Outcome<Vec<String>> {
    let mut shortfalls = Vec::new();
    for region in offerings
        .iter()
        .map(|offering| &offering.spec.region)
        .collect::<BTreeSet<_>>()
    {
        let (quota, sizes) = (cloud.quota(region).await?, cloud.sizes(region).await?);
        let here = offerings
            .iter()
            .filter(|offering| offering.spec.region == *region);
        let mut wanted = [0_u64; 3];
        for (offering, size) in
            here.filter_map(|offering| Some((offering, sizes.get(&offering.spec.flavor)?)))
        {
            for (total, each) in wanted.iter_mut().zip([1, size.vcpus, size.ram_mib]) {
                *total += u64::from(offering.count) * u64::from(each);
            }
        }
        for ((unit, left), wanted) in [
            ("servers", quota.instances),
            ("cores", quota.cores),
            ("MiB of RAM", quota.ram_mib),
        ]
        .into_iter()
        .zip(wanted)
        {
            if let Some(left) = left.filter(|left| *left < wanted) {
                shortfalls.push(format!(
                    "the offerings in {region} come to {wanted} {unit}, and its quota has room \
                 for {left} more; slots that it cannot cover are not listed"
                ));
            }
        }
    }
    Ok(shortfalls)
}
