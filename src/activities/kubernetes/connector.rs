//! Builds a cluster's client. `kube` can build a client too, but it accepts no certificate of X.509
//! version 1 and no SOCKS login.

use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use rustls::{ClientConfig, RootCertStore};
use tower::{BoxError, Service, ServiceBuilder};

use crate::activities::trust;

/// Each cluster has a few connections, and a connection never gives its buffer back.
const MAX_BUFFER_BYTES: usize = 32 << 10;

pub enum Unusable {
    Proxy,
    Credentials,
}

pub fn client(config: &Config, identity: Option<&[u8]>) -> Result<Client, Unusable> {
    let tls = tls_config(config, identity).ok_or(Unusable::Credentials)?;
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    let Some(proxy_url) = &config.proxy_url else {
        return build_client(direct, tls, config).ok_or(Unusable::Credentials);
    };

    let proxy = Matcher::builder()
        .all(proxy_url.to_string())
        .build()
        .intercept(&config.cluster_url);
    let proxy = proxy
        .filter(|_| proxy_url.scheme().is_some())
        .ok_or(Unusable::Proxy)?;
    let client = match proxy.uri().scheme_str() {
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.uri().clone(), direct);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            build_client(socks, tls, config)
        }
        Some("http" | "https") => {
            let to_proxy = HttpsConnector::from((direct, tls.clone()));
            let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
            if let Some(auth) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(auth.clone());
            }
            build_client(tunnel, tls, config)
        }
        _ => return Err(Unusable::Proxy),
    };
    client.ok_or(Unusable::Credentials)
}

fn tls_config(config: &Config, identity: Option<&[u8]>) -> Option<ClientConfig> {
    let mut tls = config.rustls_client_config().ok()?;
    if let Some(pem) = identity {
        trust::set_identity(&mut tls, pem)?;
    }
    if !config.accept_invalid_certs
        && let Some(certificates) = &config.root_cert
    {
        let authorities = certificates.iter().cloned().map(Into::into).collect();
        trust::set_authorities(&mut tls, RootCertStore::empty(), authorities)?;
    }
    Some(tls)
}

/// The client has no retry layer, since that layer would hold a worker while it waited out a
/// disruption budget's 429.
fn build_client<C>(connector: C, tls: ClientConfig, config: &Config) -> Option<Client>
where
    C: Service<http::Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        https = https
            .with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into().ok()?));
    }
    let https = https.enable_http1().wrap_connector(connector);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(MAX_BUFFER_BYTES)
        .build(https);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().ok()?)
        .layer(config.extra_headers_layer().ok()?)
        .map_err(BoxError::from)
        .service(http);
    Some(Client::new(service, "default"))
}
