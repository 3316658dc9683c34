//! TLS 1.3, with certificates that are read again when their files change.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use moka::sync::Cache;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    activities::{expiry, trust::crypto},
    domain::{Millis, access::Expiry, elapsed, text},
};

const MAX_CLIENTS: u64 = 256;

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With a CA, each client must present a certificate.
    pub client_ca: Option<PathBuf>,
}

pub struct Tls {
    files: TlsFiles,
    current: Mutex<Loaded>,
    /// When the certificate of each shard's latest connection expires.
    shard_expiries: Cache<String, Millis>,
}

struct Loaded {
    /// What the files held when they were last tried. A file that could not be read is `None`.
    contents: Vec<Option<Vec<u8>>>,
    /// Built from the last contents that worked.
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn new(files: TlsFiles) -> Result<Self, String> {
        let current = Mutex::new(Loaded {
            contents: files.contents(),
            acceptor: files.acceptor()?,
        });
        Ok(Self {
            files,
            current,
            shard_expiries: Cache::new(MAX_CLIENTS),
        })
    }

    pub fn note_shard(&self, shard: String, chain: &[CertificateDer<'_>]) {
        if let Some(at) = expiry::of_chain(chain) {
            self.shard_expiries.insert(shard, at);
        }
    }

    /// Of our own files, and of the shards that have connected. A shard's certificate that has expired
    /// is left out, since the shard may be gone for good, and is reported as silent if it is not.
    pub fn expiries(&self, now: Millis) -> Vec<Expiry> {
        let of_file =
            |flag: &str, path: &Path, read: fn(&[CertificateDer<'_>]) -> Option<Millis>| {
                let at = read(&certificates(flag, path).ok()?)?;
                Some(Expiry {
                    what: format!("the certificate in {flag} {}", path.display()),
                    at,
                })
            };
        let own = of_file("--tls-cert", &self.files.certificate, expiry::of_chain);
        let authority = self
            .files
            .client_ca
            .as_ref()
            .and_then(|path| of_file("--tls-ca", path, expiry::of_authorities));
        let of_shards =
            self.shard_expiries
                .iter()
                .filter(|(_, at)| *at > now)
                .map(|(shard, at)| Expiry {
                    what: format!("the certificate of shard {shard}"),
                    at,
                });
        own.into_iter().chain(authority).chain(of_shards).collect()
    }

    /// For one new connection. Files in the middle of a rotation leave the old certificate in use.
    pub fn acceptor(&self) -> TlsAcceptor {
        let contents = self.files.contents();
        let mut current = self.current.lock().expect("no holder of this lock panics");
        if contents != current.contents {
            current.contents = contents;
            match self.files.acceptor() {
                Ok(acceptor) => {
                    tracing::info!("the TLS files have changed, and new connections use them");
                    current.acceptor = acceptor;
                }
                Err(error) => tracing::warn!(
                    error,
                    "the TLS files have changed, but the old ones stay in use"
                ),
            }
        }
        current.acceptor.clone()
    }
}

impl TlsFiles {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        [&self.certificate, &self.key]
            .into_iter()
            .chain(&self.client_ca)
            .map(|path| fs::read(path).ok())
            .collect()
    }

    fn acceptor(&self) -> Result<TlsAcceptor, String> {
        let builder = ServerConfig::builder_with_provider(crypto().into());
        let builder = builder
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(|error| error.to_string())?;
        let builder = match &self.client_ca {
            Some(path) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(
                    roots("--tls-ca", path)?.into(),
                    crypto().into(),
                )
                .build();
                builder.with_client_cert_verifier(
                    verifier.map_err(|error| format!("--tls-ca cannot be used: {error}"))?,
                )
            }
            None => builder.with_no_client_auth(),
        };
        let chain = certificates("--tls-cert", &self.certificate)?;
        let key = private_key("--tls-key", &self.key)?;
        let mut config = builder
            .with_single_cert(chain, key)
            .map_err(|error| format!("--tls-key does not fit --tls-cert: {error}"))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of a certificate that has expired since.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

fn read_pem(flag: &str, path: &Path) -> Result<String, String> {
    let bytes = fs::read(path)
        .map_err(|error| format!("{flag}: cannot read {}: {error}", path.display()))?;
    let text = text::decode(&bytes)
        .ok_or_else(|| format!("{flag}: {} is not text; convert it to PEM", path.display()))?;
    Ok(text.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
}

pub fn certificates(flag: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_pem(flag, path)?.as_bytes()).collect();
    parsed
        .ok()
        .filter(|parsed| !parsed.is_empty())
        .ok_or_else(|| format!("{flag}: {} holds no whole PEM certificate", path.display()))
}

pub fn private_key(flag: &str, path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(read_pem(flag, path)?.as_bytes()).map_err(|_| {
        format!(
            "{flag}: {} holds no PEM private key without a passphrase",
            path.display()
        )
    })
}

pub fn roots(flag: &str, path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(flag, path)? {
        roots.add(certificate).map_err(|error| {
            format!("{flag}: {} has a bad certificate: {error}", path.display())
        })?;
    }
    Ok(roots)
}

pub fn uri_names(certificate: &CertificateDer<'_>) -> Vec<String> {
    webpki::EndEntityCert::try_from(certificate)
        .map(|parsed| parsed.valid_uri_names().map(Into::into).collect())
        .unwrap_or_default()
}

/// The time until the first of a chain's certificates expires.
pub fn time_left(chain: &[CertificateDer<'_>]) -> Option<Duration> {
    let now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
    Some(elapsed(now, expiry::of_chain(chain)?))
}
