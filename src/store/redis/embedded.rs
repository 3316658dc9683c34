//! A real Redis as our child, for installations of one process.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::{
        fs::{DirBuilderExt, OpenOptionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;

use super::{Address, Diagnosis};
use crate::{
    domain::{ids::nonce, text},
    store::seal::MIN_SECRET_BYTES,
};

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
const SECRET_FILE: &str = "secret.key";
const LOCK_FILE: &str = "redis.lock";
/// A predecessor that was killed takes milliseconds to go; one that is stopping gracefully, longer.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// A server that has run for this long has got over whatever last stopped it.
const RECOVERY: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Dropping it stops the server.
pub struct Embedded {
    socket: PathBuf,
    log: PathBuf,
    secret: Vec<u8>,
    /// Why it last stopped, if that has a known cure, until it stays up again.
    ailment: watch::Receiver<Option<String>>,
    stop: Option<mpsc::Sender<()>>,
    supervisor: Option<thread::JoinHandle<()>>,
}

impl Embedded {
    /// With `data`, every write is synced there; without, nothing is kept.
    /// `scratch` must be private, as the socket in it has no password.
    pub fn start(data: Option<&Path>, scratch: &Path) -> Result<Self> {
        let program = Self::program()?;
        let home = data.unwrap_or(scratch);
        let unusable = || {
            format!(
                "cannot keep state in {}; give --state a writable place",
                home.display()
            )
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(home)
            .with_context(unusable)?;
        let lock = File::create(home.join(LOCK_FILE)).with_context(unusable)?;
        wait_for_lock(&lock, home)?;
        let secret = read_or_make_secret(home).with_context(unusable)?;
        ensure!(
            secret.trim_ascii().len() >= MIN_SECRET_BYTES,
            "{} is empty or cut short. Put your copy back; or remove it, and a new key is made, with which only the \
             Configures in flight fail",
            home.join(SECRET_FILE).display()
        );

        let socket = scratch.join("redis.sock");
        let log = scratch.join("redis.log");
        let mut command = Command::new(program);
        command.args([
            "--port",
            "0",
            "--save",
            "",
            "--unixsocketperm",
            "600",
            "--unixsocket",
        ]);
        command.arg(&socket).current_dir(home).env_clear();
        // A record stays in Redis's compact form only while each of its values is this short.
        command.args(["--hash-max-ziplist-value", "1024"]);
        if data.is_some() {
            command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        }
        // The child shares the lock through its standard input, so it is held until both have gone.
        command.stdin(Stdio::from(lock));
        // Ctrl-C must reach us alone: we still need Redis while we stop.
        command.process_group(0);
        die_with_this_thread(&mut command);

        let (stop, stopped) = mpsc::channel();
        let (diagnosis, ailment) = watch::channel(None);
        let child_log = log.clone();
        let home = home.to_owned();
        let supervisor =
            thread::spawn(move || supervise(command, &child_log, &home, &diagnosis, &stopped));
        Ok(Self {
            socket,
            log,
            secret,
            ailment,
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

    /// Seals blobs when the operator names no key.
    pub fn secret(&self) -> &[u8] {
        &self.secret
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let ailment = self.ailment.clone();
        Box::new(move || ailment.borrow().clone())
    }

    /// The end of the server's log, which says why it would not start.
    pub fn last_words(&self) -> String {
        last_words(&self.log)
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

fn supervise(
    mut command: Command,
    log: &Path,
    home: &Path,
    diagnosis: &watch::Sender<Option<String>>,
    stopped: &mpsc::Receiver<()>,
) {
    let mut spawn = || {
        let output = File::create(log)?;
        command.stdout(output.try_clone()?).stderr(output).spawn()
    };
    let mut child: io::Result<Child> = spawn();
    let mut started = Instant::now();
    while stopped.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let ending = match child.as_mut().map(Child::try_wait) {
            Ok(Ok(None) | Err(_)) => {
                if started.elapsed() >= RECOVERY {
                    diagnosis.send_replace(None);
                }
                continue;
            }
            Ok(Ok(Some(status))) => status.to_string(),
            Err(error) => error.to_string(),
        };
        let cause = diagnose(&fs::read_to_string(log).unwrap_or_default(), home);
        let is_news = diagnosis.send_replace(cause.clone()) != cause || cause.is_none();
        if is_news {
            tracing::error!(
                ending,
                cause,
                log = last_words(log),
                "the embedded Redis stopped; starting it again"
            );
        }
        if stopped.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        (child, started) = (spawn(), Instant::now());
    }
    // Whatever it acknowledged is already on disk, so it needs no gentler stop.
    if let Ok(mut child) = child {
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// The cause and the cure, where the server's log or its disk shows them.
fn diagnose(log: &str, home: &Path) -> Option<String> {
    // Redis 7 keeps its log in a folder, under a manifest.
    let manifest = home.join("appendonlydir/appendonly.aof.manifest");
    let data = if manifest.exists() {
        manifest
    } else {
        home.join("appendonly.aof")
    };
    let has_no_room = rustix::fs::statvfs(home).is_ok_and(|disk| disk.f_bavail == 0);
    if has_no_room || log.contains("No space left on device") || log.contains("Disk quota exceeded")
    {
        Some(format!(
            "the disk that holds {} is full; free some space, or grow its volume",
            home.display()
        ))
    } else if log.contains("redis-check-aof") {
        Some(format!(
            "the data in {} is damaged, as after a power cut; copy that folder, and then run `redis-check-aof --fix \
             {}`, which drops all from the damage on",
            home.display(),
            data.display()
        ))
    } else {
        None
    }
}

fn last_words(log: &Path) -> String {
    text::last_lines(&fs::read_to_string(log).unwrap_or_default(), 400)
}

fn wait_for_lock(lock: &File, home: &Path) -> Result<()> {
    let began = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                thread::sleep(Duration::from_millis(20));
            }
            Err(TryLockError::WouldBlock) => bail!(
                "another bigfleet-ovh is using {}; stop it, give this one its own --state, or \
                 let both share a Redis through --redis-url",
                home.display()
            ),
            Err(TryLockError::Error(error)) => {
                return Err(error).with_context(|| format!("cannot lock {}", home.display()));
            }
        }
    }
}

fn read_or_make_secret(home: &Path) -> io::Result<Vec<u8>> {
    let path = home.join(SECRET_FILE);
    if !path.try_exists()? {
        // Written aside first, so that a crash cannot leave half a key.
        let draft = home.join("secret.key.new");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all([nonce(), nonce(), nonce()].concat().as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &path)?;
        File::open(home)?.sync_all()?;
    }
    fs::read(path)
}

/// Linux ties this signal to the thread that spawns the child, which is why one thread supervises.
#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "the signal can be set only between fork and exec"
)]
fn die_with_this_thread(command: &mut Command) {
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
fn die_with_this_thread(_: &mut Command) {}
