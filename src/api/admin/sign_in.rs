//! Links that sign a browser in once, so that nobody has to paste a token into one.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use axum::http::{HeaderMap, header::COOKIE};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::domain::ids::nonce;

const LINK_LASTS: Duration = Duration::from_mins(10);
const SESSION_LASTS: Duration = Duration::from_hours(12);
const MOST_KEPT: usize = 1000;

/// They last as long as the process.
pub struct SignIns {
    /// Cookies are shared by all of a host's ports, and another provider may be on one.
    cookie_name: String,
    links: Secrets,
    sessions: Secrets,
}

/// By their hashes, so that a lookup's timing tells nothing.
#[derive(Default)]
struct Secrets(Mutex<HashMap<Vec<u8>, (Instant, Right)>>);

impl SignIns {
    pub fn new() -> Self {
        let cookie_name = format!("bigfleet-ovh-{}", &nonce()[..8]);
        Self {
            cookie_name,
            links: Secrets::default(),
            sessions: Secrets::default(),
        }
    }

    pub fn new_code(&self, right: Right) -> String {
        self.links.add(right, LINK_LASTS)
    }

    /// The `Set-Cookie` header, the first time that a code is shown.
    pub fn redeem(&self, code: &str) -> Option<String> {
        let (_, right) = self.links.current().remove(&hash(code))?;
        let session = self.sessions.add(right, SESSION_LASTS);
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
        self.sessions
            .current()
            .get(&hash(session))
            .map(|(_, right)| *right)
    }
}

impl Secrets {
    fn current(&self) -> std::sync::MutexGuard<'_, HashMap<Vec<u8>, (Instant, Right)>> {
        let mut all = self.0.lock().expect("no holder of this lock panics");
        all.retain(|_, (expiry, _)| *expiry > Instant::now());
        all
    }

    fn add(&self, right: Right, lasts: Duration) -> String {
        let (secret, mut all) = (nonce() + &nonce(), self.current());
        let oldest = all
            .iter()
            .min_by_key(|(_, (expiry, _))| *expiry)
            .map(|(hash, _)| hash.clone());
        if let Some(oldest) = oldest.filter(|_| all.len() >= MOST_KEPT) {
            all.remove(&oldest);
        }
        all.insert(hash(&secret), (Instant::now() + lasts, right));
        secret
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
