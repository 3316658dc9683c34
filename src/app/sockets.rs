//! Keeps the gRPC ports open across a restart, where systemd can hold them.
//!
//! A shard whose connection is refused gives up on the machines that it was calling about. While
//! systemd holds the socket, the shard's connection waits for the next process instead. systemd
//! passes on both the sockets of a socket unit and those that an earlier process left with it.

use std::{
    collections::HashMap,
    io,
    net::{self, SocketAddr},
    os::fd::AsFd,
    time::Duration,
};

use anyhow::{Context, Result};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::{net::TcpListener, time::Instant};

use crate::{config::go_style, store::retry::Backoff};

/// How long systemd may take to close a socket that we have given up.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const WHILE_SYSTEMD_CLOSES: Backoff = Backoff {
    first: Duration::from_millis(5),
    longest: Duration::from_millis(100),
};

/// The listening sockets that this process was started with.
pub struct Inherited(Vec<(SocketAddr, net::TcpListener)>);

pub struct Sockets {
    /// By the address as its flag gives it.
    inherited: HashMap<String, net::TcpListener>,
    /// Until then, a port that we have given up may still be open.
    released_by: Instant,
}

impl Inherited {
    pub fn take() -> Result<Self> {
        let mut passed = ListenFd::from_env();
        let mut sockets = Vec::new();
        for index in 0..passed.len() {
            let socket = passed.take_tcp_listener(index).context(
                "systemd passed a socket that is not TCP; give ListenStream= the value of --addr",
            )?;
            if let Some(socket) = socket {
                sockets.push((socket.local_addr()?, socket));
            }
        }
        Ok(Self(sockets))
    }

    /// Gives up any socket that is not at one of these addresses. The flags decide who may call
    /// with no certificate, so a socket on a wider address must not stand in for theirs.
    pub async fn assign_to(self, addresses: impl Iterator<Item = &str>) -> Sockets {
        let Self(mut unassigned) = self;
        let mut inherited = HashMap::new();
        for address in addresses {
            for index in 0..unassigned.len() {
                if go_style::names_socket(address, unassigned[index].0).await {
                    inherited.insert(address.to_owned(), unassigned.remove(index).1);
                    break;
                }
            }
        }

        let mut released_by = Instant::now();
        for (address, _) in unassigned {
            tracing::warn!(
                "systemd passed a socket on {address}, which neither --addr nor --shard names, \
                 so it is not served"
            );
            let name = name_in_systemd(address);
            warn_on_failure(sd_notify::notify(&[
                NotifyState::FdStoreRemove,
                NotifyState::FdName(&name),
            ]));
            released_by = Instant::now() + RELEASE_TIMEOUT;
        }
        Sockets {
            inherited,
            released_by,
        }
    }
}

impl Sockets {
    /// Takes the inherited socket, or else opens one and leaves a copy with systemd.
    pub async fn listen(&mut self, address: &str) -> io::Result<TcpListener> {
        if let Some(socket) = self.inherited.remove(address) {
            socket.set_nonblocking(true)?;
            return TcpListener::from_std(socket);
        }

        let may_be_closing = |error: &io::Error| {
            error.kind() == io::ErrorKind::AddrInUse && Instant::now() < self.released_by
        };
        let listener = WHILE_SYSTEMD_CLOSES
            .retry(|| go_style::listen(address), may_be_closing)
            .await?;
        let name = name_in_systemd(listener.local_addr()?);
        warn_on_failure(sd_notify::notify_with_fds(
            &[NotifyState::FdStore, NotifyState::FdName(&name)],
            &[listener.as_fd()],
        ));
        Ok(listener)
    }
}

/// A name may hold no colon.
fn name_in_systemd(address: SocketAddr) -> String {
    format!("grpc-{address}").replace(':', "-")
}

/// With no systemd, nothing is sent and nothing fails.
fn warn_on_failure(sent: io::Result<()>) {
    if let Err(error) = sent {
        tracing::warn!(%error, "cannot reach systemd, so calls may fail during a restart");
    }
}
