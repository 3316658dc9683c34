//! The HTTP client for one cloud, with the certificates that its credentials name.

use std::{path::Path, time::Duration};

use reqwest::{Client, redirect::Policy};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::credentials::Credentials;
use crate::activities::{files, trust, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
/// A request that meets a connection just as the server closes it has an unknown outcome, so we
/// close idle connections first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub fn build(credentials: &Credentials) -> Result<Client, String> {
    Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        // A redirect would carry our token to wherever it pointed.
        .redirect(Policy::none())
        .user_agent(concat!("bigfleet-ovh/", env!("CARGO_PKG_VERSION")))
        .pool_idle_timeout(IDLE_TIMEOUT)
        .use_preconfigured_tls(tls_config(credentials)?)
        .build()
        .map_err(|error| with_causes(&error))
}

fn tls_config(credentials: &Credentials) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore {
        roots: webpki_roots::TLS_SERVER_ROOTS.to_vec(),
    };
    // A private CA may be among the system's own.
    if credentials.tokens_url.scheme() == "https" {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let builder = ClientConfig::builder_with_provider(trust::crypto().into())
        .with_safe_default_protocol_versions();
    let mut config = builder
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots.clone())
        .with_no_client_auth();
    if let Some(path) = credentials.file("cacert") {
        let damaged = || {
            format!(
                "cacert (OS_CACERT) names {}, which holds no sound PEM certificate",
                path.display()
            )
        };
        let authorities = read_certificates(path)?.ok_or_else(damaged)?;
        trust::set_authorities(&mut config, roots, authorities).ok_or_else(damaged)?;
    }
    if let Some(certificate) = credentials.file("cert") {
        let key = credentials.file("key").unwrap_or(certificate);
        let pem = if key == certificate {
            files::read_text(key)?
        } else {
            files::read_text(certificate)? + "\n" + &files::read_text(key)?
        };
        trust::set_identity(&mut config, pem.as_bytes()).ok_or(
            "cert and key (OS_CERT and OS_KEY) must hold a PEM certificate and its private key",
        )?;
    }
    Ok(config)
}

/// `None` if the file is damaged or holds no certificate.
fn read_certificates(path: &Path) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
    let text = files::read_text(path).map_err(|why| format!("cacert (OS_CACERT): {why}"))?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    Ok(all.ok().filter(|all| !all.is_empty()))
}
