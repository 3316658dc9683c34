//! `--kubeconfig-dir`: one file for each cluster, read again whenever it changes.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Config,
    config::{KubeConfigOptions, KubeconfigError},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    api::ClusterApi,
    connector::{self, Unusable},
    kubeconfig::{self, CurrentContext, TokenFile},
};
use crate::{
    activities::{Outcome, files},
    domain::{code::Code, fault::Fault, ids::ClusterId},
};

const ENDINGS: [&str; 5] = ["", ".yaml", ".yml", ".kubeconfig", ".conf"];
/// A cluster's id is any text, and must not lead out of the folder.
const NOT_IN_A_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

pub struct Kubeconfigs {
    folder: Option<PathBuf>,
    clients: Mutex<HashMap<PathBuf, (Vec<u8>, Connected)>>,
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
        let mut paths = ENDINGS
            .iter()
            .map(|ending| folder.join(format!("{name}{ending}")));
        let Some(path) = paths.find(|path| path.is_file()) else {
            return Ok(None);
        };

        let unusable = |why| Fault::transient(Code::ClusterUnavailable, why);
        let content = files::bytes(&path).map_err(unusable)?;
        let clients = || self.clients.lock().expect("no holder of this lock panics");
        if let Some((known, Connected { api, token_file })) = clients().get(&path)
            && *known == content
            && token_file.as_ref().is_none_or(TokenFile::is_current)
        {
            return Ok(Some(api.clone()));
        }
        let connected = connect(&path).await.map_err(unusable)?;
        let api = connected.api.clone();
        clients().insert(path, (content, connected));
        Ok(Some(api))
    }
}

/// What is wrong with each file in the folder that cannot be used, or whose cluster does not answer.
pub async fn check_kubeconfigs(folder: &Path) -> Vec<String> {
    let paths = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let checks = paths
        .filter(|path| path.is_file() && !is_hidden(path))
        .map(async |path| {
            let greeted = connect(&path).await?.api.check_reachable().await;
            greeted.map_err(|fault| format!("{}: {}", path.display(), fault.cause()))
        });
    let mut problems: Vec<_> = futures::future::join_all(checks)
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect();
    problems.sort();
    problems
}

/// The parser's own errors quote the file, which holds credentials.
async fn connect(path: &Path) -> Result<Connected, String> {
    let bad = |why: &str| {
        format!(
            "{} {why}; try it with `kubectl --kubeconfig`",
            path.display()
        )
    };
    let folder = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()))
        .unwrap_or_default();
    let CurrentContext {
        kubeconfig,
        identity,
        proxy_url,
        token_file,
    } = kubeconfig::read(&files::text(path)?, &folder).map_err(|why| bad(&why))?;
    let bad_proxy = || {
        let example = "http://host:3128 or socks5://host:1080";
        format!(
            "HTTPS_PROXY, or the proxy-url in {}, is not a URL such as {example}",
            path.display()
        )
    };
    let own_proxy = proxy_url
        .as_deref()
        .map(str::parse)
        .transpose()
        .map_err(|_| bad_proxy())?;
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
    let proxy = config
        .proxy_url
        .as_ref()
        .and_then(|url| Some(url.authority()?.as_str().rsplit('@').next()?.into()));
    match connector::client(&config, identity.as_deref()) {
        Ok(client) => Ok(Connected {
            api: ClusterApi::new(client, proxy),
            token_file,
        }),
        Err(Unusable::Proxy) => Err(bad_proxy()),
        Err(Unusable::Credentials) => {
            Err(bad("has credentials or certificates that cannot be used"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bad_kubeconfigs_are_told_by_name() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["c", "f", "a", "e", "b", "d"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let problems = check_kubeconfigs(folder.path()).await;
        assert_eq!(problems.len(), 6);
        assert!(problems.is_sorted(), "{problems:#?}");
    }
}
