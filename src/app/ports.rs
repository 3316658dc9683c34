//! Opens the metrics port and the admin port.
//!
//! Several providers on one machine all want the default ports, and only one can have them.

use std::io;

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;

use crate::config::{
    flags::{ADMIN_ADDRESS, METRICS_ADDRESS},
    go_style::listen,
};

pub async fn listen_for_metrics(address: Option<&str>) -> Result<Option<TcpListener>> {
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
            .map_err(|error| cannot_listen("--metrics-addr", address, &error)),
    }
}

/// Any port will do, because the operator's commands find the address in the provider's note.
pub async fn listen_for_admin(address: &str) -> Result<Option<TcpListener>> {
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
        .map_err(|error| cannot_listen("--admin-addr", address, &error))
}

fn cannot_listen(flag: &str, address: &str, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot listen on {address}; choose another {flag}: {error}")
}
