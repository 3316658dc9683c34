//! A real Redis as our child process, for installations of one process.

mod data_folder;
mod diagnosis;
mod supervisor;

use std::{
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result};
use tokio::sync::watch;

use self::{
    data_folder::{DataFolder, LOCK_FILE},
    supervisor::{die_with_this_thread, supervise},
};
use super::{Address, Diagnosis};

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];

/// Dropping it stops the server.
pub struct Embedded {
    socket: PathBuf,
    log: PathBuf,
    secret: Vec<u8>,
    /// Why the server last stopped, if that has a known cure. It is cleared once the server has
    /// stayed up for a while.
    stop_cause: watch::Receiver<Option<String>>,
    stop: Option<mpsc::Sender<()>>,
    supervisor: Option<thread::JoinHandle<()>>,
}

impl Embedded {
    /// With `data`, the server syncs every write to that folder. Without `data`, it keeps nothing.
    /// `scratch` must be private, as the socket in it has no password.
    pub fn start(data: Option<&Path>, scratch: &Path) -> Result<Self> {
        let program = Self::program()?;
        let home = data.unwrap_or(scratch);
        let DataFolder { lock, secret } = DataFolder::open(home)?;

        let socket = scratch.join("redis.sock");
        let log = scratch.join("redis.log");
        let mut command = Command::new(program);
        command.args(["--port", "0"]);
        command.args(["--save", ""]);
        command.args(["--unixsocketperm", "600"]);
        command.arg("--unixsocket").arg(&socket);
        command.current_dir(home).env_clear();
        // A record stays in Redis's compact form only while each of its values is this short.
        command.args(["--hash-max-ziplist-value", "1024"]);
        if data.is_some() {
            command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        }
        // The child shares the lock through its standard input, so the lock is held until both
        // processes have ended.
        command.stdin(Stdio::from(lock));
        // Ctrl-C must reach us alone: we still need Redis while we stop.
        command.process_group(0);
        die_with_this_thread(&mut command);

        let (stop, stopped) = mpsc::channel();
        let (cause_sender, stop_cause) = watch::channel(None);
        let child_log = log.clone();
        let home = home.to_owned();
        let supervisor =
            thread::spawn(move || supervise(command, &child_log, &home, &cause_sender, &stopped));
        Ok(Self {
            socket,
            log,
            secret,
            stop_cause,
            stop: Some(stop),
            supervisor: Some(supervisor),
        })
    }

    pub fn program() -> Result<PathBuf> {
        PROGRAMS
            .iter()
            .find_map(|name| which::which(name).ok())
            .context(
                "neither redis-server nor valkey-server is on PATH; install the redis-server \
                 package, or point --redis-url at a Redis that is running",
            )
    }

    /// Whether another process's server has this data open.
    pub fn is_in_use(data: &Path) -> bool {
        File::open(data.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_err())
    }

    pub fn address(&self) -> Address {
        Address::socket(&self.socket)
    }

    /// This key seals blobs when the operator names no key.
    pub fn secret(&self) -> &[u8] {
        &self.secret
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let stop_cause = self.stop_cause.clone();
        Box::new(move || stop_cause.borrow().clone())
    }

    /// The end of the server's log, which says why it would not start.
    pub fn log_tail(&self) -> String {
        diagnosis::log_tail(&self.log)
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(supervisor) = self.supervisor.take() {
            let _ = supervisor.join();
        }
    }
}
