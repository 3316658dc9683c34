//! The shard's six calls, for trying things by hand.

mod print;

use std::{
    error::Error,
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use tonic::{Code, Status};

use super::dial::DialFlags;
use crate::{
    activities::{files, with_causes},
    api::grpc::{client::Client, go_name, wire},
    domain::{
        call::{Blob, Call, Request, Token},
        ids::{ClusterId, MachineId},
        lifecycle::State,
        machine::Binding,
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// Show one machine, as a shard sees it
    Get {
        machine: String,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Buy a server for a free slot
    Create(MutationFlags),
    /// Join an IDLE machine to a cluster
    Configure {
        #[command(flatten)]
        mutation: MutationFlags,
        /// The cluster's id
        #[arg(long, help_heading = "Options")]
        cluster: String,
        /// The join secret, for the hook; - for standard input
        #[arg(long, value_name = "FILE", help_heading = "Options")]
        blob_file: Option<PathBuf>,
        /// A note of the shard's; may be repeated
        #[arg(long, value_name = "KEY=VALUE", help_heading = "Options", value_parser = key_value)]
        metadata: Vec<(String, String)>,
    },
    /// Evict a CONFIGURED machine's pods
    Drain {
        #[command(flatten)]
        mutation: MutationFlags,
        /// How long each pod has to end
        #[arg(
            long,
            default_value_t = 30,
            value_name = "SECONDS",
            help_heading = "Options"
        )]
        grace: i64,
    },
    /// Give an IDLE machine's server back
    Delete(MutationFlags),
}

#[derive(Args)]
pub struct CommonFlags {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dial: DialFlags,
}

#[derive(Args)]
pub struct MutationFlags {
    machine: String,
    /// Wait until the machine comes to rest, and fail if it fails
    #[arg(long)]
    wait: bool,
    /// Send a fencing token; it then fences that shard's older ones [default: no token, or the
    /// shard of --tls-cert]
    #[arg(long, value_name = "ID")]
    shard_id: Option<String>,
    /// The token's epoch. At 0, the default, it never outranks a running shard's
    #[arg(long, default_value_t = 0, value_name = "N")]
    epoch: i64,
    /// The token's sequence number [default: the time]
    #[arg(long, value_name = "N")]
    sequence: Option<i64>,
    #[command(flatten)]
    common: CommonFlags,
}

pub async fn run(command: Command) -> Result<()> {
    let (mutation, request) = match command {
        Command::Get { machine, common } => return get(&common, &machine).await,
        Command::Create(mutation) => (mutation, Request::Create),
        Command::Configure {
            mutation,
            cluster,
            blob_file,
            metadata,
        } => {
            let binding = Binding {
                cluster: ClusterId::new(cluster),
                metadata: metadata.into_iter().collect(),
            };
            let blob = read_blob(blob_file)?;
            (mutation, Request::Configure { binding, blob })
        }
        Command::Drain { mutation, grace } => (
            mutation,
            Request::Drain {
                grace_seconds: grace,
            },
        ),
        Command::Delete(mutation) => (mutation, Request::Delete),
    };
    mutate(&mutation, request).await
}

impl CommonFlags {
    fn client(&self) -> Result<Client> {
        self.dial.channel().map(Client::new)
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        match status.source() {
            Some(cause) => anyhow!(
                "no provider answers at {}; check --addr and the --tls flags ({})",
                self.dial.addr,
                with_causes(cause)
            ),
            None => anyhow!("{}: {}", go_name(status.code()), status.message()),
        }
    }
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write KEY=VALUE")
}

fn read_blob(path: Option<PathBuf>) -> Result<Blob> {
    let bytes = match path {
        Some(path) if path.as_os_str() == "-" => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes)?;
            bytes
        }
        Some(path) => files::read_bytes(&path).map_err(|why| anyhow!(why))?,
        None => Vec::new(),
    };
    Ok(Blob(bytes))
}

impl MutationFlags {
    fn token(&self) -> Option<Token> {
        let sequence = self
            .sequence
            .unwrap_or_else(|| jiff::Timestamp::now().as_microsecond());
        let shard = self
            .shard_id
            .clone()
            .or_else(|| self.common.dial.certified_shard())?;
        Token::new(shard, self.epoch, sequence)
    }
}

async fn mutate(flags: &MutationFlags, request: Request) -> Result<()> {
    let id = &flags.machine;
    let common = &flags.common;
    let client = common.client()?;
    let running = request.kind().transition().running;
    let call = Call {
        machine: MachineId::new(id),
        token: flags.token(),
        request,
    };
    let ack = client
        .call(call)
        .await
        .map_err(|status| common.explain(&status))?;
    let mut machine = ack.machine.context("the answer has no machine")?;
    while flags.wait && machine.our_state() == Some(running) {
        tokio::time::sleep(POLL_INTERVAL).await;
        machine = match client.get(id).await {
            Ok(latest) => latest,
            // A machine's id ends with its server if the machine was imported, or if its slot is no
            // longer offered.
            Err(status) if status.code() == Code::NotFound && running == State::Deleting => {
                wire::Machine {
                    state: wire::MachineState::Speculative.into(),
                    host: None,
                    ..machine
                }
            }
            Err(status) => return Err(common.explain(&status)),
        };
    }
    if common.json {
        print::ack_json(&ack.operation_id, &machine);
    } else {
        print::ack(id, &ack.operation_id, &machine);
    }
    if machine.our_state() == Some(State::Failed) {
        bail!("{}", machine.last_error);
    }
    if running == State::Configuring && machine.our_state() == Some(State::Idle) {
        bail!("it did not join; `bigfleet-ovh describe {id}` says why");
    }
    Ok(())
}

async fn get(common: &CommonFlags, id: &str) -> Result<()> {
    let client = common.client()?;
    let machine = client
        .get(id)
        .await
        .map_err(|status| common.explain(&status))?;
    if common.json {
        print::machine_json(&machine);
    } else {
        print::machine(&machine);
    }
    Ok(())
}

pub async fn list(dial: &DialFlags, states: &[State], max: u32, json: bool) -> Result<()> {
    let common = CommonFlags {
        json,
        dial: dial.clone(),
    };
    let states = states
        .iter()
        .map(|state| wire::MachineState::from(*state).into())
        .collect();
    let filter = wire::ListFilter {
        states,
        max_results: i32::try_from(max).unwrap_or(i32::MAX),
        since_revision: Vec::new(),
    };
    let client = common.client()?;
    let list = client
        .list(filter)
        .await
        .map_err(|status| common.explain(&status))?;
    let mut machines = list.machines;
    machines.sort_by(|a, b| a.id.cmp(&b.id));
    if common.json {
        print::list_json(&machines);
    } else {
        print::list(machines);
    }
    Ok(())
}
