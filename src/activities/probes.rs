//! Questions that a server can answer about itself.

use super::{Hosts, Outcome, Target};
use crate::domain::{code::Code, fault::Fault, text};

// The kernel cuts a process's name to 15 bytes.
const KUBELETS: [&str; 5] = ["kubelet", "kubelite", "k3s", "rke2", "k0s"];
const CONTAINER_SHIMS: [&str; 2] = ["containerd-shim", "conmon"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Workload {
    pub has_kubelet: bool,
    pub has_containers: bool,
}

/// The names under which it may have registered a Node.
pub async fn names(hosts: &dyn Hosts, target: Target<'_>) -> Outcome<Vec<String>> {
    let output = hosts
        .run(target, &["sh", "-c", "hostname; hostname -f"])
        .await?;
    Ok(output
        .stdout
        .lines()
        .map(str::to_lowercase)
        .filter(|name| is_node_name(name))
        .collect())
}

/// A name from a server is no more trusted than the server, and it goes into commands.
pub fn is_node_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

pub async fn workload(hosts: &dyn Hosts, target: Target<'_>) -> Outcome<Workload> {
    // A process that ends meanwhile makes `cat` fail, so only an empty answer is a fault.
    let output = hosts
        .run(target, &["sh", "-c", "cat /proc/[0-9]*/comm"])
        .await?;
    if output.stdout.trim().is_empty() {
        return Err(Fault::transient(
            Code::NodeCommandFailed,
            "the server did not list its processes",
        ));
    }
    let runs = |programs: &[&str]| {
        output
            .stdout
            .lines()
            .any(|name| programs.iter().any(|known| name.starts_with(known)))
    };
    Ok(Workload {
        has_kubelet: runs(&KUBELETS),
        has_containers: runs(&CONTAINER_SHIMS),
    })
}

pub async fn kubelet_log(hosts: &dyn Hosts, target: Target<'_>) -> Outcome<String> {
    let output = hosts
        .run(
            target,
            &["journalctl", "--unit=kubelet", "--lines=25", "--no-pager"],
        )
        .await?;
    Ok(text::tail(&(output.stdout + &output.stderr), 25))
}

pub async fn routes(hosts: &dyn Hosts, target: Target<'_>) -> Outcome<String> {
    let output = hosts.run(target, &["ip", "-4", "route"]).await?;
    let defaults = output
        .stdout
        .lines()
        .filter(|route| route.starts_with("default"))
        .count();
    let first_routes: Vec<_> = output
        .stdout
        .lines()
        .take(25)
        .chain(output.stderr.lines())
        .collect();
    let routes = text::tail(&first_routes.join("\n"), 30);
    Ok(match defaults {
        0 | 1 => routes,
        2 => format!(
            "{routes}\nThere are two default routes, so replies may leave by the wrong network."
        ),
        _ => format!(
            "{routes}\nThere are {defaults} default routes, so replies may leave by the wrong network."
        ),
    })
}
