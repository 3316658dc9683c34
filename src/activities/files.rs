//! Reads and writes the files that an operator names.

use std::{
    fs::{File, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;

use crate::domain::text;

const MIB: u64 = 1 << 20;
/// Far above any settings file, and small enough that a wrong path is refused at once.
const MAX_BYTES: u64 = 4 * MIB;

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    read_bytes_up_to(path, MAX_BYTES)
}

pub fn read_bytes_up_to(path: &Path, max_bytes: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > max_bytes {
        return Err(format!(
            "{} is larger than {} MiB; is it the right file?",
            path.display(),
            max_bytes / MIB
        ));
    }
    Ok(bytes)
}

/// Reads a file of UTF-8 or UTF-16 text.
pub fn read_text(path: &Path) -> Result<String, String> {
    decode(path, &read_bytes(path)?)
}

pub fn decode(path: &Path, bytes: &[u8]) -> Result<String, String> {
    text::decode(bytes).ok_or_else(|| {
        format!(
            "{} is not UTF-8 or UTF-16 text; save it as UTF-8",
            path.display()
        )
    })
}

/// Writes the whole file or nothing, and never replaces another file.
pub fn write_new(path: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || {
        let folder = std::path::absolute(path)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        let mut temporary = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        temporary.write_all(bytes)?;
        temporary.as_file().sync_all()?;
        temporary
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
