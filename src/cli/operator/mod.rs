//! The operator's commands. Each command goes through the admin port.

mod client;
mod clusters;
mod cost;
mod filter;
mod orders;
mod print;
mod reach;
mod reauthenticate;
mod upkeep;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Subcommand, builder::NonEmptyStringValueParser};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use self::orders::{OrderFlags, Selection};
pub use self::{client::AdminFlags, filter::FilterFlags};
use super::{
    output::{self, say},
    parsers,
};
use crate::{
    api::admin::views::{Attention, Offering, Process, SignIn},
    domain::{ids::ShardId, lifecycle::WorkflowKind, orders::Order},
    store::audit::AuditEntry,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show what needs attention, and what to do; exits 0 if nothing does, 1 if something does, 2
    /// if it could not ask
    Stuck(AdminFlags),
    /// Show the fleet, the queue and the pool in brief
    Status(AdminFlags),
    /// Show the operations that are ready, running, waiting and retrying, by step
    Queue(AdminFlags),
    /// Show the processes that are alive
    Workers(AdminFlags),
    /// Show each offering's slots, spend, and why any are withdrawn
    Offerings(AdminFlags),
    /// Show each shard's machines, and when it last listed
    Shards(AdminFlags),
    /// Show each cluster's machines, findings, cost, join times, roll and repairs
    Clusters {
        /// Only this cluster, in full
        name: Option<String>,
        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Show what the servers have cost, by our own estimate
    Cost(cost::CostFlags),
    /// Show the machines that differ from their offering or are past its max_age, and why
    Outdated(AdminFlags),
    /// Show a machine's timeline
    Describe {
        /// Its id, a retired id, its server's id or its address
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        machine: String,
        #[command(flatten)]
        admin: AdminFlags,
    },
    /// Show the end of a machine's hook output, kubelet log or console; it needs no SSH key
    Logs(reach::LogFlags),
    /// Sign in to a machine's server with your own SSH key, and check its host key
    Ssh(reach::SshFlags),
    /// Print each change of state as it happens
    Watch(AdminFlags),
    /// Show the orders that operators have given
    Audit(AdminFlags),
    /// Print a link to the operator's page, which signs a browser in once
    Page(AdminFlags),
    /// Run a waiting or retrying step now
    Retry(Selection),
    /// Fail a machine's operation now, or call off its retirement
    Cancel(Selection),
    /// Delete a machine's server, and reissue its slot under a new id
    Retire {
        /// Even if the server may run pods
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Replace machines, a few at a time, each only once its replacement serves
    Roll(upkeep::RollFlags),
    /// Withdraw every slot, drain and delete every machine, and list what still bills; exits 1 if
    /// anything may
    Decommission(upkeep::DecommissionFlags),
    /// Stop all work on a machine, and its deadlines, until it is released
    Hold(Selection),
    /// End a hold
    Release(Selection),
    /// Forget a shard's fence marks, after it has lost its epoch file
    #[command(mut_arg("of_shard", |filter| filter.long("of-shard").alias(None).visible_alias("from")))]
    ResetFence {
        /// The shard's id
        #[arg(long)]
        shard: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Stop workers from taking up one kind of workflow; calls are still accepted
    Pause {
        #[arg(value_parser = parsers::workflow)]
        workflow: WorkflowKind,
        #[command(flatten)]
        flags: OrderFlags,
    },
    /// End a pause
    Resume {
        #[arg(value_parser = parsers::workflow)]
        workflow: WorkflowKind,
        #[command(flatten)]
        flags: OrderFlags,
    },
    /// Make every worker sign in to the cloud again; exits 0 once the old credential can be revoked
    Reauthenticate(OrderFlags),
    /// Take over the servers of a store that was lost
    Adopt(OrderFlags),
    /// Give machines to another shard
    Reassign {
        /// The shard that gets them
        #[arg(long, value_name = "SHARD")]
        to: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Make shards see their free slots afresh, after they have written some off
    Reoffer {
        /// Only this shard
        #[arg(long)]
        shard: Option<String>,
        #[command(flatten)]
        flags: OrderFlags,
    },
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Stuck(admin) => stuck(&admin).await,
        Command::Status(admin) => show(&admin, &["status"], print::status).await,
        Command::Queue(admin) => show(&admin, &["queue"], print::queue).await,
        Command::Workers(admin) => {
            show(&admin, &["workers"], |view: &Vec<Process>| {
                print::processes(view)
            })
            .await
        }
        Command::Offerings(admin) => {
            show(&admin, &["offerings"], |view: &Vec<Offering>| {
                print::offerings(view)
            })
            .await
        }
        Command::Shards(admin) => show(&admin, &["shards"], print::shards).await,
        Command::Describe { machine, admin } => {
            show(&admin, &["machines", &machine], print::description).await
        }
        Command::Audit(admin) => {
            show(&admin, &["audit"], |view: &Vec<AuditEntry>| {
                print::audit(view)
            })
            .await
        }
        Command::Outdated(admin) => show(&admin, &["outdated"], upkeep::print_outdated).await,
        Command::Roll(flags) => upkeep::roll(flags).await,
        Command::Decommission(flags) => upkeep::decommission(flags).await,
        Command::Clusters { name, admin } => clusters::run(name, &admin).await,
        Command::Logs(flags) => reach::logs(&flags).await,
        Command::Ssh(flags) => reach::ssh(&flags).await,
        Command::Reauthenticate(flags) => reauthenticate::run(&flags).await,
        Command::Cost(flags) => cost::run(&flags).await,
        Command::Watch(admin) => watch::run(&admin).await,
        Command::Page(admin) => page(&admin).await,
        Command::Retry(selection) => selection.send(Order::Retry).await,
        Command::Cancel(selection) => selection.send(Order::Cancel).await,
        Command::Retire { force, selection } => selection.send(Order::Retire { force }).await,
        Command::Hold(selection) => selection.send(Order::Hold).await,
        Command::Release(selection) => selection.send(Order::Release).await,
        Command::ResetFence { shard, selection } => {
            selection.send(Order::ResetFence { shard }).await
        }
        Command::Pause { workflow, flags } => flags.send(Order::Pause { workflow }).await,
        Command::Resume { workflow, flags } => flags.send(Order::Resume { workflow }).await,
        Command::Adopt(flags) => flags.send(Order::Adopt).await,
        Command::Reassign { to, selection } => {
            selection
                .send(Order::Reassign {
                    to: ShardId::new(to),
                })
                .await
        }
        Command::Reoffer { shard, flags } => {
            flags
                .send(Order::Reoffer {
                    shard: shard.map(ShardId::new),
                })
                .await
        }
    }
}

async fn stuck(admin: &AdminFlags) -> Result<ExitCode> {
    let attention: Attention = admin.client()?.get(&["stuck"], &[]).await?;
    print_view(admin, &attention, |view| {
        print::findings(&view.stuck, view.now)
    });
    Ok(if attention.stuck.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Fetches the view at `path`, and prints it.
async fn show<T: Serialize + DeserializeOwned>(
    admin: &AdminFlags,
    path: &[&str],
    print_text: fn(&T),
) -> Result<ExitCode> {
    let view: T = admin.client()?.get(path, &[]).await?;
    print_view(admin, &view, print_text);
    Ok(ExitCode::SUCCESS)
}

fn print_view<T: Serialize>(admin: &AdminFlags, view: &T, print_text: fn(&T)) {
    if admin.json {
        output::json(view);
    } else {
        print_text(view);
    }
}

async fn page(admin: &AdminFlags) -> Result<ExitCode> {
    let client = admin.client()?;
    let SignIn { code } = client.post("sign-in", &json!({})).await?;
    let mut link = client.root.clone();
    if let Some(code) = code {
        link = client.url(["sign-in"]);
        link.query_pairs_mut().append_pair("code", &code);
    }
    if admin.json {
        output::json(&json!({ "link": link.as_str() }));
    } else {
        say!("{link}");
    }
    Ok(ExitCode::SUCCESS)
}
