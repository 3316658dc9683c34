//! The operator's commands. All go through the admin port.

mod client;
mod orders;
mod print;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::Subcommand;
use serde::{Serialize, de::DeserializeOwned};
use strum::VariantArray;

pub use self::client::AdminFlags;
use self::orders::{Giving, Selection};
use super::output::{self, say};
use crate::{
    api::admin::views::{Attention, Machines, SignIn},
    domain::{
        lifecycle::{State, WorkflowKind},
        orders::Order,
        text,
    },
};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub enum Command {
    /// Show what needs attention, and what to do; exits 0 if nothing does, 1 if something does, 2 if it could not ask
    Stuck(AdminFlags),
    /// Show the fleet, the queue and the pool in brief
    Status(AdminFlags),
    /// Show the operations that are ready, running, waiting and retrying, by step
    Queue(AdminFlags),
    /// Show the processes that are alive
    Workers(AdminFlags),
    /// Show each offering's slots, spend, and why any are withdrawn
    Offerings(AdminFlags),
    /// Show a machine's timeline
    Describe {
        /// Its id, a retired id, its server's id or its address
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        machine: String,
        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Print each change of state as it happens
    Watch(AdminFlags),
    /// Show the orders that operators have given
    Audit(AdminFlags),
    /// Print a link to the operator's page, which signs a browser in once
    Page(AdminFlags),
    /// Run a waiting or retrying step now
    Retry(Selection),
    /// Fail a machine's operation now
    Cancel(Selection),
    /// Delete a machine's server, and reissue its slot under a new id
    Retire {
        /// Even if the server may run pods
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Stop all work on a machine, and its deadlines, until it is released
    Hold(Selection),
    /// End a hold
    Release(Selection),
    /// Forget a shard's fence marks, after it has lost its epoch file
    ResetFence {
        /// The shard's id
        #[arg(long)]
        shard: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Stop workers from taking up one kind of workflow; calls are still accepted
    Pause {
        #[arg(value_parser = workflow)]
        workflow: WorkflowKind,
        #[command(flatten)]
        giving: Giving,
    },
    /// End a pause
    Resume {
        #[arg(value_parser = workflow)]
        workflow: WorkflowKind,
        #[command(flatten)]
        giving: Giving,
    },
    /// Take over the servers of a store that was lost
    Adopt(Giving),
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Stuck(admin) => {
            let attention: Attention = show(&admin, &["stuck"], print::attention).await?;
            return Ok(ExitCode::from(u8::from(!attention.stuck.is_empty())));
        }
        Command::Status(admin) => drop(show(&admin, &["status"], print::status).await?),
        Command::Queue(admin) => drop(show(&admin, &["queue"], print::queue).await?),
        Command::Workers(admin) => {
            drop(show(&admin, &["workers"], |it: &Vec<_>| print::processes(it)).await?)
        }
        Command::Offerings(admin) => {
            drop(show(&admin, &["offerings"], |it: &Vec<_>| print::offerings(it)).await?)
        }
        Command::Describe { machine, admin } => {
            drop(show(&admin, &["machines", &machine], print::description).await?)
        }
        Command::Audit(admin) => {
            drop(show(&admin, &["audit"], |it: &Vec<_>| print::audit(it)).await?)
        }
        Command::Watch(admin) => watch(&admin).await?,
        Command::Page(admin) => page(&admin).await?,
        Command::Retry(selection) => return selection.give(Order::Retry).await,
        Command::Cancel(selection) => return selection.give(Order::Cancel).await,
        Command::Retire { force, selection } => {
            return selection.give(Order::Retire { force }).await;
        }
        Command::Hold(selection) => return selection.give(Order::Hold).await,
        Command::Release(selection) => return selection.give(Order::Release).await,
        Command::ResetFence { shard, selection } => {
            return selection.give(Order::ResetFence { shard }).await;
        }
        Command::Pause { workflow, giving } => {
            return giving
                .give(Order::Pause { workflow }, Vec::new(), None)
                .await;
        }
        Command::Resume { workflow, giving } => {
            return giving
                .give(Order::Resume { workflow }, Vec::new(), None)
                .await;
        }
        Command::Adopt(giving) => return giving.give(Order::Adopt, Vec::new(), None).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn show<T: Serialize + DeserializeOwned>(
    admin: &AdminFlags,
    path: &[&str],
    for_people: fn(&T),
) -> Result<T> {
    let view = admin.client()?.get(path, &[]).await?;
    if admin.json {
        output::json(&view)
    } else {
        for_people(&view)
    }
    Ok(view)
}

async fn page(admin: &AdminFlags) -> Result<()> {
    let client = admin.client()?;
    let SignIn { code } = client.post("sign-in", &serde_json::json!({})).await?;
    let mut link = client.root.clone();
    if let Some(code) = code {
        link = client.url(["sign-in"]);
        link.query_pairs_mut().append_pair("code", &code);
    }
    if admin.json {
        output::json(&serde_json::json!({ "link": link.as_str() }));
    } else {
        say!("{link}");
    }
    Ok(())
}

/// It rides out a restart of the provider.
async fn watch(admin: &AdminFlags) -> Result<()> {
    let first = admin.client()?;
    let admin = &AdminFlags {
        provider: first.provider.clone(),
        ..admin.clone()
    };
    let mut revision = first
        .get::<Machines>(&["machines"], &[("limit", "0".into())])
        .await?
        .revision;
    eprintln!("Watching for changes. Ctrl-C stops it.");
    let mut was_answering = true;
    while output::has_reader() {
        tokio::time::sleep(WATCH_INTERVAL).await;
        // A provider that has restarted has a new token, and maybe a new port.
        let query = [
            ("changed_after", revision.to_string()),
            ("limit", "10000".into()),
        ];
        let changes = async { admin.client()?.get::<Machines>(&["machines"], &query).await }.await;
        let Ok(changes) = changes.inspect_err(|error| {
            if std::mem::take(&mut was_answering) {
                eprintln!("{error}; trying again")
            }
        }) else {
            continue;
        };
        (revision, was_answering) = (changes.revision, true);
        for machine in &changes.machines {
            if admin.json {
                say!("{}", serde_json::to_string(machine)?);
            } else {
                let detail = text::printable(
                    machine
                        .last_error
                        .as_deref()
                        .or(machine.cluster.as_deref())
                        .unwrap_or_default(),
                );
                say!(
                    "{}",
                    format!(
                        "{}  {}  {:<11}  {detail}",
                        text::time_of_day(changes.now),
                        machine.id,
                        machine.state
                    )
                    .trim_end()
                );
            }
        }
        if changes.total > changes.machines.len() {
            eprintln!("and {} more", changes.total - changes.machines.len());
        }
    }
    Ok(())
}

pub fn state(name: &str) -> Result<State, String> {
    one_of(name, State::VARIANTS)
}

fn workflow(name: &str) -> Result<WorkflowKind, String> {
    one_of(name, WorkflowKind::VARIANTS)
}

fn one_of<T: Copy + ToString>(name: &str, all: &[T]) -> Result<T, String> {
    let known = all
        .iter()
        .find(|it| it.to_string().eq_ignore_ascii_case(name));
    known.copied().ok_or_else(|| {
        format!(
            "use one of {}",
            all.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
        )
    })
}
