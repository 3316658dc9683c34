//! Builds the real activities from the flags.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use url::Url;

use crate::{
    activities::{
        Activities, files,
        kubernetes::{ExitStatusOnly, Kubernetes},
        openstack::{Coordinator, Defaults, OpenStack, UserData},
        ssh::{self, Ssh},
    },
    config::{
        flags::{CloudFlags, JoinTokens, NodeFlags, Readiness},
        problems::Problems,
        values::ssh_user,
    },
    domain::{operation::NodeSettings, question::Jump},
};

const DEFAULT_SSH_PORT: u16 = 22;
/// A stock sshd allows six tries, and a hardened one four.
const MAX_SSH_KEYS: usize = 3;

/// What a worker needs to reach its nodes.
pub struct Nodes {
    ssh: Arc<Ssh>,
    kubeconfig_dir: Option<PathBuf>,
    pub public_keys: Vec<String>,
}

impl Nodes {
    pub fn into_activities(self, cloud: Arc<OpenStack>) -> Activities {
        let clusters = Arc::new(Kubernetes::new(self.kubeconfig_dir, self.ssh.clone()));
        let exit_status_clusters = Arc::new(ExitStatusOnly(self.ssh.clone()));
        Activities {
            cloud,
            hosts: self.ssh,
            clusters,
            exit_status_clusters,
        }
    }
}

pub fn cloud(
    flags: &CloudFlags,
    coordinator: Arc<dyn Coordinator>,
    problems: &mut Problems,
) -> Option<OpenStack> {
    let user_data = flags
        .base_user_data
        .as_deref()
        .map(UserData::read)
        .transpose()
        .map_err(|why| format!("--base-user-data: {why}"));
    let defaults = Defaults {
        image: flags.image.clone(),
        network: Some(flags.network.clone()).filter(|network| !network.is_empty()),
        key_name: flags.key_name.clone(),
        user_data: problems.record(user_data).flatten().unwrap_or_default(),
    };
    if let Some(warning) = flags.base_user_data.as_deref().and_then(UserData::warning) {
        problems.warnings.push(warning);
    }
    if flags.key_name.is_none() {
        problems.warnings.push(
            "--key-name is not set, so the image or the user data must let --ssh-key in".into(),
        );
    }
    problems.record(OpenStack::new(flags.credentials(), defaults, coordinator))
}

pub fn nodes(flags: &NodeFlags, scratch: &Path, problems: &mut Problems) -> Option<Nodes> {
    check_kubeconfig_flags(flags, problems);
    let jump = problems.record(parse_jump_host(flags));
    problems.record(ssh::tools::check_client())?;
    let (private_keys, public_keys) = problems.record(read_ssh_keys(&flags.ssh_key, scratch))?;
    let settings = ssh::Settings {
        private_keys,
        user: flags.ssh_user.clone(),
        port: flags.ssh_port,
        jump: jump?,
    };
    let ssh = Arc::new(problems.record(Ssh::new(&settings, scratch))?);
    Some(Nodes {
        ssh,
        kubeconfig_dir: flags.kubeconfig_dir.clone(),
        public_keys,
    })
}

/// Returns the private keys, and their public halves.
fn read_ssh_keys(paths: &[PathBuf], scratch: &Path) -> Result<(Vec<String>, Vec<String>), String> {
    if paths.is_empty() {
        return Err(
            "the real backend needs --ssh-key, the private key that signs in to its servers".into(),
        );
    }
    if paths.len() > MAX_SSH_KEYS {
        return Err(format!(
            "give at most {MAX_SSH_KEYS} --ssh-key files, since sshd allows few tries at a sign-in"
        ));
    }
    let read_pair = |path: &PathBuf| {
        let text = files::read_text(path).map_err(|why| format!("--ssh-key: {why}"))?;
        let private_key = trim_lines(&text);
        let public_key = ssh::tools::derive_public_key(&private_key, scratch)
            .map_err(|why| format!("--ssh-key {} {why}", path.display()))?;
        Ok((private_key, public_key))
    };
    paths.iter().map(read_pair).collect()
}

fn check_kubeconfig_flags(flags: &NodeFlags, problems: &mut Problems) {
    if let Some(folder) = &flags.kubeconfig_dir {
        if !folder.is_dir() {
            let error = format!(
                "--kubeconfig-dir {} is not a folder; make it",
                folder.display()
            );
            problems.errors.push(error);
        } else if flags.readiness == Readiness::Hook {
            let warning = "--readiness=hook does not use --kubeconfig-dir";
            problems.warnings.push(warning.into());
        }
    }
    let uses_kubeconfigs = flags.kubeconfig_dir.is_some() && flags.readiness == Readiness::Auto;
    if flags.join_tokens == JoinTokens::Mint && !uses_kubeconfigs {
        let error = "--join-tokens=mint makes tokens by kubeconfig; set --kubeconfig-dir, and \
                     --readiness=auto";
        problems.errors.push(error.into());
    }
}

/// Trims each line, and drops the empty lines.
fn trim_lines(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines.join("\n")
}

pub fn node_settings(flags: &NodeFlags) -> NodeSettings {
    NodeSettings {
        hook: flags.bootstrap_hook.clone(),
        trusts_hook: flags.readiness == Readiness::Hook,
        mints_tokens: flags.join_tokens == JoinTokens::Mint,
        reuses_disks: flags.reuse_disks,
    }
}

fn parse_jump_host(flags: &NodeFlags) -> Result<Option<Jump>, String> {
    let Some(address) = &flags.ssh_jump_host else {
        return Ok(None);
    };
    let Some(known_hosts_file) = &flags.ssh_jump_known_hosts else {
        return Ok(None);
    };
    let malformed = || format!("--ssh-jump-host {address:?} is not [user@]host[:port]");
    let url = Url::parse(&format!("ssh://{address}"))
        .ok()
        .filter(|url| url.path().is_empty())
        .ok_or_else(malformed)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-._:".contains(character);
    if host.is_empty() || !host.chars().all(is_allowed) {
        return Err(malformed());
    }
    let known_hosts = files::read_text(known_hosts_file)
        .map_err(|why| format!("--ssh-jump-known-hosts: {why}"))?;
    if !known_hosts.contains(" AAAA") {
        return Err(format!(
            "--ssh-jump-known-hosts holds no host key; make it with `ssh-keyscan {host}`, \
             and check the key"
        ));
    }
    let user = match url.username() {
        "" => ssh_user(&flags.ssh_user)?,
        named => ssh_user(named)?,
    };
    Ok(Some(Jump {
        user,
        host: host.into(),
        port: url.port().unwrap_or(DEFAULT_SSH_PORT),
        known_hosts,
    }))
}
