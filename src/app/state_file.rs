//! Reads the files that a store moves in: our backup, and the Go provider's state file.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use crate::{
    activities::files,
    config::flags::ProviderFlags,
    domain::{go_state::GoState, slot::GoId},
    store::{self, backup::Backup},
};

/// Half a million machines take about 300 MB.
const MAX_FILE_BYTES: u64 = 2 << 30;

pub enum Document {
    Backup(Box<Backup>),
    Go(GoState),
}

/// The Go provider's file at `--state`, if there is one.
pub fn go_state_at(flags: &ProviderFlags) -> Result<Option<GoState>> {
    let Some(path) = flags
        .storage
        .state
        .as_ref()
        .filter(|path| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0))
    else {
        return Ok(None);
    };
    match read(path, &flags.provider)? {
        Document::Go(state) => Ok(Some(state)),
        Document::Backup(_) => bail!(
            "--state names a backup; restore it with `bigfleet-ovh import {} --state <another path>`",
            path.display()
        ),
    }
}

pub fn read(path: &Path, provider: &str) -> Result<Document> {
    #[derive(serde::Deserialize)]
    struct Header {
        bigfleet_ovh_backup: Option<String>,
    }
    fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
        let damaged = |why| {
            anyhow!(
                "{} is neither a whole backup nor a whole state file of the Go provider's ({why}); use a good copy",
                path.display()
            )
        };
        let mut json = serde_json::Deserializer::from_str(text);
        let parsed = serde_path_to_error::deserialize(&mut json)
            .map_err(|error| damaged(crate::domain::text::scrub(&error.to_string())))?;
        json.end()
            .map(|()| parsed)
            .map_err(|error| damaged(error.to_string()))
    }
    let text = files::bytes_up_to(path, MAX_FILE_BYTES)
        .and_then(|bytes| files::decoded(path, &bytes))
        .map_err(|why| anyhow!(why))?;
    let (document, owner) = match parse::<Header>(path, &text)?.bigfleet_ovh_backup {
        Some(format) if format != store::FORMAT => {
            bail!(
                "{} has format {format}; import it with the newer bigfleet-ovh that wrote it",
                path.display()
            )
        }
        Some(_) => {
            let backup: Backup = parse(path, &text)?;
            backup
                .check()
                .map_err(|why| anyhow!("{} is damaged: {why}; use a good copy", path.display()))?;
            let owner = backup.provider.clone();
            (Document::Backup(backup.into()), Some(owner))
        }
        None => {
            let state: GoState = parse(path, &text)?;
            state
                .check()
                .map_err(|why| anyhow!("{} {why}", path.display()))?;
            let owner = state
                .machines
                .iter()
                .filter_map(|it| GoId::parse(&it.id))
                .map(|id| id.provider)
                .find(|owner| *owner != provider);
            let owner = owner.map(String::from);
            (Document::Go(state), owner)
        }
    };
    ensure!(
        owner.as_ref().is_none_or(|owner| owner == provider),
        "{} is another installation's; give --provider={}",
        path.display(),
        owner.unwrap_or_default()
    );
    Ok(document)
}
