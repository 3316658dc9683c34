//! A private folder for sockets and the copy of the SSH key.
//!
//! A killed process leaves its folder behind, and the next process removes it.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::process::geteuid;
use tempfile::TempDir;

const PREFIX: &str = "bigfleet-ovh-";
const LOCK_FILE: &str = "owner.lock";
/// A socket's whole path must fit in about 100 bytes.
const MAX_PARENT_BYTES: usize = 36;

pub struct Scratch {
    folder: TempDir,
    _owner_lock: File,
    _folder_lock: File,
}

impl Scratch {
    /// The Go provider's pod has a read-only root and no `/tmp`, but every pod has `/dev/shm`.
    pub fn new() -> Result<Self> {
        parents()
            .find_map(|parent| Self::new_in(&parent).ok())
            .context("there is no temporary folder to write in; set TMPDIR to a short path")
    }

    fn new_in(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        // The lock file gets its name only once it is locked, so that no other process takes the
        // folder for abandoned.
        let draft = folder.path().join("new.lock");
        let owner_lock = File::create(&draft)?;
        owner_lock.lock()?;
        fs::rename(draft, folder.path().join(LOCK_FILE))?;
        // systemd clears old files out of /tmp, except from a folder that is locked.
        let folder_lock = File::open(folder.path())?;
        folder_lock.lock_shared()?;
        remove_abandoned_folders(parent);
        Ok(Self {
            folder,
            _owner_lock: owner_lock,
            _folder_lock: folder_lock,
        })
    }

    /// Lists the folders of this user's running processes, or of every user's for root.
    pub fn in_use() -> Vec<PathBuf> {
        let user = geteuid();
        let is_locked = |path: &PathBuf| {
            File::open(path.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err())
        };
        parents()
            .flat_map(|parent| folders_in(&parent))
            .filter(|folder| user.is_root() || folder.owner == user.as_raw())
            .map(|folder| folder.path)
            .filter(is_locked)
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
        .filter(|parent| parent.is_absolute() && parent.as_os_str().len() <= MAX_PARENT_BYTES)
}

struct FoundFolder {
    path: PathBuf,
    owner: u32,
}

fn folders_in(parent: &Path) -> Vec<FoundFolder> {
    let Ok(entries) = fs::read_dir(parent) else {
        return Vec::new();
    };
    let mut folders = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && let Ok(metadata) = entry.metadata()
            && metadata.is_dir()
        {
            folders.push(FoundFolder {
                path: entry.path(),
                owner: metadata.uid(),
            });
        }
    }
    folders
}

fn remove_abandoned_folders(parent: &Path) {
    for FoundFolder { path, owner } in folders_in(parent) {
        if owner == geteuid().as_raw()
            && File::open(path.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}
