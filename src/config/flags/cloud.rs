//! The cloud, and how its servers are reached.

use std::{env, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use crate::{
    activities::openstack::CredentialSource,
    config::{
        go_style::duration,
        values::{region, ssh_user},
    },
    domain::ids::Region,
};

#[derive(Args, Clone)]
#[command(next_help_heading = "Cloud")]
pub struct CloudFlags {
    /// The real cloud or the fake; auto is real when --region is set
    #[arg(
        long,
        default_value = "auto",
        value_name = "BACKEND",
        ignore_case = true
    )]
    ovh_backend: BackendChoice,
    /// The same as --ovh-backend=fake
    #[arg(long)]
    use_fake_backend: bool,
    /// The OpenStack region, such as GRA11, of offerings that name none
    #[arg(long, value_parser = region)]
    pub region: Option<Region>,
    /// Take credentials from this entry of clouds.yaml and secure.yaml [default: $OS_CLOUD]
    #[arg(long, value_name = "NAME")]
    os_cloud: Option<String>,
    /// Take credentials from an openrc file, or a folder with a file for each OS_* variable. It is
    /// read at each sign-in
    #[arg(long, value_name = "PATH")]
    os_credentials: Option<PathBuf>,
    /// The base image, by name or id
    #[arg(long)]
    pub image: Option<String>,
    /// The key pair that holds the public half of --ssh-key
    #[arg(long, value_name = "NAME")]
    pub key_name: Option<String>,
    /// The network, by name or id; empty means the project's default
    #[arg(long, default_value = "Ext-Net")]
    pub network: String,
    /// cloud-init user data for every server
    #[arg(long, value_name = "FILE")]
    pub base_user_data: Option<PathBuf>,
    /// Requests a second to each service, for the whole pool; Keystone gets a twentieth. 0 for no
    /// limit
    #[arg(
        long,
        default_value_t = 18,
        value_name = "N",
        value_parser = clap::value_parser!(u32).range(..=1000)
    )]
    cloud_rate: u32,
    /// How long each slow step takes on the fake
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = duration)]
    pub fake_pace: Duration,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Nodes")]
pub struct NodeFlags {
    /// The private key that signs in to servers; the real backend needs it. Repeat it to rotate: each is
    /// tried in turn
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub ssh_key: Vec<PathBuf>,
    /// Who it signs in as, with passwordless sudo
    #[arg(long, default_value = "ubuntu", value_name = "USER", value_parser = ssh_user)]
    pub ssh_user: String,
    /// The port of the servers' sshd
    #[arg(
        long,
        default_value_t = 22,
        value_name = "PORT",
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    pub ssh_port: u16,
    #[arg(
        long,
        value_name = "HOST",
        requires = "ssh_jump_known_hosts",
        help = "Reach servers through [user@]host[:port], with --ssh-key"
    )]
    pub ssh_jump_host: Option<String>,
    /// A known_hosts file with the jump host's key
    #[arg(long, value_name = "FILE", requires = "ssh_jump_host")]
    pub ssh_jump_known_hosts: Option<PathBuf>,
    /// The image's program that joins a cluster
    #[arg(
        long,
        default_value = "/opt/bigfleet/bootstrap",
        value_name = "PATH",
        value_parser = hook_path
    )]
    pub bootstrap_hook: String,
    /// What CONFIGURED and IDLE rest on
    #[arg(long, default_value = "auto", value_name = "MODE")]
    pub readiness: Readiness,
    /// A kubeconfig for each cluster, in a file named for its id
    #[arg(long, value_name = "DIR")]
    pub kubeconfig_dir: Option<PathBuf>,
    /// Where a server gets the token with which it joins
    #[arg(long, default_value = "blob", value_name = "SOURCE")]
    pub join_tokens: JoinTokens,
    /// Let a drained server join another cluster with its old disk, where it would get a new one
    #[arg(long)]
    pub reuse_disks: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum BackendChoice {
    Auto,
    Ovh,
    Fake,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Backend {
    Ovh,
    Fake,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Readiness {
    /// The cluster's word: by its kubeconfig if we have one, or else by kubectl on the node
    Auto,
    /// The exit status of the hook and of kubectl, as the Go provider has it
    Hook,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum JoinTokens {
    /// From the shard's blob
    Blob,
    /// Each Configure makes one, in a cluster that has a kubeconfig
    Mint,
}

impl CloudFlags {
    /// Production must never run on the fake by accident.
    pub fn backend(&self, nodes: &NodeFlags) -> Result<Backend, String> {
        let real_settings = self.real_cloud_settings(nodes);
        match (self.ovh_backend, self.use_fake_backend) {
            (BackendChoice::Ovh, true) => Err(
                "--ovh-backend=ovh and --use-fake-backend contradict each other; drop one".into(),
            ),
            (BackendChoice::Fake, _) | (_, true) => Ok(Backend::Fake),
            (BackendChoice::Ovh, _) => Ok(Backend::Ovh),
            (BackendChoice::Auto, _) if self.region.is_some() => Ok(Backend::Ovh),
            (BackendChoice::Auto, _) if real_settings.is_empty() => Ok(Backend::Fake),
            (BackendChoice::Auto, _) => Err(format!(
                "there are settings for a real cloud ({}) but no --region, \
                 which would mean the fake backend; set --region, \
                 or ask for the fake with --use-fake-backend",
                real_settings.join(", ")
            )),
        }
    }

    /// The names of the given settings that only a real cloud needs.
    fn real_cloud_settings(&self, nodes: &NodeFlags) -> Vec<&'static str> {
        let has_auth_url = env::var_os("OS_AUTH_URL").is_some_and(|url| !url.is_empty());
        let settings = [
            ("OS_AUTH_URL", has_auth_url),
            ("--os-cloud", self.credentials().cloud.is_some()),
            ("--os-credentials", self.os_credentials.is_some()),
            ("--image", self.image.is_some()),
            ("--ssh-key", !nodes.ssh_key.is_empty()),
        ];
        settings
            .into_iter()
            .filter_map(|(name, is_set)| is_set.then_some(name))
            .collect()
    }

    pub fn credentials(&self) -> CredentialSource {
        let cloud = self
            .os_cloud
            .clone()
            .or_else(|| env::var("OS_CLOUD").ok())
            .filter(|cloud| !cloud.is_empty());
        CredentialSource::new(cloud, self.os_credentials.clone())
    }

    /// The time between requests, or zero for no limit. Redis keeps whole milliseconds, so the time
    /// is rounded up.
    pub fn request_interval(&self) -> Duration {
        if self.cloud_rate == 0 {
            return Duration::ZERO;
        }
        Duration::from_millis(1000_u64.div_ceil(u64::from(self.cloud_rate)))
    }
}

fn hook_path(path: &str) -> Result<String, String> {
    if !path.starts_with('/') || path.ends_with('/') || path.contains('=') {
        return Err("give the program's absolute path, with no = in it".into());
    }
    Ok(path.into())
}
