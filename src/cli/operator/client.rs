//! Finds the provider that is meant, and talks to its admin port.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use crate::{
    activities::with_causes,
    api::admin::{
        PROVIDER_HEADER,
        views::{Failure, StalePreview},
    },
    app::local_provider::LocalProvider,
    config::{
        flags::{ADMIN_ADDRESS, read_token},
        go_style,
    },
};

const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout of a request that may touch every machine.
const LONG_TIMEOUT: Duration = Duration::from_mins(30);

#[derive(Args, Clone, Default)]
pub struct AdminFlags {
    /// The provider's name, where several run on this machine; any other refuses
    #[arg(long, value_name = "NAME")]
    pub provider: Option<String>,
    /// Its admin address, or its URL behind a proxy [default: that of the one on this machine, or
    /// 127.0.0.1:9091]
    #[arg(long, value_name = "ADDR")]
    pub admin_addr: Option<String>,
    /// Its token, unless it made one for itself on this machine
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub struct AdminClient {
    pub address: String,
    pub root: Url,
    /// Any other provider refuses the request.
    pub provider: Option<String>,
    token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(String);

impl AdminFlags {
    pub fn client(&self) -> Result<AdminClient> {
        let local = match &self.admin_addr {
            Some(address) => find_local_at(&parse_root_url(address)?),
            None => self.find_only_local()?,
        };
        let address = match &local {
            Some(local) => local.admin_addr.clone(),
            None => self
                .admin_addr
                .as_deref()
                .unwrap_or(ADMIN_ADDRESS)
                .to_owned(),
        };
        let local_token_file = local.as_ref().and_then(|local| local.token_file.as_ref());
        let token_file = self.admin_token_file.as_ref().or(local_token_file);
        let token = token_file
            .map(|path| read_token(path))
            .transpose()
            .map_err(|why| anyhow!(why))?;
        let provider = self.provider.clone().or(local.map(|local| local.provider));
        Ok(AdminClient {
            root: parse_root_url(&address)?,
            address,
            provider,
            token,
        })
    }

    fn find_only_local(&self) -> Result<Option<LocalProvider>> {
        let mut candidates = LocalProvider::all();
        if let Some(name) = &self.provider {
            candidates.retain(|local| local.provider == *name);
        }
        if let Some(file) = &self.admin_token_file {
            candidates.retain(|local| local.may_receive_token(file));
        }
        if !candidates
            .iter()
            .all(|local| is_same_pool(local, &candidates[0]))
        {
            let names: Vec<_> = candidates
                .iter()
                .map(|local| format!("{} at {}", local.provider, local.admin_addr))
                .collect();
            bail!(
                "several providers run here ({}); name one with --provider or --admin-addr",
                names.join(", ")
            );
        }
        Ok(candidates.into_iter().next())
    }
}

fn is_same_pool(a: &LocalProvider, b: &LocalProvider) -> bool {
    a.provider == b.provider && a.store == b.store && a.user == b.user
}

fn parse_root_url(address: &str) -> Result<Url> {
    let url = if address.contains("://") {
        address.into()
    } else {
        format!("http://{}", go_style::dialable(address))
    };
    let url = Url::parse(&url).ok().filter(|url| !url.cannot_be_a_base());
    url.ok_or_else(|| anyhow!("--admin-addr {address:?} is not host:port or a URL"))
}

fn find_local_at(root: &Url) -> Option<LocalProvider> {
    let urls = ["127.0.0.1", "[::1]"].map(|ip| {
        root.as_str()
            .replacen("//localhost:", &format!("//{ip}:"), 1)
    });
    LocalProvider::all()
        .into_iter()
        .find(|local| urls.contains(&format!("http://{}/", local.admin_addr)))
}

impl AdminClient {
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Result<T> {
        let request = self.request(Method::GET, path)?;
        self.send(request.query(query).timeout(TIMEOUT)).await
    }

    pub async fn get_with_long_timeout<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(self.request(Method::GET, &[path])?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.send(self.request(Method::POST, &[path])?.json(body))
            .await
    }

    pub fn url<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut()
            .expect("the root is a base")
            .pop_if_empty()
            .extend(path);
        url
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(LONG_TIMEOUT);
        let url = self.url(["api", "v1"].iter().chain(path).copied());
        let mut request = client.build()?.request(method, url);
        if let Some(name) = &self.provider {
            request = request.header(PROVIDER_HEADER, name);
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        Ok(request)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let address = &self.address;
        let unanswered = |error: reqwest::Error| {
            anyhow!(
                "no provider answers at {address}; check --admin-addr ({})",
                with_causes(&error.without_url())
            )
        };
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unanswered)?;
        let unreadable = |_| {
            anyhow!(
                "{address} answered {status}, but not as an admin port of this version does; \
                 check --admin-addr"
            )
        };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(unreadable);
        }
        if status == StatusCode::CONFLICT {
            let stale: StalePreview = serde_json::from_slice(&body).map_err(unreadable)?;
            return Err(stale.into());
        }
        let failure: Failure = serde_json::from_slice(&body).map_err(unreadable)?;
        if status == StatusCode::NOT_FOUND {
            return Err(NotFound(failure.error).into());
        }
        Err(anyhow!(failure.error))
    }
}
