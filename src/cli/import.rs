//! `import`: fills an empty store from a backup, or from the Go provider's state file.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use strum::VariantArray;

use super::output::{or_dash, say, table};
use crate::{
    activities::fake::Fake,
    app::{
        backend,
        scratch::Scratch,
        state_file::{Document, read},
        storage::Storage,
    },
    config::{
        flags::{Backend, ProviderFlags},
        offerings,
        problems::Problems,
    },
    domain::{
        go_state::GoState,
        ids::nonce,
        lifecycle::State,
        machine_spec::first_specs,
        server::{Owner, Ownership},
    },
    store::{
        backup::Backup,
        processes::{Process, status::StoreState},
    },
    workflows::{
        adapters::NoCoordinator,
        recovery::rebuild::{self, MachineRecovery},
    },
};

#[derive(Args)]
pub struct ImportFlags {
    /// A backup, or the Go provider's state file [default: --state]
    file: Option<PathBuf>,
    /// Show what would be imported, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    provider: ProviderFlags,
}

pub async fn import(
    ImportFlags {
        file,
        dry_run,
        provider: mut flags,
    }: ImportFlags,
) -> Result<()> {
    let path = file
        .or(flags.storage.state.clone())
        .context("name the file to import")?;
    let document = read(&path, &flags.provider)?;
    if flags.cloud.backend(&flags.nodes) == Ok(Backend::Ovh) && !dry_run {
        flags
            .storage
            .choose_default_state(&flags.provider)
            .map_err(|why| anyhow!(why))?;
    }
    ensure!(
        dry_run || flags.storage.is_durable(),
        "say where to import it: --redis-url, or --state"
    );
    match document {
        Document::Backup(backup) => import_backup(&flags, &backup, dry_run).await,
        Document::Go(state) => import_go(&flags, &state, dry_run).await,
    }
}

const IN_USE: &str = "that store is in use already; import into an empty Redis or a new --state, with no provider running on it";

async fn import_backup(flags: &ProviderFlags, backup: &Backup, dry_run: bool) -> Result<()> {
    let states: Vec<_> = backup
        .machines
        .iter()
        .map(|(id, saved)| saved.machine(id).ok().map(|it| it.phase.state()))
        .collect();
    let counts = State::VARIANTS
        .iter()
        .copied()
        .map(Some)
        .chain([None])
        .map(|state| (state, states.iter().filter(|it| **it == state).count()));
    let rows = counts
        .filter(|(_, count)| *count > 0)
        .map(|(state, count)| {
            [
                state.map_or("unreadable".into(), |it| it.to_string()),
                count.to_string(),
            ]
        });
    table("", ["STATE", ">MACHINES"], rows);
    if !dry_run {
        let scratch = Scratch::new()?;
        let storage = Storage::open(flags, scratch.path(), false)?;
        storage.reach(Backend::Ovh).await?;
        ensure!(storage.store.is_unused().await?, IN_USE);
        storage
            .store
            .restore_backup(backup, backup.backend == Backend::Ovh.to_string())
            .await?;
    }
    let done = if dry_run { "Would restore" } else { "Restored" };
    say!(
        "\n{done} {} machines, as they were at {} UTC.",
        states.len(),
        crate::domain::text::moment(backup.taken_at)
    );
    if backup.backend == Backend::Ovh.to_string() {
        say!(
            "The provider compares them with their servers before it serves; `audit` then shows what it corrected."
        );
    }
    Ok(())
}

async fn import_go(flags: &ProviderFlags, state: &GoState, dry_run: bool) -> Result<()> {
    let backend = flags
        .cloud
        .backend(&flags.nodes)
        .map_err(|why| anyhow!(why))?;
    let mut problems = Problems::default();
    let offering_set = problems.take_all(offerings::load(flags, backend).await);
    let cloud = (backend == Backend::Ovh)
        .then(|| backend::cloud(&flags.cloud, Arc::new(NoCoordinator), &mut problems))
        .flatten();
    problems.ensure_no_errors()?;
    let specs = offering_set
        .map(|offering_set| first_specs(&offering_set.offerings))
        .unwrap_or_default();
    let regions: BTreeSet<_> = specs
        .iter()
        .map(|spec| spec.region.clone())
        .chain(state.regions())
        .collect();
    let fleet = match &cloud {
        Some(cloud) => {
            let mut fleet = rebuild::list_fleet(cloud, &regions).await?;
            state.read_unlisted(cloud, &mut fleet).await?;
            fleet
        }
        None => state.servers(),
    };
    let ownership = Ownership {
        provider: flags.provider.clone(),
        store: None,
        adopted: Vec::new(),
    };
    ensure!(
        rebuild::foreign(&ownership, &fleet).is_none(),
        "a bigfleet-ovh of this name has launched servers since; start it on an empty store and run `adopt`"
    );
    let recovery = MachineRecovery {
        ownership: ownership.clone(),
        specs,
        create_timeout: flags.timing.timeouts().create,
        eur_usd: flags.offerings.fixed_exchange().eur_usd(),
        now: std::time::UNIX_EPOCH
            .elapsed()
            .map_or(0, crate::domain::millis),
    };
    let imported = state.merge(&recovery, &fleet);

    table(
        "",
        ["MACHINE", "STATE", "SERVER", "CLUSTER", "REMARK"],
        imported.iter().map(|it| {
            let (id, phase) = (it.found.machine.id.to_string(), &it.found.machine.phase);
            let (server, cluster) = (
                phase.host().map(|it| it.server.to_string()),
                phase.binding().map(|it| it.cluster.to_string()),
            );
            [
                id,
                phase.state().to_string(),
                or_dash(server),
                or_dash(cluster),
                it.remark.clone().unwrap_or_default(),
            ]
        }),
    );
    let recorded: BTreeSet<_> = imported
        .iter()
        .filter_map(|it| Some(&it.found.machine.phase.host()?.server))
        .collect();
    for (_, server) in fleet.iter().filter(|(_, it)| {
        matches!(ownership.owner_of(it), Owner::Ours(_)) && !recorded.contains(&it.id)
    }) {
        say!(
            "Server {} ({}) was leaked. It will be reported, and held for a person.",
            server.id,
            server.name
        );
    }
    if !dry_run {
        let scratch = Scratch::new()?;
        let storage = Storage::open(flags, scratch.path(), false)?;
        let (store, process) = (
            &storage.store,
            Process {
                id: nonce(),
                role: "import".into(),
                backend: backend.to_string(),
                ..Process::default()
            },
        );
        ensure!(
            matches!(
                storage.reach(backend).await?,
                None | Some(StoreState::AwaitingOfferings | StoreState::AwaitingRebuild)
            ),
            IN_USE
        );
        let id = store
            .heartbeat(&process, Duration::from_secs(1), true)
            .await?
            .store;
        for (region, server) in fleet.iter().filter(|_| cloud.is_none()) {
            Fake::new(Arc::new(store.clone()), Duration::ZERO)
                .plant(region, server)
                .await?;
        }
        for machine in &imported {
            store
                .add_recovered(&id, &machine.found)
                .await
                .context(IN_USE)?;
        }
        state.add_marks(store).await?;
        store.finish_rebuild(&id, None).await.context(IN_USE)?;
    }
    say!(
        "\n{} {} machines that have servers. Free slots take new ids.",
        if dry_run { "Would import" } else { "Imported" },
        imported.len()
    );
    Ok(())
}
