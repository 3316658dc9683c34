//! The shard's side of the wire, for the client subcommands, the model shard and the benchmarks.

use std::error::Error;

use tonic::{Status, transport::Channel};

use super::wire::{self, capacity_provider_client::CapacityProviderClient};
use crate::domain::call::{Call, Request, Token};

/// What a real shard accepts.
pub const MAX_LIST_BYTES: usize = 256 << 20;

/// Bounds the tries of a call that never gets a connection.
const MAX_RESENDS: usize = 3;

#[derive(Clone)]
pub struct Client(CapacityProviderClient<Channel>);

impl Client {
    pub fn new(channel: Channel) -> Self {
        Self(CapacityProviderClient::new(channel).max_decoding_message_size(MAX_LIST_BYTES))
    }

    pub async fn call(&self, call: Call) -> Result<wire::TransitionAck, Status> {
        resend_until_begun(|| self.call_once(call.clone())).await
    }

    async fn call_once(&self, call: Call) -> Result<wire::TransitionAck, Status> {
        let mut client = self.0.clone();
        let machine_id = call.machine.to_string();
        let Token {
            shard: shard_id,
            epoch: shard_epoch,
            sequence: sequence_number,
        } = call.token.unwrap_or(Token {
            shard: String::new(),
            epoch: 0,
            sequence: 0,
        });
        macro_rules! message {
            ($name:ident { $($more:tt)* }) => {
                wire::$name { machine_id, shard_id, shard_epoch, sequence_number, $($more)* }
            };
        }
        let reply = match call.request {
            Request::Create => client.create(message!(CreateRequest {})).await,
            Request::Configure { binding, blob } => {
                let message = message!(ConfigureRequest {
                    cluster_id: binding.cluster.to_string(),
                    shard_metadata: binding.metadata,
                    bootstrap_blob: blob.0
                });
                client.configure(message).await
            }
            Request::Drain { grace_seconds } => {
                let message = message!(DrainRequest {
                    grace_period_seconds: grace_seconds
                });
                client.drain(message).await
            }
            Request::Delete => client.delete(message!(DeleteRequest {})).await,
        };
        Ok(reply?.into_inner())
    }

    pub async fn get(&self, id: &str) -> Result<wire::Machine, Status> {
        let get = || async { self.0.clone().get(wire::MachineRef { id: id.into() }).await };
        Ok(resend_until_begun(get).await?.into_inner())
    }

    pub async fn list(&self, filter: wire::ListFilter) -> Result<wire::MachineList, Status> {
        let list = || async { self.0.clone().list(filter.clone()).await };
        Ok(resend_until_begun(list).await?.into_inner())
    }
}

/// gRPC's transparent retry. A real shard's library, grpc-go, always does it, and tonic never does.
/// As there, a call that a server turned away is sent again only if that was its first try.
async fn resend_until_begun<T, F>(send: impl Fn() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<T, Status>>,
{
    for resends in 0..MAX_RESENDS {
        match send().await {
            Err(status) if was_never_sent(&status) => {}
            Err(status) if resends == 0 && was_turned_away(&status) => {}
            answer => return answer,
        }
    }
    send().await
}

fn was_never_sent(status: &Status) -> bool {
    find_cause(status).is_some_and(hyper::Error::is_canceled)
}

/// h2 gives the server's GOAWAY only to streams after the last one that the server took.
fn was_turned_away(status: &Status) -> bool {
    find_cause::<h2::Error>(status).is_some_and(|error| error.is_go_away() && error.is_remote())
}

fn find_cause<E: Error + 'static>(status: &Status) -> Option<&E> {
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref())
}
