//! Reads the files that an operator names.

use std::{fs::File, io::Read, path::Path};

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
