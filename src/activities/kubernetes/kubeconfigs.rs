//! `--kubeconfig-dir`: one file for each cluster, read again whenever it changes.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::api::ClusterApi;
use crate::{
    activities::{Outcome, files},
    domain::{
        fault::{Code, Fault},
        ids::ClusterId,
    },
};

const ENDINGS: [&str; 5] = ["", ".yaml", ".yml", ".kubeconfig", ".conf"];
/// A cluster's id is any text, and must not lead out of the folder.
const NOT_IN_A_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

pub struct Kubeconfigs {
    folder: Option<PathBuf>,
    clients: Mutex<HashMap<PathBuf, (Vec<u8>, ClusterApi)>>,
}

impl Kubeconfigs {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, clients: Mutex::default() }
    }

    /// `None` if the cluster has no file.
    pub async fn api(&self, cluster: &ClusterId) -> Outcome<Option<ClusterApi>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        let name = utf8_percent_encode(cluster.as_str(), NOT_IN_A_FILE_NAME);
        let mut paths = ENDINGS.iter().map(|ending| folder.join(format!("{name}{ending}")));
        let Some(path) = paths.find(|path| path.is_file()) else { return Ok(None) };

        let unusable = |why| Fault::transient(Code::ClusterUnavailable, why);
        let content = files::bytes(&path).map_err(unusable)?;
        let clients = || self.clients.lock().expect("no holder of this lock panics");
        if let Some((_, api)) = clients().get(&path).filter(|(known, _)| *known == content) {
            return Ok(Some(api.clone()));
        }
        let api = connect(&path).await.map_err(unusable)?;
        clients().insert(path, (content, api.clone()));
        Ok(Some(api))
    }
}

/// What is wrong with each file in the folder that could not be used. Nothing is dialled.
pub async fn check_kubeconfigs(folder: &Path) -> Vec<String> {
    let mut problems = Vec::new();
    for path in std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
    {
        problems.extend(connect(&path).await.err());
    }
    problems
}

/// The parser's own errors quote the file, which holds credentials.
async fn connect(path: &Path) -> Result<ClusterApi, String> {
    let bad = |why: &str| format!("{} {why}; try it with `kubectl --kubeconfig`", path.display());
    let mut kubeconfig = Kubeconfig::read_from(path).map_err(|_| bad("is not a kubeconfig"))?;
    if let ([only], None | Some("")) = (&kubeconfig.contexts[..], kubeconfig.current_context.as_deref()) {
        kubeconfig.current_context = Some(only.name.clone());
    }
    let bad_proxy = || {
        let example = "http://host:3128 or socks5://host:1080";
        format!("HTTPS_PROXY, or the proxy-url in {}, is not a URL such as {example}", path.display())
    };
    let own_proxy = own_proxy(&kubeconfig).map(str::parse).transpose().map_err(|_| bad_proxy())?;
    let loaded = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = loaded.map_err(|error| match error {
        KubeconfigError::ParseProxyUrl(_) => bad_proxy(),
        KubeconfigError::ParseNoProxy(_) => {
            "NO_PROXY has an empty or unreadable entry; put one comma between its hosts, and none at its ends".into()
        }
        _ => bad("has no current context with a server and a readable CA"),
    })?;
    // As for kubectl, and unlike kube: NO_PROXY does not outrank a proxy-url, and a domain in it covers its subdomains.
    if own_proxy.is_some() || Matcher::from_env().intercept(&config.cluster_url).is_none() {
        config.proxy_url = own_proxy;
    }
    let proxy = config.proxy_url.as_ref().and_then(|url| Some(url.authority()?.as_str().rsplit('@').next()?.into()));
    // Its retries would sit out a disruption budget's 429 while holding a worker.
    config.default_retry = false;
    match Client::try_from(config) {
        Ok(client) => Ok(ClusterApi::new(client, proxy)),
        Err(kube::Error::ProxyProtocolUnsupported { .. }) => Err(bad_proxy()),
        Err(_) => Err(bad("has credentials or certificates that cannot be used")),
    }
}

fn own_proxy(kubeconfig: &Kubeconfig) -> Option<&str> {
    let current = kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref())?;
    let name = &current.context.as_ref()?.cluster;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == *name)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}
