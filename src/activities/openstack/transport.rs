//! Sends a request: to the right endpoint, with a token, in its turn, and not into a dead region.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use moka::future::Cache;
use openstack::session::Session;
use osauth::{
    ApiVersion,
    services::{COMPUTE, IMAGE, NETWORK, VersionedService},
};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use url::Url;

use super::{
    Coordinator, Service, client,
    credentials::CredentialSource,
    endpoint::Endpoint,
    keystone::Keystone,
    reply::Reply,
    token::{Token, TokenAuth},
};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region},
};

const MICROVERSION_TTL: Duration = Duration::from_hours(1);

pub struct Transport {
    client: Client,
    pub keystone: Arc<Keystone>,
    coordinator: Arc<dyn Coordinator>,
    endpoints: Mutex<HashMap<(Service, Region), Endpoint>>,
    newest_microversions: Cache<Region, Option<ApiVersion>>,
}

impl Transport {
    pub fn new(
        source: CredentialSource,
        coordinator: Arc<dyn Coordinator>,
    ) -> Result<Self, String> {
        let client = client::build(&source.load()?)?;
        let keystone = Arc::new(Keystone::new(client.clone(), source, coordinator.clone()));
        Ok(Self {
            client,
            keystone,
            coordinator,
            endpoints: Mutex::default(),
            newest_microversions: Cache::builder().time_to_live(MICROVERSION_TTL).build(),
        })
    }

    /// Every request begins here, so no request reaches another project.
    pub async fn token(&self) -> Outcome<Arc<Token>> {
        let token = self.keystone.token().await?;
        let checked = self.coordinator.check_project(&token.project).await;
        // The next sign-in reads the credentials again, which may have been put right.
        if checked
            .as_ref()
            .is_err_and(|fault| fault.code == Code::WrongProject)
        {
            self.keystone.discard(&token).await;
        }
        checked.map(|()| token)
    }

    pub async fn recent_token(&self) -> Outcome<Arc<Token>> {
        self.keystone.recent_token().await?;
        self.token().await
    }

    async fn token_for(&self, service: Service, region: &Region) -> Outcome<Arc<Token>> {
        let token = self.token().await?;
        if token.endpoint(service.catalogue_type(), region).is_ok() {
            Ok(token)
        } else {
            self.recent_token().await
        }
    }

    pub async fn get(
        &self,
        service: Service,
        region: &Region,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Outcome<Reply> {
        self.send(service, region, Method::GET, path, |request| {
            request.query(query)
        })
        .await
    }

    /// Each part of `path` is one segment, whatever it holds.
    pub async fn send(
        &self,
        service: Service,
        region: &Region,
        method: Method,
        path: &[&str],
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Outcome<Reply> {
        let mut is_second_try = false;
        loop {
            let token = self.token_for(service, region).await?;
            let mut url = self.root_url(service, region, &token).await?;
            url.path_segments_mut()
                .expect("endpoints are bases")
                .pop_if_empty()
                .extend(path);
            let request = self
                .client
                .request(method.clone(), url)
                .header("x-auth-token", &token.secret);

            let _probe_guard = self.with_endpoint(service, region, |endpoint| {
                endpoint.admit_request(service, region)
            })?;
            self.coordinator.wait_for_rate_limit(service).await?;
            self.with_endpoint(service, region, Endpoint::record_request);
            let request = finish(request.header("accept", "application/json"));
            let reply = Reply::fetch(service, request).await;
            self.with_endpoint(service, region, |endpoint| endpoint.record_reply(&reply));

            let reply = reply?;
            match reply.status {
                StatusCode::TOO_MANY_REQUESTS => {
                    self.coordinator
                        .report_throttled(service, reply.retry_after())
                        .await
                }
                // The service has done nothing, so even a launch may be sent again.
                StatusCode::UNAUTHORIZED if !is_second_try => {
                    self.keystone.discard(&token).await;
                    is_second_try = true;
                    continue;
                }
                _ => {}
            }
            return Ok(reply);
        }
    }

    /// `None` if the region's Nova has no microversions.
    pub async fn newest_microversion(&self, region: &Region) -> Outcome<Option<ApiVersion>> {
        let nova = Service::Compute;
        let discover = Box::pin(async {
            let token = self.token_for(nova, region).await?;
            let session = self.session(nova, region, &token).await?;
            let versions = session.get_api_versions(COMPUTE).await;
            let versions = versions.map_err(|error| discovery_fault(nova, &error))?;
            Ok(versions.map(|(_oldest, newest)| newest))
        });
        let newest = self
            .newest_microversions
            .try_get_with_by_ref(region, discover)
            .await;
        newest.map_err(Arc::unwrap_or_clone)
    }

    /// A catalogue usually gives Nova's URL with its version, and the others' without.
    async fn root_url(
        &self,
        service: Service,
        region: &Region,
        token: &Arc<Token>,
    ) -> Outcome<Url> {
        let listed = token.endpoint(service.catalogue_type(), region)?;
        let has_version = listed
            .path()
            .split('/')
            .any(|part| matches!(part, "v2" | "v2.1"));
        if service == Service::Compute && has_version {
            return Ok(listed);
        }
        let known = self.with_endpoint(service, region, |endpoint| endpoint.discovered_url.clone());
        if let Some(url) = known {
            return Ok(url);
        }
        let session = self.session(service, region, token).await?;
        let no_path = None::<&str>;
        let discovered = match service {
            Service::Compute => session.get_endpoint(COMPUTE, no_path).await,
            Service::Image => session.get_endpoint(IMAGE, no_path).await,
            _ => session.get_endpoint(NETWORK, no_path).await,
        };
        let discovered = discovered.map_err(|error| discovery_fault(service, &error))?;
        // Behind a proxy, a service may name itself by an inner address.
        let version = discovered
            .path()
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let mut url = listed;
        if !url.path().trim_end_matches('/').ends_with(version) {
            url.path_segments_mut()
                .expect("endpoints are bases")
                .pop_if_empty()
                .push(version);
        }
        self.with_endpoint(service, region, |endpoint| {
            endpoint.discovered_url = Some(url.clone())
        });
        Ok(url)
    }

    async fn session(
        &self,
        service: Service,
        region: &Region,
        token: &Arc<Token>,
    ) -> Outcome<Session> {
        token.endpoint(service.catalogue_type(), region)?;
        self.coordinator.wait_for_rate_limit(service).await?;
        let auth = TokenAuth {
            token: token.clone(),
            region: region.clone(),
        };
        let session = Session::new_with_client(self.client.clone(), auth).await;
        session.map_err(|error| discovery_fault(service, &error))
    }

    fn with_endpoint<T>(
        &self,
        service: Service,
        region: &Region,
        action: impl FnOnce(&mut Endpoint) -> T,
    ) -> T {
        let mut endpoints = self
            .endpoints
            .lock()
            .expect("no holder of this lock panics");
        action(endpoints.entry((service, region.clone())).or_default())
    }

    /// Whether the service has given no good answer for `SILENCE_TIMEOUT`.
    pub fn is_silent(&self, service: Service, region: &Region) -> bool {
        self.with_endpoint(service, region, |endpoint| endpoint.is_silent())
    }
}

fn discovery_fault(service: Service, error: &openstack::Error) -> Fault {
    Fault::transient(
        Code::CloudUnavailable,
        format!("{service} did not give its versions: {error}"),
    )
}

pub fn at_microversion(request: RequestBuilder, version: ApiVersion) -> RequestBuilder {
    let (name, value) = COMPUTE.get_version_header(version);
    request.header(name, value)
}
