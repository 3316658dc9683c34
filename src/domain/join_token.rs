//! A Kubernetes bootstrap token, made for one Configure.

use std::{fmt, time::Duration};

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::call::Blob;

pub const LIFETIME: Duration = Duration::from_mins(15);
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";

/// `id.secret`. Kubernetes treats the id as public. The token has no `Display`, and its `Debug`
/// gives only the id.
#[derive(Clone)]
pub struct JoinToken(String);

/// What a server must know, besides a token, to find its cluster and trust it. None of it is
/// secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Discovery {
    /// The API server's address, as `host:port`.
    pub api_server: String,
    /// The hash of each CA's public key, as `sha256:` and hex digits.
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
        let id = random_word(ID_LENGTH);
        let secret = random_word(SECRET_LENGTH);
        Self(format!("{id}.{secret}"))
    }

    pub fn id(&self) -> &str {
        self.0.split_once('.').map_or("", |(id, _)| id)
    }

    pub fn secret(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, secret)| secret)
    }

    pub fn to_blob(&self) -> Blob {
        Blob(self.0.clone().into())
    }

    pub fn from_blob(blob: &Blob) -> Self {
        Self(String::from_utf8_lossy(&blob.0).into())
    }
}

fn random_word(length: usize) -> String {
    (0..length)
        .filter_map(|_| ALPHABET.choose(&mut rand::rng()))
        .map(|letter| char::from(*letter))
        .collect()
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinToken({})", self.id())
    }
}
