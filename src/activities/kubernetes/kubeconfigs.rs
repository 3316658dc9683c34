//! `--kubeconfig-dir`: one file for each cluster, read again whenever it changes.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    api::ClusterApi,
    connector::{self, Unusable},
    kubeconfig::{self, CurrentContext, TokenFile},
    rights,
};
use crate::{
    activities::{Outcome, files},
    domain::{access::Expiry, code::Code, fault::Fault, ids::ClusterId},
};

const EXTENSIONS: [&str; 5] = ["", ".yaml", ".yml", ".kubeconfig", ".conf"];
/// A cluster's id is any text, and must not lead out of the folder.
const NOT_IN_A_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');
const BAD_NO_PROXY: &str = "NO_PROXY has an empty or unreadable entry; \
    put one comma between its hosts, and none at its ends";

pub struct Kubeconfigs {
    folder: Option<PathBuf>,
    clients: Mutex<HashMap<PathBuf, CachedClient>>,
}

struct CachedClient {
    /// The content of the file that the client was built from.
    content: Vec<u8>,
    connected: Connected,
}

impl CachedClient {
    fn is_current(&self, content: &[u8]) -> bool {
        let token_file = self.connected.token_file.as_ref();
        self.content == content && token_file.is_none_or(TokenFile::is_current)
    }
}

struct Connected {
    api: ClusterApi,
    token_file: Option<TokenFile>,
}

impl Kubeconfigs {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            clients: Mutex::default(),
        }
    }

    /// `None` if the cluster has no file.
    pub async fn api(&self, cluster: &ClusterId) -> Outcome<Option<ClusterApi>> {
        let Some(folder) = &self.folder else {
            return Ok(None);
        };
        let name = utf8_percent_encode(cluster.as_str(), NOT_IN_A_FILE_NAME);
        let mut paths = EXTENSIONS
            .iter()
            .map(|extension| folder.join(format!("{name}{extension}")));
        let Some(path) = paths.find(|path| path.is_file()) else {
            return Ok(None);
        };

        let unusable = |why| Fault::transient(Code::ClusterUnavailable, why);
        let content = files::read_bytes(&path).map_err(unusable)?;
        let clients = || self.clients.lock().expect("no holder of this lock panics");
        if let Some(cached) = clients().get(&path)
            && cached.is_current(&content)
        {
            return Ok(Some(cached.connected.api.clone()));
        }
        let connected = connect(&path).await.map_err(unusable)?;
        let api = connected.api.clone();
        clients().insert(path, CachedClient { content, connected });
        Ok(Some(api))
    }
}

/// Each list is in order of file name.
#[derive(Default)]
pub struct KubeconfigProblems {
    /// The file cannot be read, or its cluster does not answer.
    pub unusable: Vec<String>,
    pub missing_rights: Vec<String>,
    pub missing_for_repairs: Vec<String>,
}

fn kubeconfig_paths(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    paths.filter(move |path| path.is_file() && !is_hidden(path))
}

/// A file that cannot be read is left out, since each use of it says why.
pub fn kubeconfig_expiries(folder: &Path) -> Vec<Expiry> {
    let mut expiries = Vec::new();
    for path in kubeconfig_paths(folder) {
        for (part, at) in read_file(&path)
            .map(|context| context.expiries)
            .unwrap_or_default()
        {
            expiries.push(Expiry {
                what: format!("the {part} in {}", path.display()),
                at,
            });
        }
    }
    expiries
}

pub async fn check_kubeconfigs(folder: &Path, mints_tokens: bool) -> KubeconfigProblems {
    let checks =
        kubeconfig_paths(folder).map(async |path| check_kubeconfig(&path, mints_tokens).await);
    let mut problems = KubeconfigProblems::default();
    for checked in futures::future::join_all(checks).await {
        match checked {
            Ok(found) => {
                problems.missing_rights.extend(found.missing_rights);
                problems
                    .missing_for_repairs
                    .extend(found.missing_for_repairs);
            }
            Err(why) => problems.unusable.push(why),
        }
    }
    problems.unusable.sort();
    problems.missing_rights.sort();
    problems.missing_for_repairs.sort();
    problems
}

