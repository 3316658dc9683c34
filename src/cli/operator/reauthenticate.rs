//! `reauthenticate`: has every worker sign in again, and waits until each has tried.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{orders::OrderFlags, print};
use crate::{
    api::admin::views::{Overview, Process},
    cli::output::say,
    domain::orders::Order,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Several heartbeats, and a slow sign-in.
const PATIENCE: Duration = Duration::from_mins(2);

pub async fn run(flags: &OrderFlags) -> Result<ExitCode> {
    let client = flags.admin.client()?;
    let before: Overview = client.get(&["status"], &[]).await?;
    let code = flags.send(Order::Reauthenticate).await?;
    if flags.dry_run || code != ExitCode::SUCCESS {
        return Ok(code);
    }
    let give_up_at = Instant::now() + PATIENCE;
    let has_tried = |process: &Process| !process.must_sign_in || process.sign_in_error.is_some();
    let view = loop {
        let view: Overview = client.get(&["status"], &[]).await?;
        if view.processes.iter().all(has_tried) || Instant::now() > give_up_at {
            break view;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };

    let verdict = judge(&view.processes, |process| Change::since(&before, process));
    if !flags.admin.json {
        print::credentials(&view);
        let (Ok(words) | Err(words)) = verdict;
        say!("{words}");
    }
    Ok(if verdict.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// What has become of a worker's credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Never,
    BeforeTheOrder,
    /// A user's new password has the same name as the old one.
    NewSecret,
    NewName,
}

impl Change {
    fn since(before: &Overview, process: &Process) -> Self {
        let had_another_name = |earlier: &Process| {
            earlier.id == process.id
                && earlier.credential.is_some()
                && earlier.credential != process.credential
        };
        match process.credential_changed_at {
            None => Self::Never,
            Some(_) if before.processes.iter().any(had_another_name) => Self::NewName,
            Some(at) if at >= before.now => Self::NewSecret,
            Some(_) => Self::BeforeTheOrder,
        }
    }
}

/// A worker whose file has yet to change signs in well too, with the old credential. So an earlier
/// change counts only if this order has moved another worker to the same credential.
fn judge(
    processes: &[Process],
    change_of: impl Fn(&Process) -> Change,
) -> Result<&'static str, &'static str> {
    let holders: Vec<_> = processes
        .iter()
        .filter(|process| process.credential.is_some())
        .collect();
    let holds_new = |worker: &&Process| match change_of(worker) {
        Change::Never => false,
        Change::NewSecret | Change::NewName => true,
        Change::BeforeTheOrder => holders.iter().any(|other| {
            change_of(other) == Change::NewName && other.credential == worker.credential
        }),
    };

    if !processes.iter().any(Process::is_worker) {
        Err("No worker is alive to try the new credential. Do not revoke the old one yet.")
    } else if processes.iter().any(|process| process.must_sign_in) {
        Err("Not every worker has signed in again. Do not revoke the old credential yet.")
    } else if holders.is_empty() {
        Ok("No worker needs a cloud credential.")
    } else if holders.iter().all(holds_new) {
        Ok("Every worker has signed in with a new credential, so the old one can be revoked.")
    } else {
        Err(
            "Not every worker has found a new credential this time. Do not revoke one that is named above.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{Change::*, *};

    #[test]
    fn a_pool_has_moved_only_once_every_worker_holds_what_this_order_found() {
        for (workers, may_revoke) in [
            ([("b", NewName), ("b", NewName)], true),
            ([("a", NewSecret), ("a", NewSecret)], true),
            ([("b", BeforeTheOrder), ("b", NewName)], true),
            ([("a", Never), ("b", NewName)], false),
            ([("b", BeforeTheOrder), ("c", NewName)], false),
            ([("b", BeforeTheOrder), ("b", BeforeTheOrder)], false),
            ([("a", BeforeTheOrder), ("a", NewSecret)], false),
        ] {
            let processes = [0, 1].map(|index| Process {
                id: index.to_string(),
                concurrency: 1,
                credential: Some(workers[index].0.into()),
                ..Process::default()
            });
            let change_of = |process: &Process| workers[process.id.parse::<usize>().unwrap()].1;
            assert_eq!(
                judge(&processes, change_of).is_ok(),
                may_revoke,
                "{workers:?}"
            );
        }
    }
}
