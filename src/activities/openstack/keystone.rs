//! One sign-in for the whole process, renewed early and after a 401.
//!
//! `osauth` cannot sign in for us, as `crate_limits.rs` shows, so we lend it our token.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use moka::{Entry, future::Cache, ops::compute::Op};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{OnceCell, watch},
    time::Instant,
};

use super::{
    Coordinator, Service,
    credentials::{CredentialSource, Credentials},
    reply::{Reply, parse_time},
    service_account,
    token::{CatalogueEntry, Holder, Token},
};
use crate::{
    activities::Outcome,
    domain::{
        Millis,
        access::Expiry,
        code::Code,
        elapsed,
        fault::{Class, Fault},
        offering::short_hash,
    },
};

/// A wrong password, sent for each of a thousand operations, would lock the account.
const FAILURE_TTL: Duration = Duration::from_secs(2);
const CATALOGUE_TTL: Duration = Duration::from_secs(3);
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
/// A token is renewed after this share of its lifetime.
const RENEW_AFTER: f64 = 0.8;

pub struct Keystone {
    client: Client,
    source: CredentialSource,
    coordinator: Arc<dyn Coordinator>,
    token: watch::Sender<Option<Arc<Token>>>,
    /// Callers that ask at once, or soon after, share a sign-in and its outcome.
    latest_sign_in: Cache<(), Outcome<Arc<Token>>>,
    last_used: Mutex<Option<UsedCredential>>,
}

/// Tells a new secret from the old one, even under the same name. It never leaves this process.
struct UsedCredential {
    digest: String,
    /// When it took the place of another.
    changed_at: Option<Instant>,
}

/// How long the outcome of a sign-in is shared.
struct SignInExpiry;

impl moka::Expiry<(), Outcome<Arc<Token>>> for SignInExpiry {
    fn expire_after_create(
        &self,
        (): &(),
        outcome: &Outcome<Arc<Token>>,
        _: std::time::Instant,
    ) -> Option<Duration> {
        Some(match outcome {
            Ok(token) => CATALOGUE_TTL.min(token.renew_at.duration_since(Instant::now())),
            Err(_) => FAILURE_TTL,
        })
    }
}

#[derive(Deserialize)]
struct TokenBody {
    #[serde(default)]
    catalog: Vec<CatalogueEntry>,
    /// Absent from a token that Nova would refuse anyway.
    #[serde(default)]
    project: Project,
    #[serde(flatten)]
    holder: Holder,
    issued_at: Option<String>,
    expires_at: Option<String>,
}

#[derive(Default, Deserialize)]
struct Project {
    id: String,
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
            last_used: Mutex::default(),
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

    /// The token in use, if there is one. It causes no sign-in.
    pub fn current_token(&self) -> Option<Arc<Token>> {
        self.token.borrow().clone()
    }

    /// The token in use goes on serving if this fails.
    pub async fn sign_in_again(&self) -> Outcome {
        self.latest_sign_in.invalidate(&()).await;
        self.recent_token().await.map(drop)
    }

    /// Of the credential in use, and of the TLS files that go with it. What cannot be read is left out.
    pub async fn expiries(&self) -> Vec<Expiry> {
        let Ok(credentials) = self.source.load() else {
            return Vec::new();
        };
        let mut expiries = credentials.certificate_expiries();
        if let Some(token) = self.current_token()
            && let Some(at) = self.credential_expiry(&token, &credentials).await
        {
            expiries.push(Expiry {
                what: format!("the cloud credential of {}", token.holder.in_words()),
                at,
            });
        }
        expiries
    }

    async fn credential_expiry(&self, token: &Token, credentials: &Credentials) -> Option<Millis> {
        let holder = &token.holder;
        let time = match &holder.application_credential {
            Some(application) => {
                let fetch = || self.fetch_expiry(token, &application.id, credentials);
                token.application_expiry.get_or_try_init(fetch).await.ok()?
            }
            None => &holder.user.password_expires_at,
        };
        parse_time(time.as_deref()?)
    }

    /// A token does not say when its application credential expires.
    async fn fetch_expiry(
        &self,
        token: &Token,
        id: &str,
        credentials: &Credentials,
    ) -> Outcome<Option<String>> {
        let mut url = credentials.tokens_url.clone();
        url.path_segments_mut()
            .expect("it is a web URL")
            .pop()
            .pop()
            .extend([
                "users",
                &token.holder.user.id,
                "application_credentials",
                id,
            ]);
        self.coordinator
            .wait_for_rate_limit(Service::Identity)
            .await?;
        let request = self.client.get(url).header("x-auth-token", &token.secret);
        let shown: Value = Reply::fetch(Service::Identity, request)
            .await?
            .part("application_credential")?;
        Ok(shown["expires_at"].as_str().map(Into::into))
    }

