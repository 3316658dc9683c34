//! Accepts connections, and bounds the cost of connections that do not come from a shard.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, Sleep, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use super::{
    GrpcPort, Listener,
    identity::Peer,
    tls::{self, Tls},
};
use crate::{
    api::port::{Accepted, Port},
    domain::ids::ShardId,
};

/// A shard holds one connection.
const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The server pings a quiet client well within this time, and a live client answers.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    idle_timeout: Pin<Box<Sleep>>,
    /// Fires when the client's certificate expires.
    expiry: Option<Pin<Box<Sleep>>>,
    eviction: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// What a handshake gives.
struct Handshake {
    io: Box<dyn Io>,
    peer: Peer,
    /// The time until the client's certificate expires.
    time_left: Option<Duration>,
}

/// Never returns. Dropping the future closes the port.
pub async fn accept(
    GrpcPort { listener, shard }: GrpcPort,
    tls: Option<Arc<Tls>>,
    sender: mpsc::UnboundedSender<io::Result<Connection>>,
) {
    match listener {
        Listener::Tcp(listener) => accept_tcp(listener, shard, tls, sender).await,
        #[cfg(test)]
        Listener::InMemory(mut streams) => {
            while let Some(stream) = streams.recv().await {
                let handshake = Handshake {
                    io: Box::new(stream),
                    peer: Peer {
                        address_of: shard.clone(),
                        ..Peer::default()
                    },
                    time_left: None,
                };
                let _ = sender.send(Ok(Connection::new(handshake, CancellationToken::new())));
            }
        }
    }
}

async fn accept_tcp(
    listener: TcpListener,
    shard: Option<ShardId>,
    tls: Option<Arc<Tls>>,
    sender: mpsc::UnboundedSender<io::Result<Connection>>,
) {
    let mut port = Port::new(listener, MAX_CONNECTIONS);
    loop {
        let Accepted {
            stream,
            address,
            is_proven,
            eviction,
        } = port.accept().await;
        let peer = Peer {
            is_proven,
            address_of: shard.clone(),
            ..Peer::default()
        };
        let tls = tls.clone();
        let sender = sender.clone();
        tokio::spawn(async move {
            let attempt = timeout(HANDSHAKE_TIMEOUT, handshake(stream, tls.as_deref(), peer));
            let Some(Ok(outcome)) = eviction.run_until_cancelled(attempt).await else {
                // The connection was evicted, or the handshake timed out.
                return;
            };
            match outcome {
                Ok(done) => {
                    let _ = sender.send(Ok(Connection::new(done, eviction)));
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!(peer = %address, %error, "refused a TLS handshake");
                }
                // A port probe opens and closes, and is not worth a log line.
                Err(_) => {}
            }
        });
    }
}

async fn handshake(stream: TcpStream, tls: Option<&Tls>, peer: Peer) -> io::Result<Handshake> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return Ok(Handshake {
            io: Box::new(stream),
            peer,
            time_left: None,
        });
    };
    let stream = tls.acceptor().accept(stream).await?;
    let (_, session) = stream.get_ref();
    let chain = session.peer_certificates().unwrap_or_default();
    let uris: Arc<[String]> = chain.first().map(tls::uri_names).unwrap_or_default().into();
    if let Some(shard) = super::shard_id_from_uris(&uris) {
        tls.note_shard(shard, chain);
    }
    let time_left = tls::time_left(chain);
    Ok(Handshake {
        io: Box::new(stream),
        peer: Peer { uris, ..peer },
        time_left,
    })
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl Connection {
    fn new(handshake: Handshake, eviction: CancellationToken) -> Self {
        Self {
            io: handshake.io,
            peer: handshake.peer,
            idle_timeout: Box::pin(sleep(HANDSHAKE_TIMEOUT)),
            expiry: handshake.time_left.map(|left| Box::pin(sleep(left))),
            eviction: Box::pin(eviction.cancelled_owned()),
        }
    }

    /// Called only when the socket cannot go on, so that a busy connection pays nothing.
    fn poll_timeouts<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        if self.eviction.as_mut().poll(context).is_ready()
            || self.idle_timeout.as_mut().poll(context).is_ready()
        {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Poll::Pending
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(expiry) = &mut self.expiry
            && expiry.as_mut().poll(context).is_ready()
        {
            return Poll::Ready(Err(io::ErrorKind::PermissionDenied.into()));
        }
        let Poll::Ready(read) = Pin::new(&mut self.io).poll_read(context, buffer) else {
            return self.poll_timeouts(context);
        };
        self.idle_timeout
            .as_mut()
            .reset(Instant::now() + IDLE_TIMEOUT);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.io).poll_write_vectored(context, parts) {
            Poll::Pending => self.poll_timeouts(context),
            ready @ Poll::Ready(_) => ready,
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
