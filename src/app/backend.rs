//! Builds the real activities from the flags.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    activities::{
        Activities, files,
        kubernetes::{ExitStatusOnly, Kubernetes},
        openstack::{Coordinator, Defaults, OpenStack, UserData},
        ssh::{self, Jump, Ssh},
    },
    config::{
        flags::{CloudFlags, JoinTokens, NodeFlags, Readiness},
        problems::Problems,
        values::ssh_user,
    },
    domain::operation::NodeSettings,
};

pub struct Nodes {
    ssh: Arc<Ssh>,
    kubeconfig_dir: Option<PathBuf>,
    pub public_key: String,
}

impl Nodes {
    pub fn with(self, cloud: Arc<OpenStack>) -> Activities {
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
        user_data: problems.take(user_data).flatten().unwrap_or_default(),
    };
    problems
        .warnings
        .extend(flags.base_user_data.as_deref().and_then(UserData::warning));
    if flags.key_name.is_none() {
        problems.warnings.push(
            "--key-name is not set, so the image or the user data must let --ssh-key in".into(),
        );
    }
    problems.take(OpenStack::new(flags.credentials(), defaults, coordinator))
}

pub fn nodes(flags: &NodeFlags, scratch: &Path, problems: &mut Problems) -> Option<Nodes> {
    match (&flags.kubeconfig_dir, flags.readiness) {
        (Some(folder), _) if !folder.is_dir() => problems.errors.push(format!(
            "--kubeconfig-dir {} is not a folder; make it",
            folder.display()
        )),
        (Some(_), Readiness::Hook) => problems
            .warnings
            .push("--readiness=hook does not use --kubeconfig-dir".into()),
        _ => {}
    }
    let uses_kubeconfigs = flags.kubeconfig_dir.is_some() && flags.readiness == Readiness::Auto;
    if flags.join_tokens == JoinTokens::Mint && !uses_kubeconfigs {
        problems
            .errors
            .push("--join-tokens=mint makes tokens by kubeconfig; set --kubeconfig-dir, and --readiness=auto".into());
    }
    let jump = problems.take(jump(flags));
    problems.take(ssh::tools::check_client())?;
    let path =
        problems.take(flags.ssh_key.as_ref().ok_or(
            "the real backend needs --ssh-key, the private key that signs in to its servers",
        ))?;
    let private_key =
        problems.take(files::text(path).map_err(|why| format!("--ssh-key: {why}")))?;
    let private_key = private_key
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n");
    let public_key = problems.take(
        ssh::tools::public_half(&private_key, scratch)
            .map_err(|why| format!("--ssh-key {} {why}", path.display())),
    )?;

    let settings = ssh::Settings {
        private_key,
        user: flags.ssh_user.clone(),
        port: flags.ssh_port,
        jump: jump?,
    };
    let ssh = Arc::new(problems.take(Ssh::new(&settings, scratch))?);
    Some(Nodes {
        ssh,
        kubeconfig_dir: flags.kubeconfig_dir.clone(),
        public_key,
    })
}

pub fn node_settings(flags: &NodeFlags) -> NodeSettings {
    NodeSettings {
        hook: flags.bootstrap_hook.clone(),
        trusts_hook: flags.readiness == Readiness::Hook,
        mints_tokens: flags.join_tokens == JoinTokens::Mint,
        reuses_disks: flags.reuse_disks,
    }
}

fn jump(flags: &NodeFlags) -> Result<Option<Jump>, String> {
    let (Some(place), Some(known_hosts)) = (&flags.ssh_jump_host, &flags.ssh_jump_known_hosts)
    else {
        return Ok(None);
    };
    let malformed = || format!("--ssh-jump-host {place:?} is not [user@]host[:port]");
    let url = url::Url::parse(&format!("ssh://{place}"))
        .ok()
        .filter(|url| url.path().is_empty())
        .ok_or_else(malformed)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host.is_empty()
        || !host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c))
    {
        return Err(malformed());
    }
    let known_hosts =
        files::text(known_hosts).map_err(|why| format!("--ssh-jump-known-hosts: {why}"))?;
    if !known_hosts.contains(" AAAA") {
        return Err(format!(
            "--ssh-jump-known-hosts holds no host key; make it with `ssh-keyscan {host}`, and check the key"
        ));
    }
    let user = ssh_user(
        Some(url.username())
            .filter(|user| !user.is_empty())
            .unwrap_or(&flags.ssh_user),
    )?;
    Ok(Some(Jump {
        user,
        host: host.into(),
        port: url.port().unwrap_or(22),
        known_hosts,
    }))
}
