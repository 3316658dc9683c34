//! `clusters`: every cluster in a table, or one cluster in full.

use std::process::ExitCode;

use anyhow::Result;

use super::{client::AdminFlags, print};
use crate::{
    api::admin::{
        views::{Cluster, Clusters},
        wording::counts_in_words,
    },
    cli::output::{self, or_dash, say, table},
    domain::{Millis, lifecycle::State, text},
};

const HEADINGS: [&str; 9] = [
    "CLUSTER",
    ">NODES",
    ">MOVING",
    ">FAILED",
    ">FINDINGS",
    ">SPEND/H",
    ">THIS MONTH",
    ">JOIN TIME",
    "UPKEEP",
];

pub async fn run(name: Option<String>, admin: &AdminFlags) -> Result<ExitCode> {
    let query = Vec::from_iter(name.map(|name| ("name", name)));
    let view: Clusters = admin.client()?.get(&["clusters"], &query).await?;
    match &view.clusters[..] {
        _ if admin.json => output::json(&view),
        [] => say!("No cluster has had a machine this month."),
        [only] if !query.is_empty() => print_one(only, view.now),
        all => table("", HEADINGS, all.iter().map(row)),
    }
    Ok(ExitCode::SUCCESS)
}

fn row(cluster: &Cluster) -> [String; 9] {
    [
        cluster.id.clone(),
        text::thousands(cluster.count(State::Configured)),
        text::thousands(cluster.count(State::Configuring) + cluster.count(State::Draining)),
        text::thousands(cluster.count(State::Failed)),
        text::thousands(cluster.stuck.len()),
        text::usd(cluster.spend_usd_per_hour),
        text::usd(cluster.usd_this_month),
        or_dash(cluster.median_join_in_words()),
        cluster.upkeep_in_words(),
    ]
}

fn print_one(cluster: &Cluster, now: Millis) {
    let mut facts = vec![
        ("Cluster", cluster.id.clone()),
        ("Machines", counts_in_words(&cluster.machines)),
    ];
    facts.extend(cluster.facts());
    facts.extend(
        cluster
            .repairs
            .iter()
            .map(|repair| ("Repair", format!("{} is {}", repair.machine, repair.stage))),
    );
    for (name, value) in facts {
        say!("{name:<10}  {}", text::printable(&value));
    }
    say!();
    print::findings(&cluster.stuck, now);
}
