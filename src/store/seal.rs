//! Encrypts blobs before they reach Redis, whose files outlive them.

use std::iter;

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce},
    hkdf::{HKDF_SHA256, Prk, Salt},
};

use super::{Error, Result, Store};
use crate::domain::{call::Blob, ids::OperationId};

pub const MIN_SECRET_BYTES: usize = 32;
const SEED_BYTES: usize = 24;

/// The first key seals and any key opens, so that a key can be replaced under load.
pub struct Sealer {
    sealing_key: Prk,
    other_keys: Vec<Prk>,
}

impl Sealer {
    /// White space at a secret's ends is ignored, since editors and secret stores add and drop it.
    pub fn new(first: &[u8], others: &[Vec<u8>]) -> Self {
        let master = |secret: &[u8]| {
            Salt::new(HKDF_SHA256, b"bigfleet-ovh blob key 1").extract(secret.trim_ascii())
        };
        Self {
            sealing_key: master(first),
            other_keys: others.iter().map(|secret| master(secret)).collect(),
        }
    }

    /// Returns a random seed and then the ciphertext, which opens only for the same operation.
    pub(super) fn seal(&self, operation: &OperationId, blob: &Blob) -> Vec<u8> {
        let seed = rand::random();
        let mut sealed = blob.0.clone();
        let (key, nonce) = single_use_key(&self.sealing_key, &seed);
        let done = key.seal_in_place_append_tag(nonce, Aad::from(operation.as_str()), &mut sealed);
        done.expect("blobs are far below the cipher's limit");
        [&seed, sealed.as_slice()].concat()
    }

    pub(super) fn open(&self, operation: &OperationId, sealed: &[u8]) -> Result<Blob> {
        if let Some((seed, ciphertext)) = sealed.split_first_chunk() {
            for master in iter::once(&self.sealing_key).chain(&self.other_keys) {
                let (key, nonce) = single_use_key(master, seed);
                let aad = Aad::from(operation.as_str());
                let mut buffer = ciphertext.to_vec();
                if let Ok(plaintext) = key.open_in_place(nonce, aad, &mut buffer) {
                    return Ok(Blob(plaintext.to_vec()));
                }
            }
        }
        Err(Error::Unreadable(
            "its blob was sealed with a key that this process does not have".into(),
        ))
    }
}

impl Store {
    /// Seals a secret that an operation keeps in its journal.
    pub fn seal_as_text(&self, operation: &OperationId, secret: &Blob) -> String {
        BASE64_STANDARD.encode(self.sealer.seal(operation, secret))
    }

    pub fn open_text(&self, operation: &OperationId, sealed: &str) -> Result<Blob> {
        let damaged = |_| Error::Unreadable("its sealed secret is not base64".into());
        let sealed = BASE64_STANDARD.decode(sealed).map_err(damaged)?;
        self.sealer.open(operation, &sealed)
    }
}

/// Each blob has a key of its own, so the nonce need not vary.
fn single_use_key(master: &Prk, seed: &[u8; SEED_BYTES]) -> (LessSafeKey, Nonce) {
    let key = master
        .expand(&[seed], &CHACHA20_POLY1305)
        .map(|key| LessSafeKey::new(key.into()))
        .expect("one key is within HKDF's limit");
    (key, Nonce::assume_unique_for_key([0; NONCE_LEN]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_opens_only_with_its_key_and_for_its_operation() {
        let operation = OperationId::mint();
        let blob = Blob(b"join token".to_vec());
        let sealed = Sealer::new(b"old\n", &[]).seal(&operation, &blob);
        let rotated = Sealer::new(b"new", &[b"old\r\n".to_vec()]);
        assert_eq!(rotated.open(&operation, &sealed).unwrap(), blob);
        assert!(rotated.open(&OperationId::mint(), &sealed).is_err());
        assert!(rotated.open(&operation, &sealed[..10]).is_err());
        assert!(Sealer::new(b"new", &[]).open(&operation, &sealed).is_err());
    }
}
