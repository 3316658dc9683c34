//! Accepts connections up to a limit, so that unknown clients can use up neither our file
//! descriptors nor our memory.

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
    max_connections: usize,
    /// Oldest first.
    connections: VecDeque<OpenConnection>,
    warned_at: Option<Instant>,
}

struct OpenConnection {
    /// Dangles once the connection has closed.
    is_proven: Weak<AtomicBool>,
    eviction: CancellationToken,
}

impl OpenConnection {
    fn is_open(&self) -> bool {
        self.is_proven.strong_count() > 0
    }

    fn may_be_evicted(&self) -> bool {
        self.is_proven
            .upgrade()
            .is_none_or(|is_proven| !is_proven.load(Ordering::Relaxed))
    }
}

pub struct Accepted {
    pub stream: TcpStream,
    pub address: SocketAddr,
    /// The caller sets this flag once the client has made a good request, which protects the
    /// connection from eviction. The port counts the connection until the flag is dropped.
    pub is_proven: Arc<AtomicBool>,
    /// Cancelled when the connection must close to make room for a new connection.
    pub eviction: CancellationToken,
}

impl Port {
    pub fn new(listener: TcpListener, max_connections: usize) -> Self {
        Self {
            listener,
            max_connections,
            connections: VecDeque::new(),
            warned_at: None,
        }
    }

    pub async fn accept(&mut self) -> Accepted {
        loop {
            match self.listener.accept().await {
                Ok((stream, address)) if self.make_room() => {
                    let is_proven = Arc::default();
                    let eviction = CancellationToken::new();
                    self.connections.push_back(OpenConnection {
                        is_proven: Arc::downgrade(&is_proven),
                        eviction: eviction.clone(),
                    });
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

    /// Idle, unproven connections must keep nobody out, so the oldest of them is evicted. Returns
    /// false if the port is full of proven connections.
    fn make_room(&mut self) -> bool {
        self.connections.retain(OpenConnection::is_open);
        if self.connections.len() < self.max_connections {
            return true;
        }
        self.warn(&format!(
            "all {} connections are taken, so some are being closed",
            self.max_connections
        ));
        let oldest = self
            .connections
            .iter()
            .position(OpenConnection::may_be_evicted);
        let Some(evicted) = oldest.and_then(|index| self.connections.remove(index)) else {
            return false;
        };
        evicted.eviction.cancel();
        true
    }

    fn warn(&mut self, message: &str) {
        let is_due = self
            .warned_at
            .is_none_or(|warned_at| warned_at.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.warned_at = Some(Instant::now());
            let port = self
                .listener
                .local_addr()
                .map(|address| address.port())
                .ok();
            tracing::warn!(port, "{message}");
        }
    }
}