    /// Has no effect if another caller has replaced that token already.
    pub async fn discard(&self, refused: &Arc<Token>) {
        let is_refused = |token: &Arc<Token>| Arc::ptr_eq(token, refused);
        // One step, or a caller that is slow would remove the sign-in that followed another's discard.
        let remove_if_refused = async |latest: Option<Entry<(), Outcome<Arc<Token>>>>| match latest
            .map(Entry::into_value)
        {
            Some(Ok(token)) if is_refused(&token) => Op::Remove,
            _ => Op::Nop,
        };
        self.latest_sign_in
            .entry(())
            .and_compute_with(remove_if_refused)
            .await;
        self.token.send_modify(|current| {
            current.take_if(|token| is_refused(token));
        });
    }

    async fn sign_in(&self) -> Outcome<Token> {
        let asked_at = Instant::now();
        // The secret may be in the middle of its rotation, so even these faults are tried again.
        let credentials = self
            .source
            .load()
            .map_err(|why| Fault::transient(Code::BadCredentials, why))?;
        let (secret, body) = self
            .fetch_scoped_token(&credentials)
            .await
            .map_err(|fault| sign_in_fault(fault, &credentials))?;

        let lifetime = body.lifetime();
        let issued_at = Instant::now();
        let project = body.project.id;
        // A token for another project must not replace a token that works. The fault is cached, so
        // we do not sign in again at once.
        self.coordinator.check_project(&project).await?;
        Ok(Token {
            secret,
            project,
            holder: body.holder,
            asked_at,
            credential_changed_at: self.note_use(&credentials),
            application_expiry: OnceCell::new(),
            renew_at: issued_at + lifetime.mul_f64(RENEW_AFTER),
            expires_at: issued_at + lifetime,
            interface: credentials.interface,
            catalogue: body.catalog,
        })
    }

    /// Gives the time at which these credentials took the place of others, if they did.
    fn note_use(&self, credentials: &Credentials) -> Option<Instant> {
        let client = credentials
            .service_account
            .as_ref()
            .map(|account| (&account.client_id, &account.client_secret));
        let digest = short_hash(&(&credentials.request, client));
        let mut last_used = self
            .last_used
            .lock()
            .expect("no holder of this lock panics");
        let changed_at = match &*last_used {
            Some(last) if last.digest == digest => last.changed_at,
            Some(_) => Some(Instant::now()),
            None => None,
        };
        *last_used = Some(UsedCredential { digest, changed_at });
        changed_at
    }

    async fn fetch_scoped_token(&self, credentials: &Credentials) -> Outcome<(String, TokenBody)> {
        let mut body = credentials.request.clone();
        if let Some(account) = &credentials.service_account {
            let bearer =
                service_account::fetch_token(&self.client, account, &credentials.origin).await?;
            let request = self.client.post(account.federation_url.clone());
            let (unscoped, _) = self
                .ask_for_token(request.bearer_auth(bearer), credentials)
                .await?;
            body["auth"]["identity"] = json!({ "methods": ["token"], "token": { "id": unscoped } });
        }
        let request = self.client.post(credentials.tokens_url.clone());
        self.ask_for_token(request.json(&body), credentials).await
    }

    async fn ask_for_token(
        &self,
        request: RequestBuilder,
        credentials: &Credentials,
    ) -> Outcome<(String, TokenBody)> {
        self.coordinator
            .wait_for_rate_limit(Service::Identity)
            .await?;
        let reply = Reply::fetch(Service::Identity, request).await?;
        match reply.status {
            StatusCode::TOO_MANY_REQUESTS => {
                self.coordinator
                    .report_throttled(Service::Identity, reply.retry_after())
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
        let body = reply.part("token")?;
        let no_token =
            || Fault::transient(Code::CloudUnavailable, "Keystone's answer has no token");
        let secret = reply.header("x-subject-token").ok_or_else(no_token)?;
        Ok((secret.into(), body))
    }
}

/// A second token harms nothing, so no fault of a sign-in has an unknown outcome.
fn sign_in_fault(fault: Fault, credentials: &Credentials) -> Fault {
    if fault.code == Code::UntrustedCertificate && credentials.asks_to_skip_verification() {
        let cause = format!(
            "{}; the credentials say not to verify it, but that would hand them to anyone on the \
             way",
            fault.cause()
        );
        return Fault::transient(fault.code, cause);
    }
    fault.classed(Class::Transient)
}

impl TokenBody {
    /// Both times are Keystone's, so the result is right even if our own clock is wrong.
    fn lifetime(&self) -> Duration {
        let issued = self.issued_at.as_deref().and_then(parse_time);
        let expires = self.expires_at.as_deref().and_then(parse_time);
        match (issued, expires) {
            (Some(issued), Some(expires)) => elapsed(issued, expires),
            _ => DEFAULT_LIFETIME,
        }
    }
}
