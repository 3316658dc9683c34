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

use super::{
    Jump, Settings,
    jump::{ALIAS as JUMP_ALIAS, JumpHost},
};
use crate::{
    activities::{Outcome, Target, host_key, with_causes},
    domain::{code::Code, fault::Fault, machine::Host},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long a master process outlives a worker that was killed.
const ORPHAN_SECONDS: NonZeroUsize = NonZeroUsize::new(10).unwrap();

pub struct Connector {
    scratch: PathBuf,
    key: PathBuf,
    user: String,
    port: u16,
    /// The settings that every session shares.
    common: String,
    jump: Option<JumpHost>,
}

impl Connector {
    /// `scratch` must be private. The key is copied there, since `ssh` refuses a
    /// key that others can read, which is how Kubernetes mounts one.
    pub fn new(settings: &Settings, scratch: &Path) -> io::Result<Self> {
        let key = install_key(&settings.private_key, scratch)?;
        let mut common = String::new();
        if let Some(Jump {
            user,
            host,
            port,
            known_hosts,
        }) = &settings.jump
        {
            let known_hosts = quoted(&write_private(
                &scratch.join("jump-known-hosts"),
                known_hosts,
            )?);
            common = format!(
                "Host {JUMP_ALIAS}\n HostName {host}\n User {user}\n Port {port}\n ConnectTimeout 10\n \
                 IdentityFile {}\n UserKnownHostsFile {known_hosts}\n\
                 Host * !{JUMP_ALIAS}\n ProxyJump {JUMP_ALIAS}\n",
                quoted(&key)
            );
        }
        // The default key exchange takes about 90 ms longer.
        common += "Host *\n BatchMode yes\n StrictHostKeyChecking yes\n IdentitiesOnly yes\n IdentityAgent none\n \
                   GlobalKnownHostsFile /dev/null\n UserKnownHostsFile /dev/null\n UpdateHostKeys no\n \
                   KexAlgorithms ^curve25519-sha256\n";
        let mut jump = None;
        if settings.jump.is_some() {
            jump = Some(JumpHost::new(session_builder(
                &write_private(&scratch.join("jump-config"), &common)?,
                scratch,
            )));
        }
        Ok(Self {
            scratch: scratch.into(),
            key,
            user: settings.user.clone(),
            port: settings.port,
            common,
            jump,
        })
    }

    pub async fn connect(&self, target: Target<'_>) -> Outcome<Session> {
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

        // The command vouches for the key that was offered only if its fingerprint is a pin.
        let fingerprint = &fingerprints[0];
        let other = &fingerprints[fingerprints.len() - 1];
        let mut own = format!(
            "Host * !{JUMP_ALIAS}\n HostKeyAlias node\n HostKeyAlgorithms ssh-ed25519\n KnownHostsCommand /bin/sh -c \
             'case \"$1\" in \"$2\" | \"$3\") echo node \"$4\" \"$5\";; esac' - %f {fingerprint} {other} %t %K\n"
        );
        if let Some(jump) = &self.jump {
            own = format!(
                "Host {JUMP_ALIAS}\n ControlPath {}\n{own}",
                quoted(&jump.socket().await?)
            );
        }
        let local = |error: io::Error| {
            Fault::transient(
                Code::Internal,
                format!("cannot write an ssh config: {error}"),
            )
        };
        let mut config = tempfile::NamedTempFile::new_in(&self.scratch).map_err(local)?;
        config
            .write_all((own + &self.common).as_bytes())
            .map_err(local)?;

        let mut builder = session_builder(config.path(), &self.scratch);
        builder
            .user(user.clone())
            .port(self.port)
            .keyfile(&self.key);
        builder.connect_mux(address.to_string()).await.map_err(|error| {
            let said = with_causes(&error);
            let place = format!("{address} port {}", self.port);
            let said = said.trim_start_matches("failed to connect to the remote host: ");
            if said.contains("Host key verification failed") || said.contains("no matching host key type") {
                Fault::rejected(Code::HostKeyMismatch, format!("host key mismatch: {place} did not show {fingerprint}"))
            } else if said.contains("UNKNOWN port 65535") {
                // That is how ssh names its pipe to a jump, whose own error it does not pass on.
                let cause = format!("the jump host did not reach {place}; it needs a route there, and TCP forwarding");
                Fault::transient(Code::SshUnreachable, cause)
            } else if said.contains("Permission denied (") {
                // On a first boot, sshd answers before cloud-init has installed the key.
                Fault::transient(Code::SshDenied, format!("{place} did not accept our key for user {user}"))
            } else {
                Fault::transient(Code::SshUnreachable, format!("SSH to {place} failed: {said}"))
            }
        })
    }
}

fn session_builder(config: &Path, scratch: &Path) -> SessionBuilder {
    let mut builder = SessionBuilder::default();
    builder
        .config_file(config)
        .control_directory(scratch)
        .known_hosts_check(KnownHosts::Strict);
    builder
        .connect_timeout(CONNECT_TIMEOUT)
        .server_alive_interval(KEEP_ALIVE);
    builder.control_persist(ControlPersist::IdleFor(ORPHAN_SECONDS));
    builder
}

/// Of the one or two keys that the server may show, the newest first.
pub fn fingerprints(host: &Host) -> Outcome<Vec<String>> {
    let cause = || {
        format!(
            "host key mismatch: server {} has no usable pin",
            host.server
        )
    };
    let all: Option<_> = host
        .accepted_keys()
        .into_iter()
        .map(host_key::fingerprint)
        .collect();
    all.ok_or_else(|| Fault::rejected(Code::HostKeyMismatch, cause()))
}

pub fn install_key(private_key: &str, scratch: &Path) -> io::Result<PathBuf> {
    write_private(&scratch.join("ssh-key"), private_key)
}

fn write_private(path: &Path, text: &str) -> io::Result<PathBuf> {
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

fn quoted(path: &Path) -> String {
    format!(
        "\"{}\"",
        path.display()
            .to_string()
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    )
}
