//! `list`: the machines as an operator sees them or, with a gRPC address, as a shard does.

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, parser::ValueSource};

use super::{
    dial::DialFlags,
    operator::{AdminFlags, FilterFlags},
    output::{self, or_dash, say, table},
    shard_calls,
};
use crate::{
    api::admin::views::{Filter, Machine, Machines},
    domain::Millis,
};

/// The most that the admin port gives at once.
const PAGE_SIZE: usize = 10_000;
const HEADINGS: [&str; 9] = [
    "MACHINE", "STATE", "CLUSTER", "IMAGE", "ZONE", "SHARD", ">AGE", "ADDRESS", "SERVER",
];

#[derive(Args)]
pub struct ListFlags {
    /// At most this many
    #[arg(long, default_value_t = 0, value_name = "N", hide_default_value = true)]
    max: u32,
    #[command(flatten)]
    admin: AdminFlags,
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    dial: DialFlags,
}

pub async fn run(flags: &ListFlags, matches: &ArgMatches) -> Result<()> {
    let filter = flags.filter.to_filter();
    let parts = filter.parts();
    ensure!(
        parts.iter().all(|(_, value)| !value.trim().is_empty()),
        "a filter is empty; give it a value, or leave it out"
    );

    let is_on_command_line = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
    if is_on_command_line("addr") || is_on_command_line("tls_ca") {
        ensure!(
            parts.iter().all(|(name, _)| name == "state"),
            "with --addr or --tls-ca, list asks as a shard does, and a shard can filter only by \
             --state; leave them out to ask the admin port"
        );
        return shard_calls::list(
            &flags.dial,
            &flags.filter.state,
            flags.max,
            flags.admin.json,
        )
        .await;
    }

    let max = if flags.max == 0 {
        usize::MAX
    } else {
        flags.max as usize
    };
    let (machines, now) = fetch(&flags.admin, &filter, max).await?;
    if flags.admin.json {
        output::json(&machines);
    } else if machines.is_empty() {
        say!("No machine matches.");
    } else {
        table(
            "",
            HEADINGS,
            machines.into_iter().map(|machine| row(machine, now)),
        );
    }
    Ok(())
}

async fn fetch(admin: &AdminFlags, filter: &Filter, max: usize) -> Result<(Vec<Machine>, Millis)> {
    let client = admin.client()?;
    let parts = filter.parts();
    let mut machines = Vec::new();
    loop {
        let mut query: Vec<_> = parts
            .iter()
            .map(|(name, value)| (name.as_str(), value.clone()))
            .collect();
        query.push(("offset", machines.len().to_string()));
        query.push(("limit", PAGE_SIZE.min(max - machines.len()).to_string()));
        let page: Machines = client.get(&["machines"], &query).await?;
        machines.extend(page.machines);
        if machines.len() >= page.total.min(max) {
            return Ok((machines, page.now));
        }
    }
}

fn row(machine: Machine, now: Millis) -> [String; 9] {
    let state = [vec![machine.state.into()], machine.remarks()]
        .concat()
        .join(", ");
    let age = machine.age_in_words(now);
    let server = machine.server_in_words();
    let address = machine.address.filter(|_| !machine.is_server_deleted);
    [
        machine.id,
        state,
        or_dash(machine.cluster),
        or_dash(machine.image),
        machine.zone,
        or_dash(machine.shard),
        or_dash(age),
        or_dash(address),
        or_dash(server),
    ]
}
