//! Drives the release binary over gRPC, with Redis syncing every write, and prints each figure
//! beside its limit.
//!
//! `./dev bench` runs all but `lab` and `soak`, `./dev bench burst scaling` runs those parts, and
//! `./dev bench --addr HOST:PORT` measures any provider that is running on a fake backend.

#![allow(clippy::cast_precision_loss, reason = "counts are far below 2^52")]
#![allow(
    clippy::wildcard_imports,
    reason = "it is written as the tests are, whose support it shares"
)]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/suite/simulator/mod.rs"]
mod simulator;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;

mod callers;
mod cloud;
mod fleet;
mod largest;
mod measure;
mod memory;
mod nodes;
mod restarts;
mod rig;
mod shards;
mod views;
mod workers;

use clap::{Parser, ValueEnum};
use tokio::runtime::Builder;

#[derive(Parser)]
struct Flags {
    #[arg(default_values = ["fleet", "latency", "largest", "shards", "start-up", "views", "memory", "transitions", "scaling", "waiting", "nodes", "burst"])]
    parts: Vec<Part>,
    /// Measure this provider instead. It sends a Create for up to 5,000 of its free slots
    #[arg(long)]
    addr: Option<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Fleet,
    Latency,
    Largest,
    Shards,
    StartUp,
    Views,
    Memory,
    Transitions,
    Scaling,
    Waiting,
    Nodes,
    Burst,
    Lab,
    Soak,
}

fn main() {
    let flags = Flags::parse();
    // One thread leaves the cores to what is measured.
    let one_thread = Builder::new_current_thread().enable_all().build().unwrap();
    if let Some(addr) = flags.addr {
        return one_thread.block_on(fleet::any_provider(&addr));
    }
    // But a simulator that is busy with an SSH handshake must not see Nova's requests late, and in
    // a bunch.
    let several = Builder::new_multi_thread()
        .worker_threads(4)
        .enable_all()
        .build()
        .unwrap();
    for part in flags.parts {
        match part {
            Part::Fleet => one_thread.block_on(fleet::by_size()),
            Part::Latency => one_thread.block_on(fleet::latency()),
            Part::Largest => one_thread.block_on(largest::lists_and_scripts()),
            Part::Shards => one_thread.block_on(shards::dealing_and_lists()),
            Part::StartUp => one_thread.block_on(restarts::start_up()),
            Part::Views => one_thread.block_on(views::by_operations_in_flight()),
            Part::Memory => one_thread.block_on(memory::at_rest()),
            Part::Transitions => one_thread.block_on(workers::transitions()),
            Part::Scaling => one_thread.block_on(workers::scaling()),
            Part::Waiting => several.block_on(cloud::waiting()),
            Part::Nodes => several.block_on(nodes::at_rest()),
            Part::Burst => several.block_on(cloud::burst()),
            Part::Lab => one_thread.block_on(cloud::lab()),
            Part::Soak => one_thread.block_on(memory::soak()),
        }
    }
}
