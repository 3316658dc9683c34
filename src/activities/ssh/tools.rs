//! Checks that this machine's OpenSSH, and the operator's key, will do.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use super::connection::install_key;
use crate::domain::text;

pub fn check_client() -> Result<(), String> {
    let probe = Command::new("ssh")
        .args([
            "-F",
            "/dev/null",
            "-G",
            "-o",
            "KnownHostsCommand=true",
            "node",
        ])
        .output();
    let probe = probe.map_err(|_| "ssh is not on PATH; install the openssh-client package")?;
    let said = String::from_utf8_lossy(&probe.stderr);
    match (probe.status.success(), said.contains("No user exists")) {
        (true, _) => Ok(()),
        (false, true) => Err(
            "ssh will not run for a user id that /etc/passwd lacks; add a line for this user"
                .into(),
        ),
        (false, false) => Err(format!(
            "ssh must be OpenSSH 8.5 or newer, which pins a key by its fingerprint: {}",
            text::scrub(&said)
        )),
    }
}

/// `ssh-keygen` reads it, since that reads just the formats that `ssh` does.
pub fn public_half(private_key: &str, scratch: &Path) -> Result<String, String> {
    if !private_key.contains("PRIVATE KEY-----") {
        return Err(
            "holds no private key in OpenSSH or PEM form; name the file without .pub".into(),
        );
    }
    let copy = install_key(private_key, scratch)
        .map_err(|error| format!("cannot be copied to {}: {error}", scratch.display()))?;
    let read = Command::new("ssh-keygen")
        .args(["-y", "-P", "", "-f"])
        .arg(copy)
        .stdin(Stdio::null())
        .output();
    let read = read
        .map_err(|_| "cannot be checked without ssh-keygen; install the openssh-client package")?;
    match (
        read.status.success(),
        String::from_utf8_lossy(&read.stderr).contains("passphrase"),
    ) {
        (true, _) => Ok(String::from_utf8_lossy(&read.stdout).into()),
        (false, true) => Err("has a passphrase; remove it from a copy with `ssh-keygen -p`".into()),
        (false, false) => Err("is damaged or cut short; copy the key again".into()),
    }
}
