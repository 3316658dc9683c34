//! One sign-in for the whole process, renewed early and after a 401.
//!
//! `osauth` cannot sign in for us, as `crate_limits.rs` shows, so it is lent our token.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use moka::{Expiry, future::Cache};
use openstack::{EndpointFilters, ErrorKind, auth::AuthType};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use tokio::{sync::watch, time::Instant};
use url::Url;

use super::{
    Coordinator, Service,
    credentials::CredentialSource,
    reply::{Reply, parse_time},
};
use crate::{
    activities::Outcome,
    domain::{
        code::Code,
        fault::{Class, Fault},
        ids::Region,
        text,
    },
};

/// A wrong password, sent for each of a thousand operations, would lock the account.
const FAILURE_LASTS: Duration = Duration::from_secs(2);
const CATALOGUE_LASTS: Duration = Duration::from_secs(3);
const DEFAULT_LIFE: Duration = Duration::from_hours(1);

pub struct Keystone {
    client: Client,
    source: CredentialSource,
    coordinator: Arc<dyn Coordinator>,
    token: watch::Sender<Option<Arc<Token>>>,
    /// Callers that ask at once, or soon after, share a sign-in and its outcome.
    latest_sign_in: Cache<(), Outcome<Arc<Token>>>,
}

/// How long the outcome of a sign-in is shared.
struct SignInExpiry;

impl Expiry<(), Outcome<Arc<Token>>> for SignInExpiry {
    fn expire_after_create(
        &self,
        (): &(),
        outcome: &Outcome<Arc<Token>>,
        _: std::time::Instant,
    ) -> Option<Duration> {
        Some(match outcome {
            Ok(token) => CATALOGUE_LASTS.min(token.renew_at.duration_since(Instant::now())),
            Err(_) => FAILURE_LASTS,
        })
    }
}

pub struct Token {
    pub secret: String,
    pub project: String,
    renew_at: Instant,
    expires_at: Instant,
    interface: String,
    catalogue: Vec<Entry>,
}

#[derive(Deserialize)]
struct Body {
    #[serde(default)]
    catalog: Vec<Entry>,
    /// Absent from a token that Nova would refuse anyway.
    #[serde(default)]
    project: Project,
    issued_at: Option<String>,
    expires_at: Option<String>,
}

#[derive(Default, Deserialize)]
struct Project {
    id: String,
}

#[derive(Clone, Deserialize)]
struct Entry {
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

impl Keystone {
    pub fn new(
        client: Client,
        source: CredentialSource,
        coordinator: Arc<dyn Coordinator>,
    ) -> Self {
        Self {
            client,
            source,
            coordinator,
            token: watch::Sender::new(None),
            latest_sign_in: Cache::builder().expire_after(SignInExpiry).build(),
        }
    }

    /// A token that is still good serves while its renewal runs.
    pub async fn token(self: &Arc<Self>) -> Outcome<Arc<Token>> {
        let current = self.token.borrow().clone();
        let Some(token) = current.filter(|token| Instant::now() < token.expires_at) else {
            return self.recent_token().await;
        };
        if Instant::now() >= token.renew_at {
            let keystone = self.clone();
            tokio::spawn(async move { keystone.recent_token().await });
        }
        Ok(token)
    }

    /// A token of the last few seconds. A region that was enabled lately is in no older catalogue.
    pub async fn recent_token(&self) -> Outcome<Arc<Token>> {
        let sign_in = Box::pin(async {
            let token = Arc::new(self.sign_in().await?);
            self.token.send_replace(Some(token.clone()));
            Ok(token)
        });
        self.latest_sign_in.get_with((), sign_in).await
    }

    /// Has no effect if another caller has replaced that token already.
    pub async fn discard(&self, refused: &Arc<Token>) {
        let is_refused = |token: &Arc<Token>| Arc::ptr_eq(token, refused);
        self.token
            .send_modify(|token| drop(token.take_if(|token| is_refused(token))));
        let latest = self.latest_sign_in.get(&()).await;
        if latest.is_some_and(|outcome| outcome.as_ref().is_ok_and(is_refused)) {
            self.latest_sign_in.invalidate(&()).await;
        }
    }

