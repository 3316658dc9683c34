//! Serves the metrics port and the admin port, with limits on time, size and connections.

use std::{sync::atomic::Ordering, time::Duration};

use axum::{Router, extract::ConnectInfo};
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;

use super::port::{Accepted, Port};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// A backup of the largest fleet takes about a minute.
const CONNECTION_TIMEOUT: Duration = Duration::from_mins(10);

/// Never returns. Each connection carries one request, so no connection is ever idle.
pub async fn serve(listener: TcpListener, router: Router) {
    let mut port = Port::new(listener, MAX_CONNECTIONS);
    loop {
        let Accepted {
            stream,
            is_proven,
            eviction,
            ..
        } = port.accept().await;
        let routes = TowerToHyperService::new(router.clone());
        let Ok(peer) = stream.peer_addr() else {
            continue;
        };
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            is_proven.store(true, Ordering::Relaxed);
            routes.call(request)
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false);
        let serving = tokio::time::timeout(
            CONNECTION_TIMEOUT,
            builder.serve_connection(TokioIo::new(stream), service),
        );
        tokio::spawn(eviction.run_until_cancelled_owned(serving));
        tokio::task::yield_now().await;
    }
}
