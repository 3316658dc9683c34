//! Reads and writes the files that an operator names.

use std::{
    fs::{File, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;

use crate::domain::text;

/// Far above any settings file, and small enough that a wrong path is refused at once.
const MAX_BYTES: u64 = 4 << 20;

pub fn bytes(path: &Path) -> Result<Vec<u8>, String> {
    bytes_up_to(path, MAX_BYTES)
}

pub fn bytes_up_to(path: &Path, most: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > most {
        return Err(format!(
            "{} is larger than {} MiB; is it the right file?",
            path.display(),
            most >> 20
        ));
    }
    Ok(bytes)
}

/// As any editor saved it.
pub fn text(path: &Path) -> Result<String, String> {
    decoded(path, &bytes(path)?)
}

pub fn decoded(path: &Path, bytes: &[u8]) -> Result<String, String> {
    text::decode(bytes).ok_or_else(|| {
        format!(
            "{} is not UTF-8 or UTF-16 text; save it as UTF-8",
            path.display()
        )
    })
}

/// Whole or not at all, and never over another file.
pub fn write_new(path: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || {
        let folder = std::path::absolute(path)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft
            .persist_noclobber(path)
            .map(drop)
            .map_err(|error| error.error)
    };
    write().with_context(|| {
        format!(
            "cannot write {}; name a new file in a folder that exists",
            path.display()
        )
    })
}
