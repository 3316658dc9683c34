//! `import`: fills an empty store from a backup, or from the Go provider's state file.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use super::output::{or_dash, say, table};
use crate::{
    app::{
        import::{GoImport, restore_backup},
        state_file::{self, Document},
    },
    config::flags::{Backend, ProviderFlags},
    domain::{go_state::GoState, lifecycle::State, text},
    store::backup::Backup,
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

pub async fn run(flags: ImportFlags) -> Result<()> {
    let ImportFlags {
        file,
        dry_run,
        provider: mut flags,
    } = flags;
    let path = file
        .or(flags.storage.state.clone())
        .context("name the file to import")?;
    let document = state_file::read(&path, &flags.provider)?;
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
        Document::Go(go_state) => import_go(&flags, &go_state, dry_run).await,
    }
}

async fn import_backup(flags: &ProviderFlags, backup: &Backup, dry_run: bool) -> Result<()> {
    print_state_counts(backup);
    if !dry_run {
        restore_backup(flags, backup).await?;
    }
    let verb = if dry_run { "Would restore" } else { "Restored" };
    let count = backup.machines.len();
    say!(
        "\n{verb} {count} machines, as they were at {} UTC.",
        text::format_time(backup.taken_at)
    );
    if backup.backend == Backend::Ovh.to_string() {
        say!(
            "The provider compares them with their servers before it serves; `audit` then shows \
             what it corrected."
        );
    }
    Ok(())
}

fn print_state_counts(backup: &Backup) {
    let mut by_state = BTreeMap::<State, usize>::new();
    let mut unreadable = 0_usize;
    for (id, saved) in &backup.machines {
        match saved.machine(id) {
            Ok(machine) => *by_state.entry(machine.phase.state()).or_default() += 1,
            Err(_) => unreadable += 1,
        }
    }
    let mut rows: Vec<_> = by_state
        .iter()
        .map(|(state, count)| [state.to_string(), count.to_string()])
        .collect();
    if unreadable > 0 {
        rows.push(["unreadable".into(), unreadable.to_string()]);
    }
    table("", ["STATE", ">MACHINES"], rows);
}

async fn import_go(flags: &ProviderFlags, go_state: &GoState, dry_run: bool) -> Result<()> {
    let import = GoImport::plan(flags, go_state).await?;
    let rows = import.machines.iter().map(|imported| {
        let machine = &imported.recovered.machine;
        let server = machine.phase.host().map(|host| host.server.to_string());
        let cluster = machine
            .phase
            .binding()
            .map(|binding| binding.cluster.to_string());
        [
            machine.id.to_string(),
            machine.phase.state().to_string(),
            or_dash(server),
            or_dash(cluster),
            imported.remark.clone().unwrap_or_default(),
        ]
    });
    table(
        "",
        ["MACHINE", "STATE", "SERVER", "CLUSTER", "REMARK"],
        rows,
    );
    for server in import.leaked_servers() {
        say!(
            "Server {} ({}) was leaked. It will be reported, and held for a person.",
            server.id,
            server.name
        );
    }

    let count = import.machines.len();
    if !dry_run {
        import.write(flags).await?;
    }
    let verb = if dry_run { "Would import" } else { "Imported" };
    say!("\n{verb} {count} machines that have servers. Free slots take new ids.");
    Ok(())
}
