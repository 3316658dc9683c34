//! The shard's six calls, for trying things by hand.

use std::{collections::BTreeMap, io::Read, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tonic::Status;

use super::{
    dial::DialFlags,
    output::{self, or_dash, say, table},
};
use crate::{
    activities::{files, with_causes},
    api::grpc::{client::Client, go_name, wire},
    domain::{
        call::{Blob, Call, Request, Token},
        ids::{ClusterId, MachineId},
        lifecycle::State,
        machine::Binding,
        text,
    },
};

const WAIT_POLL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// List machines, as a shard sees them
    List {
        /// Only those in these states
        #[arg(long, value_delimiter = ',', value_parser = super::operator::state)]
        state: Vec<State>,
        /// At most this many
        #[arg(long, default_value_t = 0, value_name = "N", hide_default_value = true)]
        max: i32,
        #[command(flatten)]
        common: Common,
    },
    /// Show one machine, as a shard sees it
    Get {
        machine: String,
        #[command(flatten)]
        common: Common,
    },
    /// Buy a server for a free slot
    Create(Mutation),
    /// Join an IDLE machine to a cluster
    Configure {
        #[command(flatten)]
        mutation: Mutation,
        /// The cluster's id
        #[arg(long, help_heading = "Options")]
        cluster: String,
        /// The join secret, for the hook; - for standard input
        #[arg(long, value_name = "FILE", help_heading = "Options")]
        blob_file: Option<PathBuf>,
        /// A note of the shard's; may be repeated
        #[arg(long, value_name = "KEY=VALUE", help_heading = "Options", value_parser = pair)]
        metadata: Vec<(String, String)>,
    },
    /// Evict a CONFIGURED machine's pods
    Drain {
        #[command(flatten)]
        mutation: Mutation,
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
    Delete(Mutation),
}

#[derive(Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    dial: DialFlags,
}

#[derive(Args)]
pub struct Mutation {
    machine: String,
    /// Wait until the machine comes to rest, and fail if it fails
    #[arg(long)]
    wait: bool,
    /// Send a fencing token; it then fences that shard's older ones [default: no token, or the shard of --tls-cert]
    #[arg(long, value_name = "ID")]
    shard_id: Option<String>,
    /// The token's epoch. At 0, the default, it never outranks a running shard's
    #[arg(long, default_value_t = 0, value_name = "N")]
    epoch: i64,
    /// The token's sequence number [default: the time]
    #[arg(long, value_name = "N")]
    sequence: Option<i64>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(command: Command) -> Result<()> {
    let (mutation, request) = match command {
        Command::List { state, max, common } => return list(&common, &state, max).await,
        Command::Get { machine, common } => {
            show(
                &common
                    .client()?
                    .get(&machine)
                    .await
                    .map_err(|it| common.explain(&it))?,
                common.json,
            );
            return Ok(());
        }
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
            (
                mutation,
                Request::Configure {
                    binding,
                    blob: read_blob(blob_file)?,
                },
            )
        }
        Command::Drain { mutation, grace } => (
            mutation,
            Request::Drain {
                grace_seconds: grace,
            },
        ),
        Command::Delete(mutation) => (mutation, Request::Delete),
    };
    mutate(mutation, request).await
}

impl Common {
    fn client(&self) -> Result<Client> {
        self.dial.channel().map(Client::new)
    }

