//! Dials a provider as a shard would, with or without TLS.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{
    activities::trust,
    api::grpc::{shard_id_from_uris, tls},
    config::go_style,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub struct DialFlags {
    /// The provider's gRPC address
    #[arg(long, default_value = "127.0.0.1:9000", value_parser = go_style::address)]
    pub addr: String,
    /// The CA of the provider's certificate; turns on TLS
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// A shard's certificate, for mutual TLS
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The name in the provider's certificate [default: the host of --addr]
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    pub tls_server_name: Option<String>,
}

impl DialFlags {
    /// The channel connects on first use, and reconnects when it must.
    pub fn channel(&self) -> Result<Channel> {
        let address = go_style::dialable(&self.addr);
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .context("--addr is not host:port")?
            .connect_timeout(CONNECT_TIMEOUT);
        let Some(config) = self.tls_config().map_err(|why| anyhow!(why))? else {
            return Ok(endpoint.connect_lazy());
        };
        let host = endpoint
            .uri()
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let name = self.tls_server_name.as_deref().unwrap_or(host).to_owned();
        let name = ServerName::try_from(name).context("--tls-server-name is not a name")?;
        let connector = TlsConnector::from(Arc::new(config));
        let connect = tower::service_fn(move |_| {
            let connector = connector.clone();
            let name = name.clone();
            let address = address.clone();
            async move {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                connector.connect(name, stream).await.map(TokioIo::new)
            }
        });
        Ok(endpoint.connect_with_connector_lazy(connect))
    }

    fn tls_config(&self) -> Result<Option<ClientConfig>, String> {
        let Some(ca) = &self.tls_ca else {
            return Ok(None);
        };
        let builder = ClientConfig::builder_with_provider(trust::crypto().into());
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = builder.with_root_certificates(tls::roots("--tls-ca", ca)?);
        let mut config = match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificate, key)) => builder
                .with_client_auth_cert(
                    tls::certificates("--tls-cert", certificate)?,
                    tls::private_key("--tls-key", key)?,
                )
                .map_err(|error| format!("--tls-key does not fit --tls-cert: {error}"))?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Some(config))
    }

    /// The shard that `--tls-cert` names, if it names one.
    pub(super) fn certified_shard(&self) -> Option<String> {
        let chain = tls::certificates("--tls-cert", self.tls_cert.as_ref()?).ok()?;
        shard_id_from_uris(&tls::uri_names(chain.first()?))
    }
}
