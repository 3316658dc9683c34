//! Opens an SSH session that trusts one host key and nothing of this machine's own settings.

use std::{
    fs::File,
    io::{self, Write},
    num::NonZeroUsize,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use openssh::{ControlPersist, KnownHosts, Session, SessionBuilder};
use tempfile::NamedTempFile;

use super::{
    Settings,
    jump::{ALIAS as JUMP_ALIAS, JumpHost},
};
use crate::{
    activities::{Outcome, Target, host_key, with_causes},
    domain::{
        code::Code,
        fault::Fault,
        machine::Host,
        question::{Jump, Login},
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long a master process outlives a worker that was killed.
const ORPHAN_SECONDS: NonZeroUsize = NonZeroUsize::new(10).unwrap();

/// We choose the key exchange, since the default takes about 90 ms longer.
const BASE_CONFIG: &str = "Host *\n \
    BatchMode yes\n \
    StrictHostKeyChecking yes\n \
    IdentitiesOnly yes\n \
    IdentityAgent none\n \
    GlobalKnownHostsFile /dev/null\n \
    UserKnownHostsFile /dev/null\n \
    UpdateHostKeys no\n \
    KexAlgorithms ^curve25519-sha256\n";

pub struct Connector {
    scratch: PathBuf,
    user: String,
    port: u16,
    /// The settings that every session shares.
    common_config: String,
    jump: Option<JumpHost>,
    jump_settings: Option<Jump>,
}

impl Connector {
    /// `scratch` must be private. The keys are copied there, since `ssh` refuses a
    /// key that others can read, which is how Kubernetes mounts one.
    pub fn new(settings: &Settings, scratch: &Path) -> io::Result<Self> {
        let mut common_config = String::from(BASE_CONFIG);
        for (index, private_key) in settings.private_keys.iter().enumerate() {
            let key = install_key(private_key, &scratch.join(format!("ssh-key-{index}")))?;
            common_config.extend([" IdentityFile ", &quoted(&key), "\n"]);
        }
        let mut jump = None;
        if let Some(jump_settings) = &settings.jump {
            common_config = jump_config(&every_server(), jump_settings, scratch)? + &common_config;
            let config_path = write_private(&scratch.join("jump-config"), &common_config)?;
            jump = Some(JumpHost::new(session_builder(&config_path, scratch)));
        }
        Ok(Self {
            scratch: scratch.into(),
            user: settings.user.clone(),
            port: settings.port,
            common_config,
            jump,
            jump_settings: settings.jump.clone(),
        })
    }

    pub fn login(&self, target: Target<'_>) -> Outcome<Login> {
        let server = &target.host.server;
        let no_address = || {
            Fault::transient(
                Code::SshUnreachable,
                format!("server {server} has no address on its network"),
            )
        };
        let address = target.host.address.ok_or_else(no_address)?;
        let fingerprints = fingerprints(target.host)?;
        let user = target
            .spec
            .launch_options
            .ssh_user
            .as_ref()
            .unwrap_or(&self.user);

        Ok(Login {
            address,
            port: self.port,
            user: user.clone(),
            fingerprints,
            jump: self.jump_settings.clone(),
        })
    }

    pub async fn connect(&self, target: Target<'_>) -> Outcome<Session> {
        let Login {
            address,
            user,
            fingerprints,
            ..
        } = self.login(target)?;
        let config = self.write_session_config(&fingerprints).await?;
        let mut builder = session_builder(config.path(), &self.scratch);
        builder.user(user.clone()).port(self.port);
        builder
            .connect_mux(address.to_string())
            .await
            .map_err(|error| {
                let endpoint = format!("{address} port {}", self.port);
                let user = user + &key_pair_in_words(target.host);
                classify(&with_causes(&error), &endpoint, &user, &fingerprints[0])
            })
    }

    async fn write_session_config(&self, fingerprints: &[String]) -> Outcome<NamedTempFile> {
        let mut config = pinning_config(&every_server(), fingerprints);
        if let Some(jump) = &self.jump {
            let socket = quoted(&jump.socket().await?);
            config = format!("Host {JUMP_ALIAS}\n ControlPath {socket}\n{config}");
        }
        config.push_str(&self.common_config);

        let cannot_write = |error: io::Error| {
            Fault::transient(
                Code::Internal,
                format!("cannot write an ssh config: {error}"),
            )
        };
        let mut file = NamedTempFile::new_in(&self.scratch).map_err(cannot_write)?;
        file.write_all(config.as_bytes()).map_err(cannot_write)?;
        Ok(file)
    }
}

/// The pattern of `Host` for a config that serves only our own sessions.
fn every_server() -> String {
    format!("* !{JUMP_ALIAS}")
}

/// Writes the jump host's known hosts, and returns the config that sends sessions through it.
/// `servers` is a pattern of `Host`.
pub fn jump_config(servers: &str, jump: &Jump, scratch: &Path) -> io::Result<String> {
    let Jump {
        user,
        host,
        port,
        known_hosts,
    } = jump;
    let known_hosts_path = write_private(&scratch.join("jump-known-hosts"), known_hosts)?;
    Ok(format!(
        "Host {JUMP_ALIAS}\n \
         HostName {host}\n \
         User {user}\n \
         Port {port}\n \
         ConnectTimeout 10\n \
         UserKnownHostsFile {}\n\
         Host {servers}\n \
         ProxyJump {JUMP_ALIAS}\n",
        quoted(&known_hosts_path)
    ))
}

/// The `KnownHostsCommand` accepts the key that the server offers only if its fingerprint is a pin.
pub fn pinning_config(servers: &str, fingerprints: &[String]) -> String {
    let newest = &fingerprints[0];
    let oldest = &fingerprints[fingerprints.len() - 1];
    format!(
        "Host {servers}\n \
         HostKeyAlias node\n \
         HostKeyAlgorithms ssh-ed25519\n \
         KnownHostsCommand /bin/sh -c \
         'case \"$1\" in \"$2\" | \"$3\") echo node \"$4\" \"$5\";; esac' \
         - %f {newest} {oldest} %t %K\n"
    )
}

/// After a change of key, this tells which key the server still wants.
fn key_pair_in_words(host: &Host) -> String {
    let Some(build) = &host.built_from else {
        return String::new();
    };
    match (build.key_pair.as_deref(), &build.key_fingerprint) {
        (None | Some(""), _) => String::new(),
        (Some(name), None) => format!("; the server was built with key pair {name:?}"),
        (Some(name), Some(key)) => {
            format!("; the server was built with key pair {name:?}, when it held the key {key}")
        }
    }
}

/// Turns the message of a failed connection into a fault.
fn classify(message: &str, endpoint: &str, user: &str, fingerprint: &str) -> Fault {
    let message = message.trim_start_matches("failed to connect to the remote host: ");
    if message.contains("Host key verification failed")
        || message.contains("no matching host key type")
    {
        let cause = format!("host key mismatch: {endpoint} did not show {fingerprint}");
        Fault::rejected(Code::HostKeyMismatch, cause)
    } else if message.contains("UNKNOWN port 65535") {
        // That is how ssh names its pipe to a jump host. ssh hides the jump host's own error.
        let cause = format!(
            "the jump host did not reach {endpoint}; it needs a route there, and TCP forwarding"
        );
        Fault::transient(Code::SshUnreachable, cause)
    } else if message.contains("Permission denied (") {
        // On a first boot, sshd answers before cloud-init has installed the key.
        let cause = format!("{endpoint} did not accept our key for user {user}");
        Fault::transient(Code::SshDenied, cause)
    } else {
        let cause = format!("SSH to {endpoint} failed: {message}");
        Fault::transient(Code::SshUnreachable, cause)
    }
}

fn session_builder(config: &Path, scratch: &Path) -> SessionBuilder {
    let mut builder = SessionBuilder::default();
    builder
        .config_file(config)
        .control_directory(scratch)
        .known_hosts_check(KnownHosts::Strict)
        .connect_timeout(CONNECT_TIMEOUT)
        .server_alive_interval(KEEP_ALIVE)
        .control_persist(ControlPersist::IdleFor(ORPHAN_SECONDS));
    builder
}

/// The fingerprints of the one or two keys that the server may show, the newest first.
pub fn fingerprints(host: &Host) -> Outcome<Vec<String>> {
    let cause = || {
        format!(
            "host key mismatch: server {} has no usable pin",
            host.server
        )
    };
    let fingerprints: Option<_> = host
        .accepted_keys()
        .into_iter()
        .map(host_key::fingerprint)
        .collect();
    fingerprints.ok_or_else(|| Fault::rejected(Code::HostKeyMismatch, cause()))
}

pub fn install_key(private_key: &str, path: &Path) -> io::Result<PathBuf> {
    write_private(path, private_key)
}

pub fn write_private(path: &Path, text: &str) -> io::Result<PathBuf> {
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?;
    // `ssh` refuses a key whose last line does not end.
    writeln!(file, "{}", text.trim())?;
    Ok(path.into())
}

pub fn quoted(path: &Path) -> String {
    format!(
        "\"{}\"",
        path.display()
            .to_string()
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    )
}
