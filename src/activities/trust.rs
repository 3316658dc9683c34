//! Accepts the certificates that Go and OpenSSL accept, and that rustls by itself would refuse.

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

/// Makes the client present the certificate in this PEM, whatever its X.509 version. Returns `None`
/// if the PEM lacks a certificate or a usable key.
pub fn set_identity(config: &mut ClientConfig, pem: &[u8]) -> Option<()> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .ok()?;
    let key_der = PrivateKeyDer::from_pem_slice(pem).ok()?;
    let key = config
        .crypto_provider()
        .key_provider
        .load_private_key(key_der)
        .ok()?;
    if chain.is_empty() {
        return None;
    }
    config.client_auth_cert_resolver =
        Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    Some(())
}

/// Trusts any certificate that `roots` or `authorities` have signed. Also trusts a server that
/// presents one of the `authorities` as its own certificate. Returns `None` if an authority is
/// damaged.
pub fn set_authorities(
    config: &mut ClientConfig,
    mut roots: RootCertStore,
    authorities: Vec<CertificateDer<'static>>,
) -> Option<()> {
    for authority in &authorities {
        roots.add(authority.clone()).ok()?;
    }
    let standard =
        WebPkiServerVerifier::builder_with_provider(roots.into(), config.crypto_provider().clone())
            .build()
            .ok()?;
    let verifier = Arc::new(Verifier {
        standard,
        authorities,
    });
    config.dangerous().set_certificate_verifier(verifier);
    Some(())
}

#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    authorities: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_valid_now = || {
            x509_parser::parse_x509_certificate(certificate)
                .is_ok_and(|(_, parsed)| parsed.validity().is_valid())
        };
        if self
            .authorities
            .iter()
            .any(|authority| authority == certificate)
            && is_valid_now()
        {
            return verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        self.standard
            .verify_server_cert(certificate, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
