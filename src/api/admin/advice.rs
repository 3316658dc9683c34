//! Completes the commands in a finding's next step, so that they can be pasted.

use std::borrow::Cow;

use super::stuck::Item;
use crate::domain::finding::Subject;

/// Each shows one machine.
const VIEWS: [&str; 3] = [
    "bigfleet-ovh describe",
    "bigfleet-ovh logs",
    "bigfleet-ovh logs --source kubelet",
];
/// Each takes the name of a server or its Node, which is the id of a machine that we launched.
const OTHER_TOOLS: [&str; 2] = ["kubectl describe node", "openstack server unlock"];
const ORDERS: [&str; 6] = [
    "retry",
    "cancel",
    "retire",
    "retire --force",
    "hold",
    "release",
];

/// The arguments with which an order reaches exactly the machines of one finding.
pub fn selection(items: &[Item], finding: &str, cluster: Option<&str>) -> String {
    match (items, cluster) {
        ([only], _) => for_a_shell(only.finding.subject.id()).into_owned(),
        (_, None) => format!("--finding {finding}"),
        (_, Some(cluster)) => format!("--finding {finding} --cluster={}", for_a_shell(cluster)),
    }
}

/// Commands stand between backticks.
pub fn with_arguments(first: &Item, selection: &str) -> String {
    let parts = first.next_step.split('`').enumerate().map(|(index, part)| {
        let is_command = index % 2 == 1;
        is_command
            .then(|| complete(part, first, selection))
            .flatten()
            .unwrap_or_else(|| part.into())
    });
    parts.collect::<Vec<_>>().join("`")
}

/// `None` if the command needs nothing more.
fn complete(command: &str, first: &Item, selection: &str) -> Option<String> {
    let subject = &first.finding.subject;
    let id = for_a_shell(subject.id());
    let subcommand = command.trim_start_matches("bigfleet-ovh ");
    let is_imported = subject.id().contains('/');
    Some(match subject {
        _ if subcommand == "resume" => format!("{command} {}", for_a_shell(first.paused.as_ref()?)),
        Subject::Machine(_) if VIEWS.contains(&command) => format!("{command} {id}"),
        Subject::Machine(_) if OTHER_TOOLS.contains(&command) && !is_imported => {
            format!("{command} {id}")
        }
        Subject::Machine(_)
            if matches!(subcommand, "retire" | "retire --force")
                && first.is_held
                && selection == id =>
        {
            format!("bigfleet-ovh release {id} && bigfleet-ovh {subcommand} {id}")
        }
        Subject::Machine(_) if ORDERS.contains(&subcommand) => {
            format!("bigfleet-ovh {subcommand} {selection}")
        }
        Subject::Server(_) if command == "openstack server delete" => format!("{command} {id}"),
        Subject::Cluster(_) if subcommand == "roll resume" && !first.is_every_roll_paused => {
            format!("{command} --cluster={id}")
        }
        Subject::Shard(_) => {
            let command = command.replace("--from SHARD", &format!("--from={id}"));
            match (
                command.strip_suffix("--to OTHER"),
                &first.only_listing_shard,
            ) {
                (Some(start), Some(to)) => format!("{start}--to={}", for_a_shell(to)),
                _ => command,
            }
        }
        _ => return None,
    })
}

/// No shell can be given a NUL byte.
pub fn for_a_shell(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}
