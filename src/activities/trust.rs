//! The certificates that Go and OpenSSL take, and that rustls by itself would refuse.

use std::sync::Arc;

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

#[expect(
    deprecated,
    reason = "it lacks only post-quantum key exchange, and our HTTP client is built on it"
)]
pub fn crypto() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Shows the certificate in this PEM, whatever its X.509 version. `None` if it lacks a certificate or a usable key.
pub fn set_identity(config: &mut ClientConfig, pem: &[u8]) -> Option<()> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .ok()?;
    let key = config
        .crypto_provider()
        .key_provider
        .load_private_key(PrivateKeyDer::from_pem_slice(pem).ok()?)
        .ok()?;
    chain.first()?;
    config.client_auth_cert_resolver =
        Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    Some(())
}

/// Trusts what `roots` and these have signed, and a server that shows one of these itself. `None` if one is damaged.
pub fn set_authorities(
    config: &mut ClientConfig,
    mut roots: RootCertStore,
    authorities: Vec<CertificateDer<'static>>,
) -> Option<()> {
    for authority in &authorities {
        roots.add(authority.clone()).ok()?;
    }
    let usual =
        WebPkiServerVerifier::builder_with_provider(roots.into(), config.crypto_provider().clone())
            .build();
    config
        .dangerous()
        .set_certificate_verifier(Arc::new(Verifier {
            usual: usual.ok()?,
            authorities,
        }));
    Some(())
}

#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    authorities: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_in_date = || {
            x509_parser::parse_x509_certificate(shown).is_ok_and(|(_, it)| it.validity().is_valid())
        };
        if self.authorities.iter().any(|authority| authority == shown) && is_in_date() {
            return verify_server_name(&ParsedCertificate::try_from(shown)?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        self.usual
            .verify_server_cert(shown, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
