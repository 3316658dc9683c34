//! The shard's side of the wire, for the client subcommands, the model shard and the benchmarks.

use tonic::{Status, transport::Channel};

use super::wire::{self, capacity_provider_client::CapacityProviderClient};
use crate::domain::call::{Call, Request, Token};

/// What a real shard accepts.
pub const MAX_LIST_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Client(CapacityProviderClient<Channel>);

impl Client {
    pub fn new(channel: Channel) -> Self {
        Self(CapacityProviderClient::new(channel).max_decoding_message_size(MAX_LIST_BYTES))
    }

    pub async fn call(&self, call: Call) -> Result<wire::TransitionAck, Status> {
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
        let mut client = self.0.clone();
        let reply = client.get(wire::MachineRef { id: id.into() }).await?;
        Ok(reply.into_inner())
    }

    pub async fn list(&self, filter: wire::ListFilter) -> Result<wire::MachineList, Status> {
        Ok(self.0.clone().list(filter).await?.into_inner())
    }
}
