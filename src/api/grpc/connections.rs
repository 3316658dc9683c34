//! Accepts connections, and bounds what those that are no shard's can cost.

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
    time::{Instant, Sleep},
};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::transport::server::Connected;

use super::{
    identity::Peer,
    tls::{self, Tls},
};
use crate::api::port::{Accepted, Port};

/// A shard holds one.
const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// We ping a quiet client well within this, and a live one answers.
const SILENCE_LIMIT: Duration = Duration::from_mins(1);

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    silence: Pin<Box<Sleep>>,
    /// That of the client's certificate.
    expiry: Option<Pin<Box<Sleep>>>,
    eviction: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// Never ends. Dropping it closes the port.
pub async fn accept(
    listener: TcpListener,
    tls: Option<Tls>,
    accepted: mpsc::UnboundedSender<io::Result<Connection>>,
) {
    let tls = tls.map(Arc::new);
    let mut port = Port::new(listener, MAX_CONNECTIONS);
    loop {
        let Accepted {
            stream,
            address,
            is_proven,
            eviction: evict,
        } = port.accept().await;
        let peer = Peer {
            is_proven,
            ..Peer::default()
        };
        let tls = tls.clone();
        let accepted = accepted.clone();
        tokio::spawn(async move {
            let handshake =
                tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(stream, tls.as_deref(), peer));
            match evict.run_until_cancelled(handshake).await {
                Some(Ok(Ok((io, peer, time_left)))) => {
                    let expiry = time_left.map(|left| Box::pin(tokio::time::sleep(left)));
                    let silence = Box::pin(tokio::time::sleep(HANDSHAKE_TIMEOUT));
                    let eviction = Box::pin(evict.cancelled_owned());
                    let _ = accepted.send(Ok(Connection {
                        io,
                        peer,
                        silence,
                        expiry,
                        eviction,
                    }));
                }
                // A port probe opens and closes, and is not worth a line.
                Some(Ok(Err(error))) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!(peer = %address, %error, "refused a TLS handshake");
                }
                _ => {}
            }
        });
    }
}

/// It also gives the time that the client's certificate has left.
async fn handshake(
    stream: TcpStream,
    tls: Option<&Tls>,
    peer: Peer,
) -> io::Result<(Box<dyn Io>, Peer, Option<Duration>)> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return Ok((Box::new(stream), peer, None));
    };
    let stream = tls.acceptor().accept(stream).await?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    let uris = chain.first().map(tls::uri_names).unwrap_or_default().into();
    let time_left = tls::time_left(chain);
    Ok((Box::new(stream), Peer { uris, ..peer }, time_left))
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl Connection {
    /// Called only when the socket cannot go on, so that a busy connection pays nothing.
    fn stalled<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        if self.eviction.as_mut().poll(context).is_ready()
            || self.silence.as_mut().poll(context).is_ready()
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
        if self
            .expiry
            .as_mut()
            .is_some_and(|expiry| expiry.as_mut().poll(context).is_ready())
        {
            return Poll::Ready(Err(io::ErrorKind::PermissionDenied.into()));
        }
        let Poll::Ready(read) = Pin::new(&mut self.io).poll_read(context, buffer) else {
            return self.stalled(context);
        };
        self.silence.as_mut().reset(Instant::now() + SILENCE_LIMIT);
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
            Poll::Pending => self.stalled(context),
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