    fn explain(&self, status: &Status) -> anyhow::Error {
        match std::error::Error::source(status) {
            Some(cause) => anyhow!(
                "no provider answers at {}; check --addr and the --tls flags ({})",
                self.dial.addr,
                with_causes(cause)
            ),
            None => anyhow!("{}: {}", go_name(status.code()), status.message()),
        }
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write KEY=VALUE")
}

fn read_blob(path: Option<PathBuf>) -> Result<Blob> {
    let mut bytes = Vec::new();
    match path {
        Some(path) if path.as_os_str() == "-" => drop(std::io::stdin().read_to_end(&mut bytes)?),
        Some(path) => bytes = files::bytes(&path).map_err(|why| anyhow!(why))?,
        None => {}
    }
    Ok(Blob(bytes))
}

async fn mutate(
    Mutation {
        machine: id,
        wait,
        shard_id,
        epoch,
        sequence,
        common,
    }: Mutation,
    request: Request,
) -> Result<()> {
    let client = common.client()?;
    let running = request.kind().transition().running;
    let sequence = sequence.unwrap_or_else(|| jiff::Timestamp::now().as_microsecond());
    let token = shard_id
        .or_else(|| common.dial.certified_shard())
        .and_then(|shard| Token::new(shard, epoch, sequence));
    let ack = client
        .call(Call {
            machine: MachineId::new(&id),
            token,
            request,
        })
        .await
        .map_err(|it| common.explain(&it))?;
    let mut machine = ack.machine.context("the answer has no machine")?;
    while wait && machine.our_state() == Some(running) {
        tokio::time::sleep(WAIT_POLL).await;
        machine = match client.get(&id).await {
            // An imported machine's id ends with its server, and so does one whose slot is no longer offered.
            Err(status) if status.code() == tonic::Code::NotFound && running == State::Deleting => {
                wire::Machine {
                    state: wire::MachineState::Speculative.into(),
                    host: None,
                    ..machine
                }
            }
            other => other.map_err(|it| common.explain(&it))?,
        };
    }
    if common.json {
        output::json(&json!({ "operation_id": ack.operation_id, "machine": as_json(&machine) }));
    } else {
        say!(
            "{id} is {} (operation {})",
            state_name(&machine),
            ack.operation_id
        );
    }
    if machine.our_state() == Some(State::Failed) {
        bail!("{}", machine.last_error);
    }
    if running == State::Configuring && machine.our_state() == Some(State::Idle) {
        bail!("it did not join; `bigfleet-ovh describe {id}` says why");
    }
    Ok(())
}

async fn list(common: &Common, states: &[State], max_results: i32) -> Result<()> {
    let states = states
        .iter()
        .map(|state| wire::MachineState::from(*state).into())
        .collect();
    let list = common
        .client()?
        .list(wire::ListFilter {
            states,
            max_results,
            since_revision: Vec::new(),
        })
        .await;
    let mut machines = list.map_err(|it| common.explain(&it))?.machines;
    machines.sort_by(|a, b| a.id.cmp(&b.id));
    if common.json {
        output::json(&machines.iter().map(as_json).collect::<Vec<_>>());
        return Ok(());
    }
    table(
        "",
        [
            "MACHINE", "STATE", "TYPE", "ZONE", ">PRICE/H", "CLUSTER", "SERVER",
        ],
        machines.into_iter().map(|it| {
            let state = state_name(&it);
            [
                it.id,
                state,
                it.instance_type,
                it.zone,
                text::usd(it.price_per_hour),
                or_dash(Some(it.cluster)),
                or_dash(it.host.map(|it| it.r#ref)),
            ]
        }),
    );
    Ok(())
}

fn state_name(machine: &wire::Machine) -> String {
    machine
        .state()
        .as_str_name()
        .trim_start_matches("MACHINE_STATE_")
        .into()
}

fn fields(machine: &wire::Machine) -> [(&'static str, Value); 13] {
    let resources = |it: &Option<wire::Resources>| json!(it.as_ref().map(|it| &it.resources));
    [
        ("id", json!(machine.id)),
        ("state", json!(state_name(machine))),
        (
            "host",
            json!(
                machine
                    .host
                    .as_ref()
                    .map(|it| BTreeMap::from([("provider", &it.provider), ("ref", &it.r#ref)]))
            ),
        ),
        ("instance_type", json!(machine.instance_type)),
        ("zone", json!(machine.zone)),
        (
            "capacity_type",
            json!(
                machine
                    .capacity_type()
                    .as_str_name()
                    .trim_start_matches("CAPACITY_TYPE_")
            ),
        ),
        ("price_per_hour", json!(machine.price_per_hour)),
        ("resources", resources(&machine.resources)),
        ("allocatable", resources(&machine.allocatable)),
        ("labels", json!(machine.labels)),
        ("cluster", json!(machine.cluster)),
        ("shard_metadata", json!(machine.shard_metadata)),
        ("last_error", json!(machine.last_error)),
    ]
}

fn as_json(machine: &wire::Machine) -> Value {
    fields(machine).into_iter().collect()
}

fn show(machine: &wire::Machine, is_json: bool) {
    if is_json {
        return output::json(&as_json(machine));
    }
    for (name, value) in fields(machine) {
        let shown = match value {
            Value::Object(pairs) => pairs
                .iter()
                .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
                .collect::<Vec<_>>()
                .join(", "),
            Value::String(text) => text,
            Value::Number(usd) => text::usd(usd.as_f64().unwrap_or_default()),
            _ => String::new(),
        };
        if !shown.is_empty() {
            say!("{name:<15} {}", text::printable(&shown));
        }
    }
}
