//! How the operator's commands find a provider on their own machine, and its token.
//!
//! Each provider leaves a note in its private folder. A command trusts the note only while the
//! provider holds the lock on that folder.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::scratch::Scratch;
use crate::{activities::files::write_new, domain::ids::nonce};

const OWNER_ONLY: u32 = 0o600;
const NOTE_FILE: &str = "admin.json";
const TOKEN_FILE: &str = "admin-token";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LocalProvider {
    pub provider: String,
    /// The store's address. The processes of a pool share it, and a command may use any of them.
    pub store: String,
    pub admin_addr: String,
    /// Absent unless the provider made its own token.
    #[serde(skip)]
    pub token_file: Option<PathBuf>,
    /// The user who left the note, and who may have written anything in it.
    #[serde(skip)]
    pub user: u32,
}

impl LocalProvider {
    pub fn write_note(&self, scratch: &Path) -> Result<()> {
        write_new(
            &scratch.join(NOTE_FILE),
            &serde_json::to_vec(self)?,
            OWNER_ONLY,
        )
    }

    /// Whether a command may send the token here: only if the note's user could read it anyway.
    pub fn may_receive_token(&self, token_file: &Path) -> bool {
        self.user == geteuid().as_raw()
            || token_file
                .metadata()
                .is_ok_and(|file| file.uid() == self.user)
    }

    /// Lists this user's providers, or every user's for root.
    pub fn all() -> Vec<Self> {
        let mut providers: Vec<_> = Scratch::in_use()
            .iter()
            .filter_map(|folder| Self::read_note(folder))
            .collect();
        providers.sort_by_key(|local| (local.provider.clone(), local.admin_addr.clone()));
        providers
    }

    fn read_note(folder: &Path) -> Option<Self> {
        let json = fs::read(folder.join(NOTE_FILE)).ok()?;
        let note: Self = serde_json::from_slice(&json).ok()?;
        // Another user must not get root to send some other file through a symbolic link.
        let token_file = folder.join(TOKEN_FILE);
        let is_plain_file = token_file
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file());
        Some(Self {
            token_file: is_plain_file.then_some(token_file),
            user: folder.metadata().ok()?.uid(),
            ..note
        })
    }
}

/// Returns a new admin token, and the file that holds it.
pub fn make_token(scratch: &Path) -> Result<(String, PathBuf)> {
    let token = nonce() + &nonce();
    let path = scratch.join(TOKEN_FILE);
    write_new(&path, token.as_bytes(), OWNER_ONLY)?;
    Ok((token, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_to_no_address_that_another_user_has_named() {
        let token = tempfile::NamedTempFile::new().unwrap();
        let noted_by = |user| LocalProvider {
            user,
            ..LocalProvider::default()
        };
        assert!(noted_by(geteuid().as_raw()).may_receive_token(token.path()));
        assert!(!noted_by(geteuid().as_raw() + 1).may_receive_token(token.path()));
    }
}
