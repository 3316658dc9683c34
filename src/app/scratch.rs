//! A private folder for sockets and the copy of the SSH key, which a killed process leaves for the next to remove.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::process::geteuid;
use tempfile::TempDir;

const PREFIX: &str = "bigfleet-ovh-";
const LOCK: &str = "owner.lock";
/// A socket's whole path must fit in about 100 bytes.
const LONGEST_PARENT: usize = 36;

pub struct Scratch {
    folder: TempDir,
    _locks: [File; 2],
}

impl Scratch {
    /// The Go provider's pod has a read-only root and no `/tmp`, but every pod has `/dev/shm`.
    pub fn new() -> Result<Self> {
        parents()
            .find_map(|parent| Self::new_in(&parent).ok())
            .context("there is no temporary folder to write in; set TMPDIR to a short path")
    }

    fn new_in(parent: &Path) -> std::io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        // It takes its name only once it is held, so that no sweeper finds it free.
        let lock = File::create(folder.path().join("new.lock"))?;
        lock.lock()?;
        fs::rename(folder.path().join("new.lock"), folder.path().join(LOCK))?;
        // systemd clears old files out of /tmp, except from a folder that is locked.
        let whole = File::open(folder.path())?;
        whole.lock_shared()?;
        sweep(parent);
        Ok(Self {
            folder,
            _locks: [lock, whole],
        })
    }

    /// The folders of this user's running processes, or of everyone's for root.
    pub fn in_use() -> Vec<PathBuf> {
        let us = geteuid();
        let is_held = |folder: &PathBuf| {
            File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
        };
        let all = parents().flat_map(|parent| folders_in(&parent));
        all.filter(|(_, owner)| us.is_root() || *owner == us.as_raw())
            .map(|(folder, _)| folder)
            .filter(is_held)
            .collect()
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn parents() -> impl Iterator<Item = PathBuf> {
    let mut all = vec![std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
    all.dedup();
    all.into_iter()
        .filter(|parent| parent.is_absolute() && parent.as_os_str().len() <= LONGEST_PARENT)
}

/// Each with its owner.
fn folders_in(parent: &Path) -> Vec<(PathBuf, u32)> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    named
        .filter_map(|entry| {
            Some((
                entry.path(),
                entry.metadata().ok().filter(fs::Metadata::is_dir)?.uid(),
            ))
        })
        .collect()
}

fn sweep(parent: &Path) {
    for (folder, owner) in folders_in(parent) {
        if owner == geteuid().as_raw()
            && File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(folder);
        }
    }
}
