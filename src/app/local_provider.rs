//! How the operator's commands find a provider on their own machine, and its token.
//!
//! Each provider leaves a note in its private folder, which is believed only while the provider holds that folder.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::scratch::Scratch;
use crate::{activities::files::write_new, domain::ids::nonce};

const NOTE: &str = "admin.json";
const TOKEN: &str = "admin-token";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LocalProvider {
    pub provider: String,
    /// The processes of a pool share it, and any of them will do.
    pub store: String,
    pub admin_addr: String,
    /// Absent unless the provider made one.
    #[serde(skip)]
    pub token_file: Option<PathBuf>,
    /// The user who left the note, and who may have written anything in it.
    #[serde(skip)]
    pub user: u32,
}

impl LocalProvider {
    pub fn announce(&self, scratch: &Path) -> Result<()> {
        write_new(&scratch.join(NOTE), &serde_json::to_vec(self)?, 0o600)
    }

    /// Whether its user could read that token anyway.
    pub fn may_be_sent(&self, token_file: &Path) -> bool {
        self.user == geteuid().as_raw()
            || token_file
                .metadata()
                .is_ok_and(|file| file.uid() == self.user)
    }

    /// This user's, or everyone's for root.
    pub fn all() -> Vec<Self> {
        let read = |folder: PathBuf| {
            let note: Self =
                serde_json::from_slice(&std::fs::read(folder.join(NOTE)).ok()?).ok()?;
            // Another user's note must not get root to send some other file.
            let token_file = folder.join(TOKEN);
            let is_plain_file = token_file.symlink_metadata().is_ok_and(|it| it.is_file());
            Some(Self {
                token_file: is_plain_file.then_some(token_file),
                user: folder.metadata().ok()?.uid(),
                ..note
            })
        };
        let mut all: Vec<_> = Scratch::in_use().into_iter().filter_map(read).collect();
        all.sort_by(|a, b| (&a.provider, &a.admin_addr).cmp(&(&b.provider, &b.admin_addr)));
        all
    }
}

/// Gives it, and the file that has it.
pub fn make_token(scratch: &Path) -> Result<(String, PathBuf)> {
    let token = nonce() + &nonce();
    let path = scratch.join(TOKEN);
    write_new(&path, token.as_bytes(), 0o600)?;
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
        assert!(noted_by(geteuid().as_raw()).may_be_sent(token.path()));
        assert!(!noted_by(geteuid().as_raw() + 1).may_be_sent(token.path()));
    }
}
