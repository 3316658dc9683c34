//! Reads the files that a store moves in: our backup, and the Go provider's state file.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    activities::files,
    config::flags::ProviderFlags,
    domain::{go_state::GoState, slot::GoId, text::scrub},
    store::{self, backup::Backup},
};

/// Half a million machines take about 300 MB.
const MAX_FILE_BYTES: u64 = 2 << 30;

pub enum Document {
    Backup(Box<Backup>),
    Go(GoState),
}

#[derive(Deserialize)]
struct Header {
    /// The format of a backup. The Go provider's file has no such field.
    bigfleet_ovh_backup: Option<String>,
}

/// Reads the Go provider's file at `--state`, if there is one.
pub fn read_go_state(flags: &ProviderFlags) -> Result<Option<GoState>> {
    let Some(path) = &flags.storage.state else {
        return Ok(None);
    };
    let has_content = path
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
    if !has_content {
        return Ok(None);
    }
    match read(path, &flags.provider)? {
        Document::Go(state) => Ok(Some(state)),
        Document::Backup(_) => bail!(
            "--state names a backup; restore it with `bigfleet-ovh import {} --state \
             <another path>`",
            path.display()
        ),
    }
}

pub fn read(path: &Path, provider: &str) -> Result<Document> {
    let bytes = files::read_bytes_up_to(path, MAX_FILE_BYTES).map_err(|why| anyhow!(why))?;
    parse(path, bytes, provider)
}

/// `path` is for the messages.
pub fn parse(path: &Path, bytes: Vec<u8>, provider: &str) -> Result<Document> {
    let text = files::decode(path, &bytes).map_err(|why| anyhow!(why))?;
    // A large backup need not be in memory three times over.
    drop(bytes);
    let header: Header = parse_json(path, &text)?;
    match header.bigfleet_ovh_backup {
        Some(format) if format != store::FORMAT => bail!(
            "{} has format {format}; import it with the newer bigfleet-ovh that wrote it",
            path.display()
        ),
        Some(_) => {
            let backup: Backup = parse_json(path, &text)?;
            backup
                .check()
                .map_err(|why| anyhow!("{} is damaged: {why}; use a good copy", path.display()))?;
            check_owner(path, &backup.provider, provider)?;
            Ok(Document::Backup(backup.into()))
        }
        None => {
            let state: GoState = parse_json(path, &text)?;
            state
                .check()
                .map_err(|why| anyhow!("{} {why}", path.display()))?;
            for machine in &state.machines {
                if let Some(id) = GoId::parse(&machine.id) {
                    check_owner(path, id.provider, provider)?;
                }
            }
            Ok(Document::Go(state))
        }
    }
}

fn check_owner(path: &Path, owner: &str, provider: &str) -> Result<()> {
    ensure!(
        owner == provider,
        "{} is another installation's; give --provider={owner}",
        path.display()
    );
    Ok(())
}

fn parse_json<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    let damaged = |why: String| {
        anyhow!(
            "{} is neither a whole backup nor a whole state file of the Go provider's ({why}); \
             use a good copy",
            path.display()
        )
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| damaged(scrub(&error.to_string())))?;
    json.end().map_err(|error| damaged(error.to_string()))?;
    Ok(parsed)
}
