//! `doctor`: the checks of start-up, and checks of Redis and the quota. The command changes
//! nothing.

use std::{path::Path, process::ExitCode, sync::Arc};

use anyhow::{Result, anyhow};

use super::output::say;
use crate::{
    activities::{Cloud, kubernetes::check_kubeconfigs, openstack::OpenStack},
    app::{
        backend,
        cloud_check::{CloudCheck, Occasion},
        credentials::Sources,
        doctor_access, doctor_checks, preflight,
        scratch::Scratch,
    },
    config::{
        flags::{Backend, ProviderFlags},
        problems::Problems,
    },
    domain::{machine_spec::first_specs, offering::Offering},
    workflows::adapters::{NoCoordinator, check_same_project},
};

#[derive(Default)]
struct Report {
    /// What the checks have found since the last section was printed.
    problems: Problems,
    has_errors: bool,
}

impl Report {
    /// Prints the problems, and clears them for the next section.
    fn print_section(&mut self, title: &str) {
        if self.problems.errors.is_empty() {
            say!("ok       {title}");
        } else {
            self.has_errors = true;
        }
        for error in &self.problems.errors {
            say!("PROBLEM  {error}");
        }
        for warning in &self.problems.warnings {
            say!("warning  {warning}");
        }
        self.problems = Problems::default();
    }
}

pub async fn run(mut flags: ProviderFlags) -> Result<ExitCode> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let scratch = Scratch::new()?;
    let mut report = Report::default();

    let settings = preflight::check_settings(&mut flags, backend, &mut report.problems).await;
    let mut offerings = settings
        .offering_set
        .map(|offering_set| offering_set.offerings)
        .unwrap_or_default();
    if backend == Backend::Fake {
        let warning = "this is the fake backend, so there is no cloud to check; set --region";
        report.problems.warnings.push(warning.into());
    }
    report.print_section("the flags, the offerings and the TLS files");

    let stored = doctor_checks::check_store(&flags, backend, &scratch, &mut report.problems).await;
    if offerings.is_empty() {
        offerings = stored.offerings;
    }
    report.print_section(&store_title(&flags));

    let mut sources = Sources {
        cloud: None,
        kubeconfig_dir: None,
        tls: settings.tls,
    };
    if backend == Backend::Ovh && flags.role.has_worker() {
        let stored_project = stored.project.as_deref();
        sources.cloud =
            report_on_cloud(&flags, &scratch, &offerings, stored_project, &mut report).await;
        sources
            .kubeconfig_dir
            .clone_from(&flags.nodes.kubeconfig_dir);
    }
    report_on_expiries(&sources).await;
    Ok(if report.has_errors {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn store_title(flags: &ProviderFlags) -> String {
    match flags.storage.data() {
        Some(data) if flags.storage.redis_url.is_none() => {
            format!("Redis, with its data in {}", data.display())
        }
        _ => "Redis".into(),
    }
}

async fn report_on_cloud(
    flags: &ProviderFlags,
    scratch: &Scratch,
    offerings: &[Offering],
    stored_project: Option<&str>,
    report: &mut Report,
) -> Option<Arc<OpenStack>> {
    let nodes = backend::nodes(&flags.nodes, scratch.path(), &mut report.problems);
    report.print_section("OpenSSH and the SSH key");
    if let Some(folder) = &flags.nodes.kubeconfig_dir {
        let mints_tokens = backend::node_settings(&flags.nodes).mints_tokens;
        report_on_kubeconfigs(folder, mints_tokens, report).await;
    }

    if let Ok(credentials) = flags.cloud.credentials().load() {
        say!("note     credentials from {}", credentials.origin);
    }
    let cloud = backend::cloud(&flags.cloud, Arc::new(NoCoordinator), &mut report.problems);
    let check = cloud.map(|cloud| CloudCheck::new(cloud, &flags.nodes, nodes.as_ref()));
    if let Some(check) = &check {
        report
            .problems
            .check_cloud(check, &first_specs(offerings), Occasion::SetUp)
            .await;
        if let Ok(project) = check.cloud.project().await {
            report
                .problems
                .record(check_same_project(stored_project, &project));
        }
    }
    let is_reachable = report.problems.errors.is_empty();
    report.print_section(
        "the credentials, regions, flavors, images, networks, key pair and user data",
    );

    if is_reachable && let Some(check) = &check {
        doctor_checks::check_exposure(&check.cloud, offerings, &mut report.problems).await;
        report.print_section("who can reach the servers");
        let shortfalls = doctor_checks::quota_shortfalls(&check.cloud, offerings).await;
        if let Some(shortfalls) = report.problems.record(shortfalls) {
            report.problems.warnings.extend(shortfalls);
        }
        report.print_section("the quota");

        if let Some(nodes) = nodes {
            let activities = nodes.into_activities(check.cloud.clone());
            let tried =
                doctor_access::check(flags, &activities, offerings, &mut report.problems).await;
            report.print_section(tried.as_deref().unwrap_or("no server to sign in to"));
        }
    }
    check.map(|check| check.cloud)
}

async fn report_on_expiries(sources: &Sources) {
    let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
    for expiry in sources.near_expiries(now).await {
        say!("warning  {}", expiry.in_words(now));
    }
}

async fn report_on_kubeconfigs(folder: &Path, mints_tokens: bool, report: &mut Report) {
    let found = check_kubeconfigs(folder, mints_tokens).await;
    report.problems.warnings.extend(found.unusable);
    report.problems.warnings.extend(found.missing_for_repairs);
    report.problems.errors.extend(found.missing_rights);
    let has_files = folder
        .read_dir()
        .is_ok_and(|mut files| files.next().is_some());
    if has_files || !report.problems.warnings.is_empty() {
        report.print_section("the kubeconfigs and their rights");
    }
}
