//! The OpenStack services that we call, and the limits that their callers share.

use std::time::Duration;

use async_trait::async_trait;

use crate::activities::Outcome;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Service {
    #[strum(serialize = "Keystone")]
    Identity,
    /// It gives a service account the token that Keystone takes.
    #[strum(serialize = "OpenID")]
    OpenId,
    #[strum(serialize = "Nova")]
    Compute,
    #[strum(serialize = "Glance")]
    Image,
    #[strum(serialize = "Neutron")]
    Network,
}

impl Service {
    pub(super) fn catalogue_type(self) -> &'static str {
        match self {
            Self::Identity | Self::OpenId => "identity",
            Self::Compute => "compute",
            Self::Image => "image",
            Self::Network => "network",
        }
    }
}

/// Guards what all the processes of one store share: the project and the rate limits.
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// Fails if the store's servers are in another project.
    async fn check_project(&self, project: &str) -> Outcome;
    /// Waits until one request may be sent.
    async fn wait_for_rate_limit(&self, service: Service) -> Outcome;
    /// Reports that the service answered 429.
    async fn report_throttled(&self, service: Service, retry_after: Option<Duration>);
}
