//! Opens the metrics port and the admin port.
//!
//! Several providers on one machine all want the default ones, and only one can have them.

use std::io;

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

use crate::config::{
    flags::{ADMIN_ADDRESS, METRICS_ADDRESS},
    go_style::listen,
};

pub async fn metrics(address: Option<&str>) -> Result<Option<TcpListener>> {
    let address = address.unwrap_or(METRICS_ADDRESS);
    if address.is_empty() {
        return Ok(None);
    }
    match listen(address).await {
        Err(error) if address == METRICS_ADDRESS => {
            tracing::warn!(%error, "cannot listen on {address}, so --metrics-addr is off");
            Ok(None)
        }
        bound => bound
            .map(Some)
            .map_err(|error| refusal("--metrics-addr", address, &error)),
    }
}

/// The operator's commands find it wherever it is.
pub async fn admin(address: &str) -> Result<Option<TcpListener>> {
    if address.is_empty() {
        return Ok(None);
    }
    let bound = match listen(address).await {
        Err(error) if address == ADMIN_ADDRESS => {
            tracing::warn!(%error, "cannot listen on {address}, so --admin-addr is on a free port");
            listen("127.0.0.1:0").await
        }
        bound => bound,
    };
    bound
        .map(Some)
        .map_err(|error| refusal("--admin-addr", address, &error))
}

fn refusal(flag: &str, address: &str, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot listen on {address}; choose another {flag}: {error}")
}
