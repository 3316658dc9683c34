//! Sends a request: to the right endpoint, with a token, in its turn, and not into a dead region.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use moka::future::Cache;
use openstack::session::Session;
use osauth::{
    ApiVersion,
    services::{COMPUTE, IMAGE, NETWORK, VersionedService},
};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use tokio::time::Instant;
use url::Url;

use super::{
    Coordinator, Service, client,
    credentials::CredentialSource,
    keystone::{Borrowed, Keystone, Token},
    reply::Reply,
};
use crate::{
    activities::Outcome,
    domain::{code::Code, fault::Fault, ids::Region},
};

/// A service that has given no good answer for this long gets one request at a time,
/// so that its operations use neither the workers nor the budget that other regions need.
pub const SILENCE: Duration = Duration::from_secs(5);
const MICROVERSION_LASTS: Duration = Duration::from_hours(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Transport {
    client: Client,
    keystone: Arc<Keystone>,
    coordinator: Arc<dyn Coordinator>,
    endpoints: Mutex<HashMap<(Service, Region), Endpoint>>,
    newest_microversions: Cache<Region, Option<ApiVersion>>,
}

#[derive(Default)]
struct Endpoint {
    discovered: Option<Url>,

    /// Since when requests have gone out with no good answer coming back.
    silent_since: Option<Instant>,
    /// When the latest probe was sent. It is still out while its sender holds the other end.
    probe: Option<(Instant, Weak<()>)>,
    latest_fault: Option<Fault>,
}

impl Endpoint {
    fn is_silent(&self) -> bool {
        self.silent_since
            .is_some_and(|since| since.elapsed() >= SILENCE)
    }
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
            newest_microversions: Cache::builder().time_to_live(MICROVERSION_LASTS).build(),
        })
    }

    /// Every request begins here, so none reaches another project.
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
            let mut url = self.root(service, region, &token).await?;
            url.path_segments_mut()
                .expect("endpoints are bases")
                .pop_if_empty()
                .extend(path);
            let request = self
                .client
                .request(method.clone(), url)
                .header("x-auth-token", &token.secret);

            let _probe = self.admit_request(service, region)?;
            self.coordinator.take_turn(service).await?;
            self.endpoint(service, region, |endpoint| {
                *endpoint.silent_since.get_or_insert_with(Instant::now)
            });
            let reply = Reply::fetch(
                service,
                finish(request.header("accept", "application/json")),
            )
            .await;
            self.note(service, region, &reply);

            let reply = reply?;
            match reply.status {
                StatusCode::TOO_MANY_REQUESTS => {
                    self.coordinator
                        .yield_turns(service, reply.retry_after())
                        .await
                }
                // A request that was refused a token has done nothing, so even a launch may be sent again.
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

    /// `None` if the region's Nova has none.
    pub async fn newest_microversion(&self, region: &Region) -> Outcome<Option<ApiVersion>> {
        let nova = Service::Compute;
        let discover = Box::pin(async {
            let token = self.token_for(nova, region).await?;
            let session = self.session(nova, region, &token).await?;
            let versions = session.get_api_versions(COMPUTE).await;
            let versions = versions.map_err(|error| undiscovered(nova, &error))?;
            Ok(versions.map(|(_oldest, newest)| newest))
        });
        let newest = self
            .newest_microversions
            .try_get_with_by_ref(region, discover)
            .await;
        newest.map_err(Arc::unwrap_or_clone)
    }

    /// A catalogue usually gives Nova's URL with its version, and the others' without.
    async fn root(&self, service: Service, region: &Region, token: &Arc<Token>) -> Outcome<Url> {
        let listed = token.endpoint(service.catalogue_type(), region)?;
        if service == Service::Compute
            && listed
                .path()
                .split('/')
                .any(|part| matches!(part, "v2" | "v2.1"))
        {
            return Ok(listed);
        }
        if let Some(url) = self.endpoint(service, region, |endpoint| endpoint.discovered.clone()) {
            return Ok(url);
        }
        let (session, nowhere) = (self.session(service, region, token).await?, None::<&str>);
        let discovered = match service {
            Service::Compute => session.get_endpoint(COMPUTE, nowhere).await,
            Service::Image => session.get_endpoint(IMAGE, nowhere).await,
            _ => session.get_endpoint(NETWORK, nowhere).await,
        };
        let discovered = discovered.map_err(|error| undiscovered(service, &error))?;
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
        self.endpoint(service, region, |endpoint| {
            endpoint.discovered = Some(url.clone())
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
        self.coordinator.take_turn(service).await?;
        let session =
            Session::new_with_client(self.client.clone(), Borrowed(token.clone(), region.clone()))
                .await;
        session.map_err(|error| undiscovered(service, &error))
    }

    fn endpoint<T>(
        &self,
        service: Service,
        region: &Region,
        read: impl FnOnce(&mut Endpoint) -> T,
    ) -> T {
        let mut endpoints = self
            .endpoints
            .lock()
            .expect("no holder of this lock panics");
        read(endpoints.entry((service, region.clone())).or_default())
    }

    /// Whether the service has given no good answer for [`SILENCE`].
    pub fn is_silent(&self, service: Service, region: &Region) -> bool {
        self.endpoint(service, region, |endpoint| endpoint.is_silent())
    }

    fn admit_request(&self, service: Service, region: &Region) -> Outcome<Option<Arc<()>>> {
        self.endpoint(service, region, |endpoint| {
            if !endpoint.is_silent() {
                return Ok(None);
            }
            if endpoint
                .probe
                .as_ref()
                .is_none_or(|(at, out)| at.elapsed() >= PROBE_INTERVAL && out.strong_count() == 0)
            {
                let out = Arc::default();
                endpoint.probe = Some((Instant::now(), Arc::downgrade(&out)));
                return Ok(Some(out));
            }
            let unanswered = format!("{service} in {region} is not answering");
            Err(Fault::transient(
                Code::CloudUnavailable,
                endpoint
                    .latest_fault
                    .as_ref()
                    .map_or(&*unanswered, Fault::cause),
            ))
        })
    }

    fn note(&self, service: Service, region: &Region, reply: &Outcome<Reply>) {
        self.endpoint(service, region, |endpoint| {
            endpoint.latest_fault = match reply {
                Ok(reply) if reply.status.is_server_error() => Some(reply.fault()),
                Ok(_) => None,
                Err(fault) => Some(fault.clone()),
            };
            if endpoint.latest_fault.is_none() {
                endpoint.silent_since = None;
            }
        });
    }
}

fn undiscovered(service: Service, error: &openstack::Error) -> Fault {
    Fault::transient(
        Code::CloudUnavailable,
        format!("{service} did not give its versions: {error}"),
    )
}

pub fn at_microversion(request: RequestBuilder, version: ApiVersion) -> RequestBuilder {
    let (name, value) = COMPUTE.get_version_header(version);
    request.header(name, value)
}
