//! Accepts connections up to a limit, so that strangers can use up neither our files nor our memory.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

pub struct Port {
    listener: TcpListener,
    most_connections: usize,
    /// Oldest first.
    places: VecDeque<(Weak<AtomicBool>, CancellationToken)>,
    warned_at: Option<Instant>,
}

pub struct Accepted {
    pub stream: TcpStream,
    pub address: SocketAddr,
    /// Set it once the connection has shown itself to be no stranger. Its place is free again when this is dropped.
    pub is_proven: Arc<AtomicBool>,
    /// Cancelled when it must give its place up.
    pub eviction: CancellationToken,
}

impl Port {
    pub fn new(listener: TcpListener, most_connections: usize) -> Self {
        Self {
            listener,
            most_connections,
            places: VecDeque::new(),
            warned_at: None,
        }
    }

    pub async fn accept(&mut self) -> Accepted {
        loop {
            match self.listener.accept().await {
                Ok((stream, address)) if self.make_room() => {
                    let is_proven = Arc::default();
                    let eviction = CancellationToken::new();
                    self.places
                        .push_back((Arc::downgrade(&is_proven), eviction.clone()));
                    return Accepted {
                        stream,
                        address,
                        is_proven,
                        eviction,
                    };
                }
                Ok(_) => {}
                Err(error) => {
                    self.warn(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
            // An evicted connection holds its file until its task has run.
            tokio::task::yield_now().await;
        }
    }

    /// Idle strangers must keep nobody out, so the oldest of them gives way. False if there is none.
    fn make_room(&mut self) -> bool {
        self.places
            .retain(|(is_proven, _)| is_proven.strong_count() > 0);
        if self.places.len() < self.most_connections {
            return true;
        }
        self.warn(&format!(
            "all {} connections are taken, so some are being closed",
            self.most_connections
        ));
        let is_stranger = |is_proven: &Weak<AtomicBool>| {
            is_proven
                .upgrade()
                .is_none_or(|it| !it.load(Ordering::Relaxed))
        };
        let stranger = self
            .places
            .iter()
            .position(|(is_proven, _)| is_stranger(is_proven));
        stranger
            .and_then(|at| self.places.remove(at))
            .map(|(_, eviction)| eviction.cancel())
            .is_some()
    }

    fn warn(&mut self, what: &str) {
        if self
            .warned_at
            .is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            self.warned_at = Some(Instant::now());
            tracing::warn!(
                port = self
                    .listener
                    .local_addr()
                    .map(|address| address.port())
                    .ok(),
                "{what}"
            );
        }
    }
}
