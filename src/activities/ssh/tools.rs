//! Checks that this machine's OpenSSH and the operator's key are usable.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use super::connection::install_key;
use crate::domain::text;

pub fn check_client() -> Result<(), String> {
    let output = Command::new("ssh")
        .args([
            "-F",
            "/dev/null",
            "-G",
            "-o",
            "KnownHostsCommand=true",
            "node",
        ])
        .output();
    let output = output.map_err(|_| "ssh is not on PATH; install the openssh-client package")?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    if stderr.contains("No user exists") {
        return Err(
            "ssh will not run for a user id that /etc/passwd lacks; add a line for this user"
                .into(),
        );
    }
    Err(format!(
        "ssh must be OpenSSH 8.5 or newer, which pins a key by its fingerprint: {}",
        text::scrub(&stderr)
    ))
}

/// `ssh-keygen` reads the key, since it accepts exactly the formats that `ssh` accepts.
pub fn derive_public_key(private_key: &str, scratch: &Path) -> Result<String, String> {
    if !private_key.contains("PRIVATE KEY-----") {
        return Err(
            "holds no private key in OpenSSH or PEM form; name the file without .pub".into(),
        );
    }
    let copy = install_key(private_key, &scratch.join("ssh-key-0"))
        .map_err(|error| format!("cannot be copied to {}: {error}", scratch.display()))?;
    let output = Command::new("ssh-keygen")
        .args(["-y", "-P", "", "-f"])
        .arg(copy)
        .stdin(Stdio::null())
        .output();
    let output = output
        .map_err(|_| "cannot be checked without ssh-keygen; install the openssh-client package")?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    if String::from_utf8_lossy(&output.stderr).contains("passphrase") {
        return Err("has a passphrase; remove it from a copy with `ssh-keygen -p`".into());
    }
    Err("is damaged or cut short; copy the key again".into())
}
