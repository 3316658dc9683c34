//! `user-data`: the cloud-init file that makes a stock image fit to join a kubeadm cluster.

use clap::Args;

use super::output::say;

const PREPARE: &str = "/opt/bigfleet/prepare";
const FILES: [(&str, &str); 4] = [
    (
        "/opt/bigfleet/bootstrap",
        include_str!("../../deploy/node/bootstrap"),
    ),
    (
        "/opt/bigfleet/bootstrap.reset",
        include_str!("../../deploy/node/bootstrap.reset"),
    ),
    (PREPARE, include_str!("../../deploy/node/prepare")),
    (
        "/usr/local/bin/kubectl",
        include_str!("../../deploy/node/kubectl"),
    ),
];
/// The first minor version whose kubeadm reads the configuration that the hook writes.
const OLDEST_MINOR: u16 = 31;

#[derive(Args)]
pub struct UserDataFlags {
    /// Your clusters' minor version, such as v1.34
    #[arg(long, value_name = "VERSION", value_parser = minor_version)]
    kubernetes: u16,
}

pub fn print(flags: &UserDataFlags) {
    say!("{}", text(flags.kubernetes).trim_end());
}

pub fn text(minor: u16) -> String {
    let mut lines = vec!["#cloud-config\nwrite_files:".to_owned()];
    for (path, content) in FILES {
        lines.push(format!(
            "  - path: {path}\n    permissions: \"0755\"\n    content: |"
        ));
        for line in content.lines() {
            lines.push(format!("      {line}").trim_end().to_owned());
        }
    }
    lines.push(format!("runcmd:\n  - [{PREPARE}, v1.{minor}]\n"));
    lines.join("\n")
}

pub fn minor_version(text: &str) -> Result<u16, String> {
    let minor = text
        .trim_start_matches('v')
        .strip_prefix("1.")
        .and_then(|minor| minor.parse().ok());
    match minor {
        Some(minor @ OLDEST_MINOR..) => Ok(minor),
        Some(_) => Err(format!(
            "the hook needs Kubernetes v1.{OLDEST_MINOR} or newer"
        )),
        None => Err("give a minor version with no patch number, such as v1.34".into()),
    }
}