/// The error says why the file is unusable.
async fn check_kubeconfig(path: &Path, mints_tokens: bool) -> Result<KubeconfigProblems, String> {
    let api = connect(path).await?.api;
    let with_path = |fault: Fault| format!("{}: {}", path.display(), fault.cause());
    let about_file = |what: String| format!("{} {what}", path.display());
    api.check_reachable().await.map_err(with_path)?;
    let missing = rights::missing(&api, mints_tokens)
        .await
        .map_err(with_path)?;
    let for_repairs = rights::missing_for_repairs(&api).await.map_err(with_path)?;
    Ok(KubeconfigProblems {
        unusable: Vec::new(),
        missing_rights: missing.into_iter().map(about_file).collect(),
        missing_for_repairs: for_repairs.into_iter().map(about_file).collect(),
    })
}

/// No error here repeats the parser's own message, which would quote the file's credentials.
fn read_file(path: &Path) -> Result<CurrentContext, String> {
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()))
        .unwrap_or_default();
    kubeconfig::read(&files::read_text(path)?, &folder).map_err(|why| bad_file(path, &why))
}

async fn connect(path: &Path) -> Result<Connected, String> {
    let CurrentContext {
        kubeconfig,
        identity,
        proxy_url,
        token_file,
        ..
    } = read_file(path)?;
    let config = load_config(path, kubeconfig, proxy_url.as_deref()).await?;
    let proxy = config.proxy_url.as_ref().and_then(host_and_port);
    match connector::client(&config, identity.as_deref()) {
        Ok(client) => Ok(Connected {
            api: ClusterApi::new(client, proxy),
            token_file,
        }),
        Err(Unusable::Proxy) => Err(bad_proxy(path)),
        Err(Unusable::Credentials) => Err(bad_file(
            path,
            "has credentials or certificates that cannot be used",
        )),
    }
}

async fn load_config(
    path: &Path,
    kubeconfig: Kubeconfig,
    proxy_url: Option<&str>,
) -> Result<Config, String> {
    let own_proxy = proxy_url
        .map(str::parse::<Uri>)
        .transpose()
        .map_err(|_| bad_proxy(path))?;
    let loaded = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = loaded.map_err(|error| match error {
        KubeconfigError::ParseProxyUrl(_) => bad_proxy(path),
        KubeconfigError::ParseNoProxy(_) => BAD_NO_PROXY.into(),
        _ => bad_file(
            path,
            "has no current context with a server and a readable CA",
        ),
    })?;
    // We follow kubectl here, and not kube. NO_PROXY does not override a proxy-url, and a domain in
    // NO_PROXY covers its subdomains.
    if own_proxy.is_some() || Matcher::from_env().intercept(&config.cluster_url).is_none() {
        config.proxy_url = own_proxy;
    }
    Ok(config)
}

/// Leaves out any login, which must not reach a message.
fn host_and_port(url: &Uri) -> Option<String> {
    let authority = url.authority()?.as_str();
    authority.rsplit('@').next().map(String::from)
}

fn bad_file(path: &Path, why: &str) -> String {
    format!(
        "{} {why}; try it with `kubectl --kubeconfig`",
        path.display()
    )
}

fn bad_proxy(path: &Path) -> String {
    format!(
        "HTTPS_PROXY, or the proxy-url in {}, is not a URL such as \
         http://host:3128 or socks5://host:1080",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bad_kubeconfigs_are_reported_in_order_of_name() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["c", "f", "a", "e", "b", "d"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let problems = check_kubeconfigs(folder.path(), false).await.unusable;
        assert_eq!(problems.len(), 6);
        assert!(problems.is_sorted(), "{problems:#?}");
    }
}
