//! The embedded Redis's folder: the lock on it, and the key in it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use crate::{domain::ids::nonce, store::seal::MIN_SECRET_BYTES};

pub const LOCK_FILE: &str = "redis.lock";
const SECRET_FILE: &str = "secret.key";
/// A killed process frees the lock in milliseconds. A process that stops gracefully takes longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub struct DataFolder {
    pub lock: File,
    pub secret: Vec<u8>,
}

impl DataFolder {
    /// Locks the folder and reads its key. It makes the folder and the key if they are missing.
    pub fn open(home: &Path) -> Result<Self> {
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
            "{} is empty or cut short. Put your copy back; or remove it, and a new key is made, \
             with which only the Configures in flight fail",
            home.join(SECRET_FILE).display()
        );
        Ok(Self { lock, secret })
    }
}

fn wait_for_lock(lock: &File, home: &Path) -> Result<()> {
    let began = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                thread::sleep(LOCK_RETRY_INTERVAL);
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
        // The key goes to another file first, so that a crash cannot leave half a key.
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
