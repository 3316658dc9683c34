//! The gRPC server that shards dial. `docs/contract.md` says how it behaves.

pub mod client;
mod codec;
mod connections;
mod identity;
mod intake;
mod list_body;
mod observe;
mod paging;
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
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::ServiceBuilder;

pub use self::{
    identity::{Access, shard_named_by},
    observe::{Observer, go_name},
    service::Provider,
};
use self::{
    intake::Intake,
    list_body::ListBody,
    tls::Tls,
    wire::capacity_provider_server::{CapacityProviderServer, SERVICE_NAME},
};
use super::ApiContext;

/// Well past the limits in `domain::call`, so that a call over those is told which one.
const MAX_MESSAGE_BYTES: usize = 24 << 20;
/// A client queues any more by itself.
const MAX_STREAMS: u32 = 512;
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Once every call has been answered, how long clients get to read the answers and go.
const LINGER: Duration = Duration::from_secs(5);

pub struct Listening {
    pub listener: TcpListener,
    pub tls: Option<Tls>,
    pub has_reflection: bool,
    /// Cancelled when the port must close. Calls in flight are finished first.
    pub close: CancellationToken,
}

pub async fn serve(
    provider: Provider,
    Listening {
        listener,
        tls,
        has_reflection,
        close,
    }: Listening,
) -> anyhow::Result<()> {
    let api = provider.api.clone();
    let in_flight = provider.observer.in_flight.clone();
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut routes = Routes::new(
        CapacityProviderServer::new(provider).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
    .add_service(health);
    if has_reflection {
        let described = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(wire::DESCRIPTOR);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        routes = routes
            .add_service(described().build_v1()?)
            .add_service(described().build_v1alpha()?);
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

    // The stream of connections ends once the port is closed and the last handshake is over.
    let (accepted, mut connections) = mpsc::unbounded_channel();
    let connections = futures::stream::poll_fn(move |context| connections.poll_recv(context));
    report_health(&api, &reporter).await;
    let serving = server
        .layer(bodies)
        .add_routes(routes)
        .serve_with_incoming_shutdown(connections, close.cancelled());
    let lingering = async {
        close
            .run_until_cancelled(connections::accept(listener, tls, accepted))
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

async fn report_health(api: &ApiContext, reporter: &HealthReporter) -> bool {
    let is_ready = api.why_not_ready().is_none();
    for service in ["", SERVICE_NAME] {
        reporter
            .set_service_status(
                service,
                if is_ready {
                    ServingStatus::Serving
                } else {
                    ServingStatus::NotServing
                },
            )
            .await;
    }
    is_ready
}

async fn keep_reporting_health(api: &ApiContext, reporter: &HealthReporter) {
    let mut status_receiver = api.status_receiver.clone();
    loop {
        let was_ready = report_health(api, reporter).await;
        while api.why_not_ready().is_none() == was_ready {
            if api
                .stopping
                .run_until_cancelled(status_receiver.changed())
                .await
                .is_none_or(|changed| changed.is_err())
            {
                report_health(api, reporter).await;
                return std::future::pending().await;
            }
        }
    }
}
