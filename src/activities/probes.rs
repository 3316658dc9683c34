//! Questions that a server can answer about itself.

use super::{Hosts, Outcome, Target};
use crate::domain::{code::Code, fault::Fault, safety::workload::Workload, text};

// The kernel cuts a process's name to 15 bytes.
const KUBELETS: [&str; 5] = ["kubelet", "kubelite", "k3s", "rke2", "k0s"];
const CONTAINER_SHIMS: [&str; 2] = ["containerd-shim", "conmon"];

const MAX_NODE_NAME_BYTES: usize = 253;

const MAX_ROUTES: usize = 25;
/// The routes, and any errors after them.
const MAX_ROUTE_REPORT_LINES: usize = 30;

/// The names under which the server may have registered a Node.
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

/// We put these names into commands, and we cannot trust the server that gave them.
pub fn is_node_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= MAX_NODE_NAME_BYTES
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
    let runs_any = |programs: &[&str]| {
        output
            .stdout
            .lines()
            .any(|name| programs.iter().any(|known| name.starts_with(known)))
    };
    Ok(Workload {
        has_kubelet: runs_any(&KUBELETS),
        has_containers: runs_any(&CONTAINER_SHIMS),
    })
}

pub async fn kubelet_log(
    hosts: &dyn Hosts,
    target: Target<'_>,
    max_lines: usize,
) -> Outcome<Vec<String>> {
    let lines_flag = format!("--lines={max_lines}");
    let command = ["journalctl", "--unit=kubelet", &lines_flag, "--no-pager"];
    let output = hosts.run(target, &command).await?;
    let log = output.stdout + &output.stderr;
    Ok(text::log_lines(&log, max_lines))
}

pub async fn routes(hosts: &dyn Hosts, target: Target<'_>) -> Outcome<String> {
    let output = hosts.run(target, &["ip", "-4", "route"]).await?;
    let default_routes = output
        .stdout
        .lines()
        .filter(|route| route.starts_with("default"))
        .count();
    let first_routes: Vec<_> = output
        .stdout
        .lines()
        .take(MAX_ROUTES)
        .chain(output.stderr.lines())
        .collect();
    let routes = text::tail(&first_routes.join("\n"), MAX_ROUTE_REPORT_LINES);
    Ok(match default_routes {
        0 | 1 => routes,
        2 => format!(
            "{routes}\nThere are two default routes, so replies may leave by the wrong network."
        ),
        _ => format!(
            "{routes}\nThere are {default_routes} default routes, \
             so replies may leave by the wrong network."
        ),
    })
}
