//! Starts the parts that a role needs, and stops them in order.

mod controllers;
mod listeners;
mod reload;
mod shutdown;
mod signals;
mod start;
mod store_wait;
mod worker;

use std::net::SocketAddr;

use anyhow::Result;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::signals::Signals;
#[cfg(test)]
pub use self::start::Instruments;
use super::{cloud_check::CloudCheck, scratch::Scratch, storage::Storage, telemetry};
use crate::{
    api::admin::Admin,
    config::flags::{Backend, ProviderFlags},
    domain::offering::OfferingSet,
};

/// A process that has started. Rust drops the fields from top to bottom, and that order matters.
pub struct Running {
    pub admin: Admin,
    pub grpc_address: Option<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    /// Each as `NAME=ADDR`, for the log.
    shard_addresses: Vec<String>,
    flags: ProviderFlags,
    backend: Backend,
    id: String,
    offering_set: Option<watch::Sender<OfferingSet>>,
    cloud_check: Option<CloudCheck>,
    close_grpc: CancellationToken,
    /// These tasks finish their work when the process stops.
    graceful: JoinSet<Result<()>>,
    /// These tasks hold no work, so the process aborts them.
    background: JoinSet<()>,
    /// It comes after the tasks, because dropping it stops the embedded Redis.
    storage: Storage,
    /// It comes last, because the embedded Redis has its socket in this folder.
    scratch: Scratch,
}

pub async fn run(flags: ProviderFlags) -> Result<()> {
    let mut signals = Signals::new()?;
    let _telemetry = telemetry::start(flags.log_format, flags.log_level)?;
    let running = tokio::select! {
        started = Running::start(flags) => started?,
        () = signals.wait_for_stop() => return Ok(()),
    };
    running.until_stopped(signals).await
}
