//! The `ssh` command with which a person reaches a server, with their own keys and our pin.

use std::{io, path::Path, process::Command};

use super::{
    connection::{jump_config, pinning_config, quoted, write_private},
    jump::ALIAS as JUMP_ALIAS,
};
use crate::domain::question::Login;

const STRICT_SETTINGS: &str = " StrictHostKeyChecking yes\n \
    GlobalKnownHostsFile /dev/null\n \
    UserKnownHostsFile /dev/null\n \
    UpdateHostKeys no\n \
    CheckHostIP no\n \
    VerifyHostKeyDNS no\n \
    NoHostAuthenticationForLocalhost no\n \
    ControlPath none\n";

/// The first value of a setting wins, so the person's own files come last. They give the keys, and
/// can neither change the host key nor reuse a connection to the address's last owner.
const OWN_FILES: &str = "Host *\n \
    Include ~/.ssh/config\n \
    Include /etc/ssh/ssh_config\n";

/// Its files go in `scratch`, which must be private and must outlast the command. The caller adds
/// the remote command.
pub fn command(login: &Login, identity: Option<&Path>, scratch: &Path) -> io::Result<Command> {
    check_plain(login)?;
    // `ssh` gives this file to a jump host of the person's own too, which keeps its own settings.
    let server = login.address.to_string();
    let mut config = pinning_config(&server, &login.fingerprints);
    if let Some(jump) = &login.jump {
        config += &jump_config(&server, jump, scratch)?;
    }
    if let Some(identity) = identity {
        // In the file, so that it serves for the jump host too.
        config.extend(["Host *\n IdentityFile ", &quoted(identity), "\n"]);
    }
    config.extend([
        "Host ",
        &server,
        " ",
        JUMP_ALIAS,
        "\n",
        STRICT_SETTINGS,
        OWN_FILES,
    ]);

    let mut command = Command::new("ssh");
    command
        .arg("-F")
        .arg(write_private(&scratch.join("config"), &config)?);
    command.args([
        "-l",
        &login.user,
        "-p",
        &login.port.to_string(),
        "--",
        &server,
    ]);
    Ok(command)
}

/// A config file can run commands on this machine, and these words come from another.
fn check_plain(login: &Login) -> io::Result<()> {
    let is_plain = |word: &String, marks: &str| {
        !word.is_empty()
            && !word.starts_with('-')
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let jump_names = login.jump.iter().flat_map(|jump| [&jump.user, &jump.host]);
    let is_sound = !login.fingerprints.is_empty()
        && login
            .fingerprints
            .iter()
            .all(|fingerprint| is_plain(fingerprint, ":+/"))
        && jump_names
            .chain([&login.user])
            .all(|name| is_plain(name, "-._:@"));
    if is_sound {
        Ok(())
    } else {
        Err(io::Error::other(
            "the provider gave a user, a host or a host key that ssh cannot take",
        ))
    }
}