    async fn sign_in(&self) -> Outcome<Token> {
        // The secret may be in the middle of its rotation, so even these faults are tried again.
        let credentials = self
            .source
            .load()
            .map_err(|why| Fault::transient(Code::BadCredentials, why))?;
        self.coordinator.take_turn(Service::Identity).await?;
        let request = self
            .client
            .post(credentials.tokens_url.clone())
            .json(&credentials.request);
        // A second token harms nothing, so no outcome here counts as unknown.
        let reply = Reply::fetch(Service::Identity, request).await.map_err(|fault| match fault.code {
            Code::UntrustedCertificate if credentials.asks_to_skip_verification() => {
                let ours = "the credentials say not to verify it, but that would hand them to anyone on the way";
                Fault::transient(fault.code, format!("{}; {ours}", fault.cause()))
            }
            _ => fault.classed(Class::Transient),
        })?;
        match reply.status {
            StatusCode::TOO_MANY_REQUESTS => {
                self.coordinator
                    .yield_turns(Service::Identity, reply.retry_after())
                    .await
            }
            status if status.is_client_error() => {
                let cause = format!(
                    "Keystone at {} refused our credentials, from {}: {}",
                    credentials.tokens_url,
                    credentials.origin,
                    reply.message()
                );
                return Err(Fault::transient(Code::BadCredentials, cause));
            }
            _ => {}
        }
        let body: Body = reply
            .part("token")
            .map_err(|fault| fault.classed(Class::Transient))?;
        let no_token =
            || Fault::transient(Code::CloudUnavailable, "Keystone's answer has no token");
        let secret = reply.header("x-subject-token").ok_or_else(no_token)?.into();

        // Both times are Keystone's, so our own clock may be wrong.
        let [issued, expires] =
            [&body.issued_at, &body.expires_at].map(|time| parse_time(time.as_ref()?));
        let life = issued
            .zip(expires)
            .map_or(DEFAULT_LIFE, |(from, to)| crate::domain::elapsed(from, to));
        let issued_at = Instant::now();
        let renew_at = issued_at + life.mul_f64(0.8);
        let expires_at = issued_at + life;
        let project = body.project.id;
        // A token for another project must not replace one that works, nor be asked for again at once.
        self.coordinator.check_project(&project).await?;
        Ok(Token {
            secret,
            project,
            renew_at,
            expires_at,
            interface: credentials.interface,
            catalogue: body.catalog,
        })
    }
}

impl Token {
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
            .find(|(name, _)| name.eq_ignore_ascii_case(region.as_str()));
        url.and_then(|(_, url)| Url::parse(url).ok()).filter(|url| !url.cannot_be_a_base()).ok_or_else(|| {
            let others = text::some_of(&self.compute_regions(), 40);
            let cause =
                format!("region {region} has no {service} service in this project; these have compute: {others}");
            Fault::rejected(Code::UnknownRegion, cause)
        })
    }
}

/// Lends one token, for one region, to the `openstack` crate's version discovery.
pub struct Borrowed(pub Arc<Token>, pub Region);

impl fmt::Debug for Borrowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a token for {}", self.1)
    }
}

#[async_trait]
impl AuthType for Borrowed {
    async fn authenticate(
        &self,
        _: &Client,
        request: RequestBuilder,
    ) -> openstack::Result<RequestBuilder> {
        Ok(request.header("x-auth-token", &self.0.secret))
    }

    async fn get_endpoint(
        &self,
        _: &Client,
        service: &str,
        _: &EndpointFilters,
    ) -> openstack::Result<Url> {
        self.0
            .endpoint(service, &self.1)
            .map_err(|fault| openstack::Error::new(ErrorKind::EndpointNotFound, fault.cause()))
    }

    async fn refresh(&self, _: &Client) -> openstack::Result<()> {
        Ok(())
    }
}
