//! `ssh` and `logs`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::{Args, builder::NonEmptyStringValueParser};

use super::client::{AdminFlags, NotFound};
use crate::{
    activities::ssh,
    api::admin::views::{Log, LogState},
    app::{process::Signals, scratch::Scratch},
    cli::{
        output::{self, say},
        parsers,
    },
    domain::{
        question::{LogSource, Login},
        text,
    },
};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FAILURES_IN_A_ROW: u32 = 15;
/// This many lines in a row are taken to mark one place in a log.
const LINES_MATCHED: usize = 5;
/// What `ssh` itself exits with when it fails.
const SSH_FAILURE: u8 = 255;

#[derive(Args)]
pub struct SshFlags {
    /// Its id, its server's id or its address
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    machine: String,
    /// Your private key, if neither your agent nor your SSH config has it
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
    #[command(flatten)]
    admin: AdminFlags,
    /// What to run there, as ssh takes it [default: a shell]
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Args)]
pub struct LogFlags {
    /// Its id, a retired id, its server's id or its address
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    machine: String,
    /// hook, kubelet or console [default: hook if one has run, or else console]
    #[arg(long, value_name = "LOG", value_parser = parsers::log_source)]
    source: Option<LogSource>,
    /// Print new lines as they come, until the log ends
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    admin: AdminFlags,
}

pub async fn ssh(flags: &SshFlags) -> Result<ExitCode> {
    let login: Login = flags
        .admin
        .client()?
        .get(&["ssh", &flags.machine], &[])
        .await?;
    if flags.admin.json {
        output::json(&login);
        return Ok(ExitCode::SUCCESS);
    }
    ssh::tools::check_client().map_err(anyhow::Error::msg)?;
    let scratch = Scratch::new()?;
    let mut command = ssh::personal::command(&login, flags.identity.as_deref(), scratch.path())?;
    command.args(&flags.command);

    // A signal must end ssh too, and leave no folder behind.
    let mut signals = Signals::new()?;
    let mut child = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .spawn()
        .context("cannot run ssh")?;
    let status = tokio::select! {
        status = child.wait() => status?.code().and_then(|code| u8::try_from(code).ok()),
        () = signals.wait_for_stop() => None,
    };
    Ok(status.unwrap_or(SSH_FAILURE).into())
}

pub async fn logs(flags: &LogFlags) -> Result<ExitCode> {
    let fetch = async |machine: &str, source: Option<LogSource>| {
        let query = Vec::from_iter(source.map(|source| ("source", source.to_string())));
        // A provider that has restarted has a new token, and maybe a new port.
        flags
            .admin
            .client()?
            .get::<Log>(&["logs", machine], &query)
            .await
    };
    let mut log = fetch(&flags.machine, flags.source).await?;
    print(&log, &log.lines, &flags.admin);
    let mut failures = 0;
    while flags.follow && log.state != LogState::Ended && output::has_reader() {
        tokio::time::sleep(FOLLOW_INTERVAL).await;
        // By its id, since an address can pass to another machine.
        let latest = match fetch(&log.machine, Some(log.source))
            .await
            .and_then(unless_unreachable)
        {
            Ok(latest) => latest,
            Err(error) if error.is::<NotFound>() => {
                log.note = format!("The log has ended: {error}.");
                break;
            }
            Err(error) if failures < MAX_FAILURES_IN_A_ROW => {
                if failures == 0 {
                    eprintln!("{}; trying again", text::printable(&error.to_string()));
                }
                failures += 1;
                continue;
            }
            Err(error) => return Err(error),
        };
        failures = 0;
        let is_older_copy = latest.state == LogState::Ended && latest.source != LogSource::Hook;
        if latest.lines != log.lines && !is_older_copy {
            let new = lines_after(&log.lines, &latest.lines).unwrap_or_else(|| {
                eprintln!("[some lines may be missing here]");
                &latest.lines
            });
            print(&latest, new, &flags.admin);
        }
        log = latest;
    }
    if !flags.admin.json {
        let empty = if log.lines.is_empty() {
            " It is empty."
        } else {
            ""
        };
        eprintln!("{}{empty}", text::printable(&log.note));
    }
    Ok(ExitCode::SUCCESS)
}

fn unless_unreachable(log: Log) -> Result<Log> {
    if log.state == LogState::Unreachable {
        return Err(anyhow!("{}", log.note.trim_end_matches('.')));
    }
    Ok(log)
}

fn print(log: &Log, lines: &[String], admin: &AdminFlags) {
    if admin.json {
        output::json(log);
    } else {
        for line in lines {
            say!("{line}");
        }
    }
}

/// Both are the end of one log, at two times. `None` if they do not overlap.
fn lines_after<'a>(earlier: &[String], later: &'a [String]) -> Option<&'a [String]> {
    let Some((_, whole_lines)) = earlier.split_last() else {
        return Some(later);
    };
    if let Some(rest) = later.strip_prefix(earlier) {
        return Some(rest);
    }
    // The last line may have been read before it was whole.
    let end = end_of_overlap(earlier, later).or_else(|| end_of_overlap(whole_lines, later));
    let has_only_grown = whole_lines.is_empty()
        && later
            .first()
            .is_some_and(|line| line.starts_with(&earlier[0]));
    end.or(has_only_grown.then_some(0)).map(|end| &later[end..])
}

fn end_of_overlap(earlier: &[String], later: &[String]) -> Option<usize> {
    (1..=later.len()).rev().find(|&end| {
        let length = end.min(earlier.len()).min(LINES_MATCHED);
        length > 0 && earlier.ends_with(&later[end - length..end])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_followed_log_prints_each_line_once() {
        let lines = |text: &str| {
            text.split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>()
        };
        for (earlier, later, new) in [
            ("", "a b", Some("a b")),
            ("a b", "a b c", Some("c")),
            ("wait wait", "wait wait wait", Some("wait")),
            ("a b c", "c d e", Some("d e")),
            ("a b c d", "c d", Some("")),
            ("a b hal", "a b half c", Some("half c")),
            ("hal", "half c", Some("half c")),
            ("a b", "y z", None),
        ] {
            let later = lines(later);
            assert_eq!(
                lines_after(&lines(earlier), &later),
                new.map(lines).as_deref(),
                "{earlier}"
            );
        }
    }
}
