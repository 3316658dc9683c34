//! A Kubernetes bootstrap token, made for one Configure.

use std::{fmt, time::Duration};

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::call::Blob;

pub const LIFETIME: Duration = Duration::from_mins(15);
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

/// `id.secret`. Kubernetes treats the id as public. The whole has no `Display`, and its `Debug` gives only the id.
#[derive(Clone)]
pub struct JoinToken(String);

/// What a server must know, besides a token, to find its cluster and trust it. None of it is secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Discovery {
    /// As `host:port`.
    pub api_server: String,
    /// Of each CA's public key, as `sha256:` and hex digits.
    pub ca_cert_hashes: Vec<String>,
}

/// What a hook is given when tokens are minted.
#[derive(Clone, Debug)]
pub struct JoinCredentials {
    pub token: JoinToken,
    pub discovery: Discovery,
}

impl JoinToken {
    pub fn generate() -> Self {
        let letters = b"abcdefghijklmnopqrstuvwxyz0123456789";
        let word = |length| -> String {
            (0..length)
                .filter_map(|_| letters.choose(&mut rand::rng()))
                .map(|letter| char::from(*letter))
                .collect()
        };
        Self(format!("{}.{}", word(ID_LENGTH), word(SECRET_LENGTH)))
    }

    pub fn id(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().0
    }

    pub fn secret(&self) -> &str {
        self.0.split_once('.').unwrap_or_default().1
    }

    pub fn to_blob(&self) -> Blob {
        Blob(self.0.clone().into())
    }

    pub fn from_blob(blob: &Blob) -> Self {
        Self(String::from_utf8_lossy(&blob.0).into())
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinToken({})", self.id())
    }
}
