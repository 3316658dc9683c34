//! The gRPC server that shards dial. `docs/contract.md` says how it behaves.

pub mod client;
mod codec;
mod connections;
mod health;
mod identity;
mod intake;
mod list_body;
mod observe;
pub mod paging;
mod service;
pub mod tls;
pub mod wire;

use std::{sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
};
use tokio_util::sync::CancellationToken;
use tonic::{body::Body, service::Routes, transport::Server};
use tower::ServiceBuilder;

use self::{
    health::{keep_reporting_health, report_health},
    intake::Intake,
    list_body::ListBody,
    tls::Tls,
    wire::capacity_provider_server::CapacityProviderServer,
};
pub use self::{
    identity::{Access, shard_id_from_uris},
    observe::{Observer, go_name},
    service::Provider,
};
use crate::domain::ids::ShardId;

/// Well past the limits in `domain::call`, so that an oversized call learns which limit it broke.
const MAX_MESSAGE_BYTES: usize = 24 << 20;
/// A client queues any further calls by itself.
const MAX_STREAMS: u32 = 512;
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How long a handshake that began before the port closed may still take.
const LAST_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// Once every call has been answered, how long clients get to read the answers and go.
const LINGER: Duration = Duration::from_secs(5);

pub enum Listener {
    Tcp(TcpListener),
    /// The simulation's stand-in for the network.
    #[cfg(test)]
    InMemory(mpsc::UnboundedReceiver<tokio::io::DuplexStream>),
}

pub struct GrpcPort {
    pub listener: Listener,
    /// The shard whose own address this is.
    pub shard: Option<ShardId>,
}

pub struct ServerOptions {
    pub ports: Vec<GrpcPort>,
    pub tls: Option<Arc<Tls>>,
    pub has_reflection: bool,
    /// Cancelled when the port must close. Calls in flight are finished first.
    pub close: CancellationToken,
}

pub async fn serve(provider: Provider, listening: ServerOptions) -> anyhow::Result<()> {
    let ServerOptions {
        ports,
        tls,
        has_reflection,
        close,
    } = listening;
    let api = provider.api.clone();
    let in_flight = provider.observer.in_flight.clone();
    let (reporter, health_service) = tonic_health::server::health_reporter();
    let service =
        CapacityProviderServer::new(provider).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut routes = Routes::new(service).add_service(health_service);
    if has_reflection {
        routes = with_reflection(routes)?;
    }

    let shared_bytes = Arc::new(Semaphore::new(intake::SHARED_BYTES));
    let bodies = ServiceBuilder::new()
        .map_request(move |request| Intake::wrap(request, shared_bytes.clone()))
        .map_response(|mut response: http::Response<Body>| {
            match response.extensions_mut().remove::<ListBody>() {
                Some(list) => response.map(|_| Body::new(list)),
                None => response,
            }
        });
    let server = Server::builder()
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(PING_INTERVAL));

    // The stream of connections ends once the port is closed and the last handshake is over. Only
    // then are clients told to dial again, so this process cannot take that connection and drop it.
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let incoming = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
    let stalled_handshakes_end = async {
        close.cancelled().await;
        tokio::time::sleep(LAST_HANDSHAKE_TIMEOUT).await;
    };
    report_health(&api, &reporter).await;
    let serving = server
        .layer(bodies)
        .add_routes(routes)
        .serve_with_incoming_shutdown(incoming, stalled_handshakes_end);
    let lingering = async {
        let accept = move |port| connections::accept(port, tls.clone(), sender.clone());
        let accepting: Vec<_> = ports.into_iter().map(accept).collect();
        close
            .run_until_cancelled(futures::future::join_all(accepting))
            .await;
        in_flight.close();
        in_flight.wait().await;
        tokio::time::sleep(LINGER).await;
        in_flight.wait().await;
    };
    tokio::select! {
        served = serving => Ok(served?),
        () = lingering => Ok(()),
        () = keep_reporting_health(&api, &reporter) => Ok(()),
    }
}

fn with_reflection(routes: Routes) -> anyhow::Result<Routes> {
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(wire::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(routes
        .add_service(builder().build_v1()?)
        .add_service(builder().build_v1alpha()?))
}
