//! `doctor`: the checks of start-up, and those on Redis and the quota. It changes nothing.

use std::{collections::BTreeSet, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};

use super::output::say;
use crate::{
    activities::{Cloud, Outcome, kubernetes::check_kubeconfigs, openstack::OpenStack},
    app::{
        backend, cloud_check::CloudCheck, preflight, scratch::Scratch, secret_keys, state_file,
        storage::Storage,
    },
    config::{
        flags::{Backend, ProviderFlags},
        problems::Problems,
    },
    domain::{code::Code, fault::Fault, machine_spec::first_specs, offering::Offering},
    store::{processes::status::StoreState, redis::embedded::Embedded},
    workflows::adapters::{NoCoordinator, same_project},
};

pub async fn run(mut flags: ProviderFlags) -> Result<ExitCode> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let scratch = Scratch::new()?;
    let mut problems = Problems::default();
    let mut error_count = 0;
    let mut tell = |part: &str, problems: &mut Problems| {
        let Problems {
            errors: found,
            warnings,
        } = std::mem::take(problems);
        if found.is_empty() {
            say!("ok       {part}");
        }
        for problem in &found {
            say!("PROBLEM  {problem}");
        }
        for warning in warnings {
            say!("warning  {warning}");
        }
        error_count += found.len();
    };

    let settings = preflight::check_settings(&mut flags, backend, &mut problems).await;
    let mut offerings = settings
        .offering_set
        .map(|offering_set| offering_set.offerings)
        .unwrap_or_default();
    if backend == Backend::Fake {
        problems
            .warnings
            .push("this is the fake backend, so there is no cloud to check; set --region".into());
    }
    tell("the flags, the offerings and the TLS files", &mut problems);

    let stored = check_store(&flags, backend, &scratch, &mut problems).await;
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
        &mut problems,
    );

    if backend == Backend::Ovh && flags.role.works() {
        let nodes = backend::nodes(&flags.nodes, scratch.path(), &mut problems);
        tell("OpenSSH and the SSH key", &mut problems);
        if let Some(folder) = &flags.nodes.kubeconfig_dir {
            problems.warnings.extend(check_kubeconfigs(folder).await);
            if !problems.warnings.is_empty()
                || folder
                    .read_dir()
                    .is_ok_and(|mut files| files.next().is_some())
            {
                tell("the kubeconfigs", &mut problems);
            }
        }
        if let Ok(credentials) = flags.cloud.credentials().load() {
            say!("note     credentials from {}", credentials.origin);
        }
        let cloud = backend::cloud(&flags.cloud, Arc::new(NoCoordinator), &mut problems);
        let check = cloud.map(|cloud| CloudCheck::new(cloud, &flags.nodes, nodes.as_ref()));
        if let Some(check) = &check {
            problems
                .check_cloud(check, &first_specs(&offerings), true)
                .await;
            if let Ok(project) = check.cloud.project().await {
                problems.take(same_project(stored.project.as_deref(), &project));
            }
        }
        let is_reachable = problems.errors.is_empty();
        tell(
            "the credentials, regions, flavors, images, networks, key pair and user data",
            &mut problems,
        );
        if let Some(CloudCheck { cloud, .. }) = check.filter(|_| is_reachable) {
            check_exposure(&cloud, &offerings, &mut problems).await;
            tell("who can reach the servers", &mut problems);
            let shortfalls = problems.take(check_quota(&cloud, &offerings).await);
            problems.warnings.extend(shortfalls.into_iter().flatten());
            tell("the quota", &mut problems);
        }
    }
    Ok(if error_count == 0 {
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
    problems: &mut Problems,
) -> Stored {
    if flags.storage.redis_url.is_none() {
        problems.take(Embedded::program());
        problems.take(secret_keys::read_all(&flags.storage));
        if flags.storage.data().is_none_or(|data| !data.exists()) {
            problems.take(state_file::go_state_at(flags));
        }
        return Stored::default();
    }
    let Some(storage) = problems.take(Storage::open(
        flags,
        scratch.path(),
        backend == Backend::Ovh,
    )) else {
        return Stored::default();
    };
    let Some(store_state) = problems.take(storage.reach(backend).await) else {
        return Stored::default();
    };
    problems.errors.extend(
        store_state
            .filter(|it| matches!(it, StoreState::Disputed(_) | StoreState::Incompatible(_)))
            .and_then(|it| it.why_unavailable()),
    );
    storage.check(flags, backend, problems).await;
    let published = problems
        .take(storage.store.offerings().await)
        .unwrap_or_default();
    Stored {
        offerings: published.into_iter().map(|it| it.offering).collect(),
        project: problems
            .take(storage.store.project_in_use().await)
            .flatten(),
    }
}

async fn check_exposure(cloud: &OpenStack, offerings: &[Offering], problems: &mut Problems) {
    let mut dangers = BTreeSet::new();
    for spec in first_specs(offerings) {
        dangers.extend(
            problems
                .take(cloud.exposure(&spec).await)
                .and_then(|exposure| exposure.danger),
        );
    }
    let problem = |danger| {
        Fault::rejected(
            Code::OpenSecurityGroup,
            format!("an offering would be withdrawn: {danger}"),
        )
    };
    problems.errors.extend(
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
        let quota = cloud.quota(region).await?;
        let sizes = cloud.sizes(region).await?;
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
