//! `demo`: the whole provider on the fake, with a model shard driving it over real gRPC.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, CommandFactory, FromArgMatches};
use serde_json::json;
use tokio::time::Instant;

use super::{Cli, dial::DialFlags, output::say};
use crate::{
    activities::fake::CREATE_FAULT_LABEL,
    api::{
        admin::{Admin, views::Search},
        grpc::client::Client,
    },
    app::{
        local_provider::LocalProvider,
        model_shard::{Known, Shard},
        process::{Running, Signals},
        scratch::Scratch,
        telemetry,
    },
    config::{
        flags::{ADMIN_ADDRESS, LogFormat},
        go_style::{self, address},
    },
    domain::{lifecycle::State, operation::EventKind},
};

const GRPC_ADDRESS: &str = "127.0.0.1:9000";
const TICK: Duration = Duration::from_millis(150);
/// Each of these gets one machine, once, which then stays stuck to be looked at.
const TROUBLED: [&str; 3] = ["fault-error", "fault-readiness-block", "fault-drain-block"];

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
    let listed = json!([
        { "flavor": "d2-4", "region": "GRA11", "count": 1, "labels": { CREATE_FAULT_LABEL: "error" } },
        { "flavor": "b3-8", "region": "GRA11", "count": 8 },
        { "flavor": "c3-8", "region": "SBG5", "count": 8 },
        { "flavor": "l4-90", "region": "GRA11", "count": 2 },
    ]);
    std::fs::write(&offerings, listed.to_string())?;
    let arguments = [
        "bigfleet-ovh --provider=demo --use-fake-backend --fake-pace=700ms --time-scale=0.1 --cool-down=15m"
            .to_owned(),
        format!(
            "--addr={} --admin-addr={}",
            or_free(flags.addr, GRPC_ADDRESS).await,
            or_free(flags.admin_addr, ADMIN_ADDRESS).await
        ),
        format!("--metrics-addr={}", flags.metrics_addr.unwrap_or_default()),
    ];
    let arguments = arguments
        .iter()
        .flat_map(|part| part.split(' '))
        .map(Into::into)
        .chain(["--offerings".into(), offerings.into_os_string()]);
    let running = Running::start(
        Cli::from_arg_matches(&Cli::command().try_get_matches_from(arguments)?)?.provider,
    )
    .await?;

    let [grpc, admin] = [running.grpc_address, running.admin_address]
        .map(|it| it.map(|it| go_style::dialable(&it.to_string())));
    let (grpc, admin) = grpc.zip(admin).context("a port could not be opened")?;
    say!("A provider is running on a fake cloud, with a real Redis. Nothing here costs money.");
    say!("  gRPC             {grpc}\n  Operator's page  http://{admin}/");
    let shard = Shard::new(
        Client::new(
            DialFlags {
                addr: grpc.clone(),
                ..DialFlags::default()
            }
            .channel()?,
        ),
        "demo-shard",
    );
    tokio::select! {
        played = Play { shard, admin: &running.admin, told: HashMap::new(), began: Instant::now() }.all() => played?,
        () = signals.stop() => return Ok(()),
    }

    let program = std::env::args().next().unwrap_or_default();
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
        "  {program} create demo-l4-90-gra11-000-g1 --wait{grpc_flag}\n\nStill serving. Ctrl-C stops it."
    );
    running.until_stopped(signals).await
}

async fn or_free(address: String, default: &str) -> String {
    if address == default && go_style::listen(default).await.is_err() {
        "127.0.0.1:0".into()
    } else {
        address
    }
}

struct Play<'a> {
    shard: Shard,
    admin: &'a Admin,
    /// How many of each operation's events have been printed.
    told: HashMap<String, usize>,
    began: Instant,
}

impl Play<'_> {
    async fn all(mut self) -> Result<()> {
        let configured =
            |shard: &Shard, cluster| shard.in_state(State::Configured, Some(cluster)).len();
        self.shard.idle_hold = Duration::from_secs(1);

        say!(
            "\nA shard wants 11 machines. Its cheapest slot, and three of its clusters, are rigged to fail.\n"
        );
        let mut demand = BTreeMap::from([("web", 5), ("batch", 3)]);
        demand.extend(TROUBLED.map(|cluster| (cluster, 1)));
        while configured(&self.shard, "web")
            + configured(&self.shard, "batch")
            + configured(&self.shard, TROUBLED[2])
            < 9
        {
            self.tick(&demand).await?;
            demand.retain(|cluster, _| {
                !TROUBLED.contains(cluster)
                    || self
                        .shard
                        .inventory
                        .values()
                        .all(|it| it.cluster != *cluster)
            });
        }

        say!("\nThe batch is over, so the shard drains its machines and gives them back.\n");
        demand.extend([("batch", 0), (TROUBLED[2], 0)]);
        let is_leaving =
            |it: &Known| it.cluster == "batch" || matches!(it.state, State::Idle | State::Deleting);
        while self.shard.inventory.values().any(is_leaving)
            || self.admin.attention(None).await?.stuck.len() < 4
        {
            self.tick(&demand).await?;
        }
        Ok(())
    }

    async fn tick(&mut self, demand: &BTreeMap<&str, usize>) -> Result<()> {
        self.shard.act(demand).await;
        tokio::time::sleep(TICK).await;
        self.shard.reconcile().await?;
        for machine in self.admin.machines(&Search::default()).await?.machines {
            let operations = self.admin.describe(&machine.id).await?.operations;
            for operation in operations
                .iter()
                .filter(|operation| operation.workflow != "recycle")
            {
                let told = self.told.entry(operation.id.clone()).or_default();
                let fresh = operation.history.get(*told..).unwrap_or_default();
                *told = operation.history.len();
                let done: Vec<_> = fresh
                    .iter()
                    .filter(|event| event.what == EventKind::Done)
                    .map(|event| &*event.step)
                    .collect();
                let news = match (fresh.last(), &operation.outcome) {
                    (None, _) => continue,
                    (Some(event), Some(outcome)) if event.what == EventKind::Failed => {
                        format!("{outcome}: {}", event.detail)
                    }
                    (Some(_), Some(outcome)) => format!("{} done → {outcome}", done.join(", ")),
                    (Some(event), None) if event.what == EventKind::Done => {
                        format!("{} done", done.join(", "))
                    }
                    (Some(event), None) => {
                        format!("{} is {}: {}", event.step, event.what, event.detail)
                    }
                };
                say!(
                    "{:5.1}s  {:<24} {:<10} {news}",
                    self.began.elapsed().as_secs_f64(),
                    machine.id,
                    operation.workflow
                );
            }
        }
        Ok(())
    }
}
