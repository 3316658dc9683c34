//! The client for Keystone, Nova, Glance and Neutron. Start reading at `cloud.rs`.

mod checks;
mod client;
mod cloud;
#[cfg(test)]
mod crate_limits;
pub mod credentials;
mod endpoint;
mod keystone;
mod launch;
mod lookup;
mod lookup_cache;
pub mod metadata;
mod networks;
mod pages;
mod rebuild;
mod reply;
mod resources;
mod security_groups;
mod server_reads;
mod servers;
mod service;
mod service_account;
mod setup;
mod token;
mod transport;
pub mod user_data;

use std::sync::Arc;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::time::Instant;

pub use self::{
    credentials::CredentialSource,
    service::{Coordinator, Service},
    user_data::UserData,
};
use self::{lookup_cache::LookupCache, reply::Reply, transport::Transport};
use super::{Outcome, host_key::HostKeyPair};
use crate::domain::{
    Millis,
    access::{CloudCredential, Expiry},
    code::Code,
    fault::Fault,
    ids::Region,
    machine_spec::MachineSpec,
    millis,
};

/// How servers are launched, where their offering does not say.
#[derive(Clone, Default)]
pub struct Defaults {
    pub image: Option<String>,
    /// `None` for the project's own default.
    pub network: Option<String>,
    pub key_name: Option<String>,
    pub user_data: UserData,
}

pub struct OpenStack {
    transport: Transport,
    defaults: Defaults,
    lookup_cache: LookupCache,
}

impl OpenStack {
    /// Checks that the credentials are complete. The first request signs in.
    pub fn new(
        source: CredentialSource,
        defaults: Defaults,
        coordinator: Arc<dyn Coordinator>,
    ) -> Result<Self, String> {
        Ok(Self {
            transport: Transport::new(source, coordinator)?,
            defaults,
            lookup_cache: LookupCache::default(),
        })
    }

    /// The credential that our token is for. `now` is the time on the store's clock.
    pub fn credential_in_use(&self, now: Millis) -> Option<CloudCredential> {
        let token = self.transport.keystone.current_token()?;
        let on_that_clock = |time: Instant| now.saturating_sub(millis(time.elapsed()));
        Some(CloudCredential {
            name: token.holder.in_words(),
            signed_in_at: on_that_clock(token.asked_at),
            changed_at: token.credential_changed_at.map(on_that_clock),
        })
    }

    pub async fn sign_in_again(&self) -> Outcome {
        self.transport.keystone.sign_in_again().await
    }

    pub async fn expiries(&self) -> Vec<Expiry> {
        self.transport.keystone.expiries().await
    }

    async fn nova(
        &self,
        region: &Region,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Outcome<Reply> {
        let with_body = |request: RequestBuilder| match &body {
            Some(body) => request.json(body),
            None => request,
        };
        self.transport
            .send(Service::Compute, region, method, path, with_body)
            .await
    }

    /// The offering's user data, or else the default.
    fn user_data_of(&self, spec: &MachineSpec) -> Outcome<UserData> {
        match spec.launch_options.user_data.as_deref() {
            Some(path) => {
                UserData::read(path).map_err(|why| Fault::rejected(Code::BadUserData, why))
            }
            None => Ok(self.defaults.user_data.clone()),
        }
    }

    /// In base64, as Nova takes it.
    fn encode_user_data(&self, spec: &MachineSpec, host_key: &HostKeyPair) -> Outcome<String> {
        Ok(self.user_data_of(spec)?.encode(host_key))
    }
}
