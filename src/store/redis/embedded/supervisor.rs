//! Keeps the embedded Redis running for as long as this process runs, and no longer.

use std::{
    fs::File,
    io,
    path::Path,
    process::{Child, Command},
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::diagnosis::{diagnose, log_tail};

/// A server that has run for this long has recovered from whatever last stopped it.
const RECOVERY_TIME: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Starts the server again whenever it stops, until the sender of `stopped` is dropped.
pub fn supervise(
    mut command: Command,
    log: &Path,
    home: &Path,
    stop_cause: &watch::Sender<Option<String>>,
    stopped: &mpsc::Receiver<()>,
) {
    let mut child = spawn(&mut command, log);
    let mut started = Instant::now();
    while sleep_unless_stopped(stopped) {
        let Some(ending) = exit_reason(&mut child) else {
            if started.elapsed() >= RECOVERY_TIME {
                stop_cause.send_replace(None);
            }
            continue;
        };
        let cause = diagnose(log, home);
        let previous_cause = stop_cause.send_replace(cause.clone());
        if cause.is_none() || cause != previous_cause {
            tracing::error!(
                ending,
                cause,
                log = log_tail(log),
                "the embedded Redis stopped; starting it again"
            );
        }
        if !sleep_unless_stopped(stopped) {
            break;
        }
        child = spawn(&mut command, log);
        started = Instant::now();
    }
    // Every write that the server acknowledged is on disk, so it is safe to kill the server.
    if let Ok(mut child) = child {
        let _ = child.kill();
        let _ = child.wait();
    }
}

fn spawn(command: &mut Command, log: &Path) -> io::Result<Child> {
    let output = File::create(log)?;
    command.stdout(output.try_clone()?).stderr(output).spawn()
}

/// Returns whether the supervisor should go on.
fn sleep_unless_stopped(stopped: &mpsc::Receiver<()>) -> bool {
    stopped.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout)
}

/// Returns how the server ended or why it did not start, or `None` while it runs.
fn exit_reason(child: &mut io::Result<Child>) -> Option<String> {
    match child {
        Ok(child) => {
            let status = child.try_wait().ok().flatten()?;
            Some(status.to_string())
        }
        Err(error) => Some(error.to_string()),
    }
}

/// Linux ties this signal to the thread that spawns the child, which is why one thread supervises.
#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "the signal can be set only between fork and exec"
)]
pub fn die_with_this_thread(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the signal was armed.
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: `arm` makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) };
}

#[cfg(not(target_os = "linux"))]
pub fn die_with_this_thread(_: &mut Command) {}
