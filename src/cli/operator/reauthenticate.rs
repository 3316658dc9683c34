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

    let have_all_signed_in = !view.processes.iter().any(|process| process.must_sign_in);
    let has_credentials = view
        .processes
        .iter()
        .any(|process| process.credential.is_some());
    if !flags.admin.json {
        print::credentials(&view);
        say!(
            "{}",
            match (have_all_signed_in, has_credentials) {
                (false, _) => "Do not revoke the old credential yet.",
                (true, true) =>
                    "Every worker has signed in with what its credentials say now, so an older one can be revoked.",
                (true, false) => "No live worker holds a cloud credential.",
            }
        );
    }
    Ok(if have_all_signed_in {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
