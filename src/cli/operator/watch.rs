//! `watch`: prints each change of state, and goes on after a restart of the provider.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;

use super::client::AdminFlags;
use crate::{
    api::admin::views::{Machine, Machines},
    cli::output::{self, say},
    domain::{Millis, text},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CHANGES: usize = 10_000;

pub async fn run(admin: &AdminFlags) -> Result<ExitCode> {
    let client = admin.client()?;
    // The watch stays with the provider that it found first.
    let admin = AdminFlags {
        provider: client.provider.clone(),
        ..admin.clone()
    };
    let start: Machines = client.get(&["machines"], &[("limit", "0".into())]).await?;
    let mut revision = start.revision;
    eprintln!("Watching for changes. Ctrl-C stops it.");
    let mut was_answering = true;
    while output::has_reader() {
        tokio::time::sleep(POLL_INTERVAL).await;
        match fetch_changes(&admin, revision).await {
            Ok(changes) => {
                revision = changes.revision;
                was_answering = true;
                print_changes(&admin, &changes)?;
            }
            Err(error) => {
                if was_answering {
                    eprintln!("{error}; trying again");
                }
                was_answering = false;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn fetch_changes(admin: &AdminFlags, revision: u64) -> Result<Machines> {
    // A provider that has restarted has a new token, and maybe a new port.
    let client = admin.client()?;
    let query = [
        ("changed_after", revision.to_string()),
        ("limit", MAX_CHANGES.to_string()),
    ];
    client.get(&["machines"], &query).await
}

fn print_changes(admin: &AdminFlags, changes: &Machines) -> Result<()> {
    for machine in &changes.machines {
        if admin.json {
            say!("{}", serde_json::to_string(machine)?);
        } else {
            print_change(machine, changes.now);
        }
    }
    if changes.total > changes.machines.len() {
        eprintln!("and {} more", changes.total - changes.machines.len());
    }
    Ok(())
}

fn print_change(machine: &Machine, now: Millis) {
    let time = text::time_of_day(now);
    let detail = machine.last_error.as_deref().or(machine.cluster.as_deref());
    let detail = text::printable(detail.unwrap_or_default());
    let line = format!("{time}  {}  {:<11}  {detail}", machine.id, machine.state);
    say!("{}", line.trim_end());
}
