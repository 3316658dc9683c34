//! `reauthenticate`: has every worker sign in again, and waits until each has tried.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{orders::OrderFlags, print};
use crate::{
    api::admin::views::{Overview, Process},
    cli::output::say,
    domain::{elapsed, orders::Order},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Several heartbeats, and a slow sign-in.
const PATIENCE: Duration = Duration::from_mins(2);

/// A change this recent is taken to be the one that the operator means, so the command can be run again.
const RECENT: Duration = Duration::from_hours(1);

pub async fn run(flags: &OrderFlags) -> Result<ExitCode> {
    let code = flags.send(Order::Reauthenticate).await?;
    if flags.dry_run || code != ExitCode::SUCCESS {
        return Ok(code);
    }
    let client = flags.admin.client()?;
    let give_up_at = Instant::now() + PATIENCE;
    let has_tried = |process: &Process| !process.must_sign_in || process.sign_in_error.is_some();
    let view = loop {
        let view: Overview = client.get(&["status"], &[]).await?;
        if view.processes.iter().all(has_tried) || Instant::now() > give_up_at {
            break view;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };

    let verdict = judge(&view);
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

/// A worker whose file has yet to change signs in well too, with the old credential.
fn judge(view: &Overview) -> Result<&'static str, &'static str> {
    let has_changed_lately = |worker: &&Process| {
        worker
            .credential_changed_at
            .is_some_and(|at| elapsed(at, view.now) < RECENT)
    };
    let workers: Vec<_> = view
        .processes
        .iter()
        .filter(|process| process.credential.is_some())
        .collect();
    if view.processes.iter().any(|process| process.must_sign_in) {
        Err("Not every worker has signed in again. Do not revoke the old credential yet.")
    } else if workers.is_empty() {
        Ok("No live worker holds a cloud credential.")
    } else if workers.iter().all(has_changed_lately) {
        Ok("Every worker has signed in with a new credential, so the old one can be revoked.")
    } else {
        Err(
            "Not every worker has found a new credential. Do not revoke the old one, unless you \
             know that those workers had the new one already.",
        )
    }
}
