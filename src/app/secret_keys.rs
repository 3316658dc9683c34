//! `--secret-key-file`: the keys that seal join secrets in Redis.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::{
    activities::files, config::flags::StorageFlags, domain::text, store::seal::MIN_SECRET_BYTES,
};

/// The first key seals, and any of them opens.
pub fn read_all(flags: &StorageFlags) -> Result<Vec<Vec<u8>>> {
    let mut keys = Vec::new();
    for path in &flags.secret_key_file {
        keys.extend(keys_in(&read(path)?));
    }
    Ok(keys)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = files::read_bytes(path).map_err(|why| anyhow!("--secret-key-file: {why}"))?;
    ensure!(
        bytes.len() >= MIN_SECRET_BYTES && bytes.trim_ascii().len() >= MIN_SECRET_BYTES / 2,
        "--secret-key-file {} has under {MIN_SECRET_BYTES} bytes; make one with `openssl rand \
         -hex 32`",
        path.display()
    );
    Ok(bytes)
}

/// Returns the file's text as a key, and then its raw bytes. Format 1 sealed with the raw bytes of
/// a file that is not ASCII, and those blobs must still open.
fn keys_in(file: &[u8]) -> [Vec<u8>; 2] {
    [text::decode_secret(file).into_bytes(), file.to_vec()]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const KEY: &str = "0123456789abcdef\n0123456789abcdef";

    #[test]
    fn a_key_in_text_seals_the_same_however_it_was_saved() {
        let windows = KEY.replace('\n', "\r\n");
        let with_mark = format!("\u{feff}{windows}");
        let utf_16 = |text: &str| {
            text.encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>()
        };
        for file in [
            KEY.into(),
            windows.clone().into(),
            with_mark.clone().into(),
            utf_16(&with_mark),
            utf_16(&windows),
        ] {
            assert_eq!(keys_in(&file)[0], KEY.as_bytes());
        }
    }

    #[test]
    fn a_binary_key_keeps_its_high_bytes_and_still_opens_what_it_sealed() {
        let file: Vec<u8> = (0x80..=0xff).collect();
        let [seals, opens] = keys_in(&file);
        let characters: BTreeSet<_> = String::from_utf8(seals).unwrap().chars().collect();
        assert_eq!(characters.len(), file.len());
        assert_eq!(opens, file);
    }
}
