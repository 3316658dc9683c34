//! `export`: a backup, or the way back to the Go provider.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::{operator::AdminFlags, output::say};
use crate::{
    activities::files::write_new,
    app::{
        go_export::{self, GoExport},
        scratch::Scratch,
        storage::Storage,
    },
    config::flags::{ADMIN_ADDRESS, Backend, ProviderFlags},
    domain::text,
    store::{backup::Backup, redis::embedded::Embedded},
};

const OWNER_ONLY: u32 = 0o600;

#[derive(Args)]
pub struct ExportFlags {
    /// The file to write, which must not exist yet
    file: PathBuf,
    /// Ours, which import restores whole, or the Go provider's
    #[arg(long, default_value = "backup")]
    format: Format,
    /// With --redis-url, or a --state that is not in use, the store is read directly; otherwise
    /// through --admin-addr
    #[command(flatten)]
    provider: ProviderFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Backup,
    Go,
}

pub async fn run(flags: ExportFlags) -> Result<()> {
    let ExportFlags {
        file,
        format,
        provider: flags,
    } = flags;
    let backup = fetch_backup(&flags).await?;
    let owner = &backup.provider;
    ensure!(
        *owner == flags.provider,
        "the provider at --admin-addr is {owner:?}; give --provider={owner} if that is the one"
    );
    let json = match format {
        Format::Backup => {
            warn_of_sealed_blobs(&backup);
            serde_json::to_vec(&backup)?
        }
        Format::Go => {
            let export = go_export::convert(&backup)?;
            warn_of_go_limits(&export);
            serde_json::to_vec_pretty(&export.state)?
        }
    };
    write_new(&file, &json, OWNER_ONLY)?;
    say!(
        "Wrote {} machines to {}.",
        backup.machines.len(),
        file.display()
    );
    Ok(())
}

async fn fetch_backup(flags: &ProviderFlags) -> Result<Backup> {
    let is_stopped = flags
        .storage
        .data()
        .is_some_and(|data| data.is_dir() && !Embedded::is_in_use(&data));
    if flags.storage.redis_url.is_some() || is_stopped {
        read_from_store(flags).await
    } else {
        fetch_from_admin_port(flags).await
    }
}

async fn read_from_store(flags: &ProviderFlags) -> Result<Backup> {
    let scratch = Scratch::new()?;
    let storage = Storage::open_to_copy(flags, scratch.path())?;
    storage
        .wait_for_redis(Backend::Ovh)
        .await?
        .with_context(|| format!("that store has nothing for --provider={}", flags.provider))?;
    let backup = storage.store.export_backup().await?;
    Ok(backup)
}

async fn fetch_from_admin_port(flags: &ProviderFlags) -> Result<Backup> {
    ensure!(
        flags.storage.data().is_none_or(|data| data.is_dir()),
        "there is no store at that --state; check its path"
    );
    let address = &flags.listeners.admin_addr;
    let admin = AdminFlags {
        provider: Some(flags.provider.clone()),
        admin_addr: (address != ADMIN_ADDRESS).then(|| address.clone()),
        admin_token_file: flags.listeners.admin_token_file.clone(),
        json: false,
    };
    admin.client()?.get_with_long_timeout("backup").await
}

fn warn_of_sealed_blobs(backup: &Backup) {
    let sealed = backup
        .machines
        .values()
        .filter(|saved| saved.has_blob())
        .count();
    if sealed > 0 {
        say!(
            "{sealed} Configures in flight have sealed blobs. Wherever this is restored, \
             add the key that sealed them with --secret-key-file; \
             an embedded store's own is secret.key, in its folder."
        );
    }
}

fn warn_of_go_limits(export: &GoExport) {
    if export.with_our_ids > 0 {
        say!(
            "The file has {} with ids of ours, which the Go provider would add to its offerings' \
             counts for good. Drain and delete them here and export again, \
             or start it with --reconcile-interval=0.",
            text::count_of(export.with_our_ids, "machine")
        );
    }
    if export.between_states > 0 {
        say!(
            "The file has {} between states, and the Go provider will fail them. \
             To spare them, wait and export again.",
            text::count_of(export.between_states, "machine")
        );
    }
}
