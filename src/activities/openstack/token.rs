//! A Keystone token, and the catalogue of endpoints that comes with it.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use openstack::{EndpointFilters, ErrorKind, auth::AuthType};
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use tokio::{sync::OnceCell, time::Instant};
use url::Url;

use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region, text},
};

const MAX_REGIONS_SHOWN: usize = 40;

pub struct Token {
    pub secret: String,
    pub project: String,
    pub holder: Holder,
    /// Just before the credentials were read.
    pub asked_at: Instant,
    /// When its credential took the place of another, if this process has seen that.
    pub credential_changed_at: Option<Instant>,
    /// Keystone is asked once for each token.
    pub application_expiry: OnceCell<Option<String>>,
    pub renew_at: Instant,
    pub expires_at: Instant,
    pub interface: String,
    pub catalogue: Vec<CatalogueEntry>,
}

/// Whose token it is, as Keystone says.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub user: User,
    pub application_credential: Option<ApplicationCredential>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub id: String,
    pub name: String,
    pub password_expires_at: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ApplicationCredential {
    pub id: String,
    pub name: String,
}

impl Holder {
    pub fn in_words(&self) -> String {
        text::scrub(&match &self.application_credential {
            Some(ApplicationCredential { id, name }) => {
                format!("application credential {name} ({id})")
            }
            None => format!("user {}", self.user.name),
        })
    }
}

#[derive(Clone, Deserialize)]
pub struct CatalogueEntry {
    #[serde(rename = "type")]
    service: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Clone, Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    url: String,
}

impl Token {
    /// The region and the URL of each endpoint of a service.
    fn endpoints(&self, service: &str) -> impl Iterator<Item = (&str, &str)> {
        let entries = self
            .catalogue
            .iter()
            .filter(move |entry| entry.service == service);
        let endpoints = entries
            .flat_map(|entry| &entry.endpoints)
            .filter(|endpoint| endpoint.interface == self.interface);
        endpoints.filter_map(|endpoint| Some((endpoint.region.as_deref()?, endpoint.url.as_str())))
    }

    pub fn compute_regions(&self) -> Vec<&str> {
        let mut regions: Vec<_> = self
            .endpoints("compute")
            .map(|(region, _)| region)
            .collect();
        regions.sort_unstable();
        regions
    }

    pub fn endpoint(&self, service: &str, region: &Region) -> Outcome<Url> {
        let url = self
            .endpoints(service)
            .find(|(name, _)| name.eq_ignore_ascii_case(region.as_str()))
            .and_then(|(_, url)| Url::parse(url).ok());
        if let Some(url) = url
            && !url.cannot_be_a_base()
        {
            return Ok(url);
        }
        let others = text::list_up_to(&self.compute_regions(), MAX_REGIONS_SHOWN);
        let cause = format!(
            "region {region} has no {service} service in this project; these have compute: {others}"
        );
        Err(Fault::rejected(Code::UnknownRegion, cause))
    }
}

/// Lends one token, for one region, to the `openstack` crate's version discovery.
pub struct TokenAuth {
    pub token: Arc<Token>,
    pub region: Region,
}

impl fmt::Debug for TokenAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a token for {}", self.region)
    }
}

#[async_trait]
impl AuthType for TokenAuth {
    async fn authenticate(
        &self,
        _: &Client,
        request: RequestBuilder,
    ) -> openstack::Result<RequestBuilder> {
        Ok(request.header("x-auth-token", &self.token.secret))
    }

    async fn get_endpoint(
        &self,
        _: &Client,
        service: &str,
        _: &EndpointFilters,
    ) -> openstack::Result<Url> {
        self.token
            .endpoint(service, &self.region)
            .map_err(|fault| openstack::Error::new(ErrorKind::EndpointNotFound, fault.cause()))
    }

    async fn refresh(&self, _: &Client) -> openstack::Result<()> {
        Ok(())
    }
}
