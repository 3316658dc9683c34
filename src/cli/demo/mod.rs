//! `demo`: the whole provider on the fake, with a model shard driving it over real gRPC.

mod scenario;

use std::{env, ffi::OsString, fs, net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, FromArgMatches};
use serde_json::json;

use self::scenario::Scenario;
use super::{Cli, dial::DialFlags, output::say};
use crate::{
    activities::fake::CREATE_FAULT_LABEL,
    api::grpc::client::Client,
    app::{
        local_provider::LocalProvider,
        model_shard::Shard,
        process::{Running, Signals},
        scratch::Scratch,
        telemetry,
    },
    config::{
        flags::{ADMIN_ADDRESS, LogFormat, ProviderFlags},
        go_style::{self, address},
    },
};

const GRPC_ADDRESS: &str = "127.0.0.1:9000";

#[derive(Args)]
pub struct DemoFlags {
    /// Where gRPC is served; if the default is taken, a free port is used
    #[arg(long, default_value = GRPC_ADDRESS, value_parser = address)]
    addr: String,
    /// Where the operator's page is served; likewise
    #[arg(long, default_value = ADMIN_ADDRESS, value_name = "ADDR", value_parser = address)]
    admin_addr: String,
    /// Where metrics and probes are served [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = go_style::address_or_off)]
    metrics_addr: Option<String>,
}

pub async fn run(flags: DemoFlags) -> Result<()> {
    let mut signals = Signals::new()?;
    let _telemetry = telemetry::start(LogFormat::Text, tracing::Level::ERROR)?;
    let scratch = Scratch::new()?;
    let offerings = scratch.path().join("offerings.json");
    write_offerings(&offerings)?;
    let running = Running::start(provider_flags(flags, &offerings).await?).await?;

    let grpc = dialable(running.grpc_address)?;
    let admin = dialable(running.admin_address)?;
    say!("A provider is running on a fake cloud, with a real Redis. Nothing here costs money.");
    say!("  gRPC             {grpc}\n  Operator's page  http://{admin}/");
    let dial = DialFlags {
        addr: grpc.clone(),
        ..DialFlags::default()
    };
    let shard = Shard::new(Client::new(dial.channel()?), "demo-shard");
    tokio::select! {
        result = Scenario::new(shard, &running.admin).run() => result?,
        () = signals.wait_for_stop() => return Ok(()),
    }

    print_next_steps(&grpc, &admin);
    running.until_stopped(signals).await
}

fn write_offerings(path: &Path) -> Result<()> {
    let offerings = json!([
        {
            "flavor": "d2-4",
            "region": "GRA11",
            "count": 1,
            "labels": { CREATE_FAULT_LABEL: "error" }
        },
        { "flavor": "b3-8", "region": "GRA11", "count": 8 },
        { "flavor": "c3-8", "region": "SBG5", "count": 8 },
        { "flavor": "l4-90", "region": "GRA11", "count": 2 },
    ]);
    fs::write(path, offerings.to_string())?;
    Ok(())
}

async fn provider_flags(flags: DemoFlags, offerings: &Path) -> Result<ProviderFlags> {
    let grpc = free_port_if_taken(flags.addr, GRPC_ADDRESS).await;
    let admin = free_port_if_taken(flags.admin_addr, ADMIN_ADDRESS).await;
    let metrics = flags.metrics_addr.unwrap_or_default();
    let command_line = format!(
        "bigfleet-ovh --provider=demo --use-fake-backend --fake-pace=700ms --time-scale=0.1 \
         --cool-down=15m --addr={grpc} --admin-addr={admin} --metrics-addr={metrics} --offerings"
    );
    let mut arguments: Vec<_> = command_line.split(' ').map(OsString::from).collect();
    arguments.push(offerings.as_os_str().to_owned());
    let matches = Cli::command().try_get_matches_from(arguments)?;
    Ok(Cli::from_arg_matches(&matches)?.provider)
}

/// An address that the user chose stays as it is.
async fn free_port_if_taken(address: String, default: &str) -> String {
    if address == default && go_style::listen(default).await.is_err() {
        "127.0.0.1:0".into()
    } else {
        address
    }
}

fn dialable(address: Option<SocketAddr>) -> Result<String> {
    let address = address.context("a port could not be opened")?;
    Ok(go_style::dialable(&address.to_string()))
}

fn print_next_steps(grpc: &str, admin: &str) {
    let program = env::args().next().unwrap_or_default();
    let grpc_flag = if grpc == GRPC_ADDRESS {
        String::new()
    } else {
        format!(" --addr {grpc}")
    };
    let is_alone = admin == ADMIN_ADDRESS && LocalProvider::all().len() < 2;
    let admin_flag = if is_alone {
        String::new()
    } else {
        format!(" --admin-addr {admin}")
    };
    say!("\nThe shard is done, and four machines need attention. Open http://{admin}/, or try:\n");
    say!("  {program} stuck{admin_flag}\n  {program} describe demo-d2-4-gra11-000-g1{admin_flag}");
    say!(
        "  {program} create demo-l4-90-gra11-000-g1 --wait{grpc_flag}\n\nStill serving. \
         Ctrl-C stops it."
    );
}
