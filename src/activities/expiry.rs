//! Reads when certificates and tokens expire.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use crate::domain::Millis;

fn of_certificate(certificate: &CertificateDer<'_>) -> Option<Millis> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(u64::try_from(parsed.validity().not_after.timestamp()).unwrap_or(0) * 1000)
}

/// A chain ends with the first of its certificates to expire.
pub fn of_chain(chain: &[CertificateDer<'_>]) -> Option<Millis> {
    chain.iter().filter_map(of_certificate).min()
}

/// During a rotation, a bundle of CAs holds the old one beside the new one.
pub fn of_authorities(bundle: &[CertificateDer<'_>]) -> Option<Millis> {
    bundle.iter().filter_map(of_certificate).max()
}

/// Whatever else the PEM holds is left out.
pub fn certificates_in(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

/// `None` unless the token is a JSON web token that expires. Its signature is not checked.
pub fn of_token(token: &str) -> Option<Millis> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    claims["exp"].as_u64()?.checked_mul(1000)
}
