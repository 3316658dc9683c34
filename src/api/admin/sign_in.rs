//! Links that sign a browser in once, so that nobody has to paste a token into one.

use std::time::Duration;

use axum::http::{HeaderMap, header::COOKIE};
use moka::{policy::EvictionPolicy, sync::Cache};
use sha2::{Digest, Sha256};

use crate::domain::ids::nonce;

const LINK_LASTS: Duration = Duration::from_mins(10);
const SESSION_LASTS: Duration = Duration::from_hours(12);
const MOST_KEPT: u64 = 1000;

/// They last as long as the process.
pub struct SignIns {
    /// Cookies are shared by all of a host's ports, and another provider may be on one.
    cookie_name: String,
    links: Secrets,
    sessions: Secrets,
}

/// By their hashes, so that a lookup's timing tells nothing.
struct Secrets(Cache<Vec<u8>, Right>);

impl SignIns {
    pub fn new() -> Self {
        let cookie_name = format!("bigfleet-ovh-{}", &nonce()[..8]);
        Self {
            cookie_name,
            links: Secrets::lasting(LINK_LASTS),
            sessions: Secrets::lasting(SESSION_LASTS),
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
            SESSION_LASTS.as_secs()
        ))
    }

    pub fn right(&self, headers: &HeaderMap) -> Option<Right> {
        let mut cookies = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|it| it.to_str().ok())
            .flat_map(|it| it.split(';'));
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
    fn lasting(lifetime: Duration) -> Self {
        let cache = Cache::builder()
            .time_to_live(lifetime)
            .max_capacity(MOST_KEPT)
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
