//! The subcommands. Each parses its flags, calls the layers below, and prints.

mod demo;
pub mod dial;
mod doctor;
mod export;
mod import;
mod init;
mod list;
mod operator;
mod output;
mod parsers;
mod shard_calls;
mod user_data;

use std::{env, process::ExitCode};

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Runtime;

use self::output::say;
use crate::{
    activities::trust,
    app::{VERSION, process},
    config::{flags::ProviderFlags, go_style},
    domain::text,
};

/// `stuck` fails with this status, because its 1 means that something needs attention.
const STUCK_FAILURE: u8 = 2;

/// A BigFleet capacity provider for OVHcloud Public Cloud.
///
/// With no command, it serves. With neither --region nor --ovh-backend=ovh, it serves a fake cloud.
#[derive(Parser)]
#[command(
    name = "bigfleet-ovh",
    version = VERSION,
    args_conflicts_with_subcommands = true,
    max_term_width = 110
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    provider: ProviderFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a model shard drive a dozen machines on a fake cloud
    Demo(demo::DemoFlags),
    /// Make a folder from which one command starts a provider for your project, and run doctor on
    /// it
    Init(init::InitFlags),
    /// Print the user data that makes a stock Ubuntu or Debian image fit to join a kubeadm cluster
    UserData(user_data::UserDataFlags),
    /// Check the settings, Redis, the cloud and the quota, and change nothing
    Doctor(ProviderFlags),
    #[command(flatten)]
    Operator(operator::Command),
    /// List machines, by any filter; with --addr, list them as a shard sees them
    List(list::ListFlags),
    #[command(flatten)]
    Shard(shard_calls::Command),
    /// Write a backup of the store, or a state file for the Go provider
    Export(export::ExportFlags),
    /// Fill an empty store from a backup, or from the Go provider's state file
    Import(import::ImportFlags),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

pub fn main() -> ExitCode {
    let command = go_style::adapt(Cli::command());
    let arguments = go_style::normalise(&command, env::args_os().collect());
    let matches = command.clone().get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // Two of our dependencies would each pick their own crypto provider.
    let _ = trust::crypto().install_default();

    let failure = match &cli.command {
        Some(Command::Operator(operator::Command::Stuck(_))) => ExitCode::from(STUCK_FAILURE),
        _ => ExitCode::FAILURE,
    };
    match run_on_new_runtime(cli, command, &matches) {
        Ok(exit_code) => exit_code,
        Err(error) => {
            let message = format!("{error:#}");
            let lines: Vec<_> = message.lines().map(text::printable).collect();
            eprintln!("bigfleet-ovh: {}", lines.join("\n"));
            failure
        }
    }
}

fn run_on_new_runtime(cli: Cli, command: clap::Command, matches: &ArgMatches) -> Result<ExitCode> {
    let runtime = Runtime::new()?;
    let result = runtime.block_on(Box::pin(run(cli, command, matches)));
    // A DNS lookup may be blocking a thread, and nothing is waiting for its answer.
    runtime.shutdown_background();
    result
}

async fn run(cli: Cli, mut command: clap::Command, matches: &ArgMatches) -> Result<ExitCode> {
    match cli.command {
        None => process::run(cli.provider).await?,
        Some(Command::Demo(flags)) => Box::pin(demo::run(flags)).await?,
        Some(Command::Init(flags)) => {
            let given = matches
                .subcommand()
                .map(|(_, matches)| go_style::given_settings(&command, matches));
            return init::run(flags, given.unwrap_or_default()).await;
        }
        Some(Command::UserData(flags)) => user_data::print(&flags),
        Some(Command::Doctor(flags)) => return doctor::run(flags).await,
        Some(Command::Operator(command)) => return operator::run(command).await,
        Some(Command::List(flags)) => {
            let matches = matches
                .subcommand_matches("list")
                .expect("it is the subcommand");
            list::run(&flags, matches).await?;
        }
        Some(Command::Shard(command)) => shard_calls::run(command).await?,
        Some(Command::Export(flags)) => export::run(flags).await?,
        Some(Command::Import(flags)) => import::run(flags).await?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "bigfleet-ovh", &mut script);
            say!("{}", String::from_utf8_lossy(&script));
        }
        Some(Command::Man) => {
            let mut page = Vec::new();
            clap_mangen::Man::new(command).render(&mut page)?;
            say!("{}", String::from_utf8_lossy(&page));
        }
    }
    Ok(ExitCode::SUCCESS)
}
