//! The SSH host key that we make for each server, so that its first connection is already pinned.

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD};
use sha2::{Digest, Sha256};
use ssh_key::{LineEnding, PrivateKey, PublicKey, private::Ed25519Keypair};

use crate::domain::server::HostKey;

const SHA256_BYTES: usize = 32;

/// The private key goes to the server in user data, and is kept nowhere else.
pub struct HostKeyPair(PrivateKey);

impl HostKeyPair {
    pub fn generate() -> Self {
        Self(Ed25519Keypair::from_seed(&rand::random()).into())
    }

    pub fn pin(&self) -> HostKey {
        pin_of(self.0.public_key())
    }

    pub fn private_text(&self) -> String {
        self.0
            .to_openssh(LineEnding::LF)
            .expect("an ed25519 key can be encoded")
            .to_string()
    }

    pub fn public_text(&self) -> String {
        self.0
            .public_key()
            .to_openssh()
            .expect("an ed25519 key can be encoded")
    }
}

fn pin_of(key: &PublicKey) -> HostKey {
    let wire = key.to_bytes().expect("an ed25519 key can be encoded");
    HostKey(BASE32_NOPAD.encode(&Sha256::digest(wire)).to_lowercase())
}

/// `None` unless the text is an ed25519 key in the form that `ssh-keygen -y` prints.
pub fn pin_of_public_text(text: &str) -> Option<HostKey> {
    let key = PublicKey::from_openssh(text.trim()).ok()?;
    key.algorithm().is_ed25519().then(|| pin_of(&key))
}

/// A pin as `ssh` prints it, or `None` if the pin is not a SHA-256 digest.
pub fn fingerprint(pin: &HostKey) -> Option<String> {
    let digest = BASE32_NOPAD
        .decode(pin.0.to_uppercase().as_bytes())
        .ok()
        .filter(|digest| digest.len() == SHA256_BYTES)?;
    Some(format!("SHA256:{}", BASE64_NOPAD.encode(&digest)))
}
