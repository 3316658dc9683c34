//! Links that sign a browser in once, so that nobody has to paste a token into one.

use std::time::Duration;

use axum::http::{HeaderMap, header::COOKIE};
use moka::{policy::EvictionPolicy, sync::Cache};
use sha2::{Digest, Sha256};

use crate::domain::ids::nonce;

const LINK_LIFETIME: Duration = Duration::from_mins(10);
const SESSION_LIFETIME: Duration = Duration::from_hours(12);
const MAX_SECRETS: u64 = 1000;

/// Links and sessions are kept in memory, so a restart ends them.
pub struct SignIns {
    /// Cookies are shared by all of a host's ports, and another provider may be on another port.
    cookie_name: String,
    links: Secrets,
    sessions: Secrets,
}

/// Secrets are kept by their hashes, so that a lookup's timing reveals nothing.
struct Secrets(Cache<Vec<u8>, Right>);

impl SignIns {
    pub fn new() -> Self {
        let cookie_name = format!("bigfleet-ovh-{}", &nonce()[..8]);
        Self {
            cookie_name,
            links: Secrets::with_lifetime(LINK_LIFETIME),
            sessions: Secrets::with_lifetime(SESSION_LIFETIME),
        }
    }

    pub fn new_code(&self, right: Right) -> String {
        self.links.add(right)
    }

    /// The `Set-Cookie` header, the first time that a code is shown.
    pub fn redeem(&self, code: &str) -> Option<String> {
        let right = self.links.take(code)?;
        let session = self.sessions.add(right);
        Some(format!(
            "{}={session}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}",
            self.cookie_name,
            SESSION_LIFETIME.as_secs()
        ))
    }

    pub fn right(&self, headers: &HeaderMap) -> Option<Right> {
        let mut cookies = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| header.split(';'));
        let session = cookies.find_map(|cookie| {
            cookie
                .trim()
                .strip_prefix(&self.cookie_name)?
                .strip_prefix('=')
        })?;
        self.sessions.get(session)
    }
}

impl Secrets {
    fn with_lifetime(lifetime: Duration) -> Self {
        let cache = Cache::builder()
            .time_to_live(lifetime)
            .max_capacity(MAX_SECRETS)
            .eviction_policy(EvictionPolicy::lru());
        Self(cache.build())
    }

    fn add(&self, right: Right) -> String {
        let secret = nonce() + &nonce();
        self.0.insert(hash(&secret), right);
        secret
    }

    fn get(&self, secret: &str) -> Option<Right> {
        self.0.get(&hash(secret))
    }

    fn take(&self, secret: &str) -> Option<Right> {
        // `remove` alone would give a secret that has expired.
        self.get(secret)?;
        self.0.remove(&hash(secret))
    }
}

fn hash(secret: &str) -> Vec<u8> {
    Sha256::digest(secret).to_vec()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Right {
    Read,
    Act,
}
