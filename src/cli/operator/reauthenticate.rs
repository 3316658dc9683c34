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

    let verdict = judge(&view.processes, |process| {
        has_changed_since(&before, process)
    });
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

/// A worker's times can be a little early, so a new name counts too.
fn has_changed_since(before: &Overview, process: &Process) -> bool {
    let had_another = |earlier: &Process| {
        earlier.id == process.id
            && earlier.credential.is_some()
            && earlier.credential != process.credential
    };
    process.credential_changed_at >= Some(before.now) || before.processes.iter().any(had_another)
}

/// A worker whose file has yet to change signs in well too, with the old credential. So a credential
/// counts as new only if this order has moved some worker to it.
fn judge(
    processes: &[Process],
    has_just_changed: impl Fn(&Process) -> bool,
) -> Result<&'static str, &'static str> {
    let held: Vec<_> = processes
        .iter()
        .filter_map(|process| process.credential.as_ref())
        .collect();
    let new: Vec<_> = processes
        .iter()
        .filter(|process| has_just_changed(process))
        .filter_map(|process| process.credential.as_ref())
        .collect();
    let has_ever_changed =
        |process: &Process| process.credential.is_none() || process.credential_changed_at.is_some();

    if processes.iter().all(|process| process.concurrency == 0) {
        Err("No worker is alive to try the new credential. Do not revoke the old one yet.")
    } else if processes.iter().any(|process| process.must_sign_in) {
        Err("Not every worker has signed in again. Do not revoke the old credential yet.")
    } else if held.is_empty() {
        Ok("No worker needs a cloud credential.")
    } else if held.iter().all(|name| new.contains(name)) && processes.iter().all(has_ever_changed) {
        Ok("Every worker has signed in with a new credential, so the old one can be revoked.")
    } else {
        Err(
            "Not every worker has found a new credential this time. Do not revoke one that is named above.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_has_moved_only_once_every_worker_holds_what_this_order_found() {
        let (earlier, now) = (Some(1), Some(2));
        for (workers, may_revoke) in [
            ([("b", now), ("b", now)], true),
            ([("b", earlier), ("b", now)], true),
            ([("b", now), ("c", now)], true),
            ([("a", None), ("b", now)], false),
            ([("b", earlier), ("c", now)], false),
            ([("b", earlier), ("b", earlier)], false),
            // One user has had two passwords.
            ([("a", None), ("a", now)], false),
        ] {
            let processes = workers.map(|(name, changed_at)| Process {
                concurrency: 1,
                credential: Some(name.into()),
                credential_changed_at: changed_at,
                ..Process::default()
            });
            assert_eq!(
                judge(&processes, |process| process.credential_changed_at == now).is_ok(),
                may_revoke,
                "{workers:?}"
            );
        }
    }
}
