//! `export`: a backup, or the way back to the Go provider.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use strum::VariantArray;

use super::{operator::AdminFlags, output::say};
use crate::{
    activities::files::write_new,
    app::{scratch::Scratch, storage::Storage},
    config::flags::{ADMIN_ADDRESS, Backend, ProviderFlags},
    domain::{
        go_state::{GoFence, GoMachine, GoOperation, GoState},
        lifecycle::CallKind,
        slot::GoId,
    },
    store::{backup::Backup, redis::embedded::Embedded},
};

#[derive(Args)]
pub struct ExportFlags {
    /// The file to write, which must not exist yet
    file: PathBuf,
    /// Ours, which import restores whole, or the Go provider's
    #[arg(long, default_value = "backup")]
    format: Format,
    /// With --redis-url, or a --state that is not in use, the store is read directly; otherwise through --admin-addr
    #[command(flatten)]
    provider: ProviderFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Backup,
    Go,
}

pub async fn export(
    ExportFlags {
        file,
        format,
        provider: flags,
    }: ExportFlags,
) -> Result<()> {
    let is_at_rest = flags
        .storage
        .data()
        .is_some_and(|data| data.is_dir() && !Embedded::is_in_use(&data));
    let backup: Backup = if flags.storage.redis_url.is_some() || is_at_rest {
        let scratch = Scratch::new()?;
        let storage = Storage::open(&flags, scratch.path(), false)?;
        storage
            .reach(Backend::Ovh)
            .await?
            .with_context(|| format!("that store has nothing for --provider={}", flags.provider))?;
        storage.store.export_backup().await?
    } else {
        ensure!(
            flags.storage.data().is_none_or(|data| data.is_dir()),
            "there is no store at that --state; check its path"
        );
        let admin = AdminFlags {
            provider: Some(flags.provider.clone()),
            admin_addr: Some(flags.listeners.admin_addr).filter(|address| address != ADMIN_ADDRESS),
            admin_token_file: flags.listeners.admin_token_file,
            json: false,
        };
        admin.client()?.get_slowly("backup").await?
    };
    let owner = &backup.provider;
    ensure!(
        *owner == flags.provider,
        "the provider at --admin-addr is {owner:?}; give --provider={owner} if that is the one"
    );
    if let (Format::Backup, sealed @ 1..) = (
        format,
        backup
            .machines
            .values()
            .filter(|saved| saved.has_blob())
            .count(),
    ) {
        say!(
            "{sealed} Configures in flight have sealed blobs. Wherever this is restored, add the key that sealed \
             them with --secret-key-file; an embedded store's own is secret.key, in its folder."
        );
    }
    let json = match format {
        Format::Backup => serde_json::to_vec(&backup)?,
        Format::Go => serde_json::to_vec_pretty(&for_go(&backup)?)?,
    };
    write_new(&file, &json, 0o600)?;
    say!(
        "Wrote {} machines to {}.",
        backup.machines.len(),
        file.display()
    );
    Ok(())
}

fn for_go(backup: &Backup) -> Result<GoState> {
    let mut state = GoState {
        rev: backup.taken_at.cast_signed(),
        ..GoState::default()
    };
    let mut under_way = 0;
    for (id, saved) in &backup.machines {
        let machine = saved
            .machine(id)
            .with_context(|| format!("machine {id} cannot be exported"))?;
        under_way += usize::from(
            CallKind::VARIANTS
                .iter()
                .any(|kind| kind.transition().running == machine.phase.state()),
        );
        let filed = GoMachine::of(&machine, &backup.provider);
        let machine_id = || filed.id.clone();
        state.fences.extend(saved.marks().map(|it| GoFence {
            shard_id: it.shard,
            machine_id: machine_id(),
            epoch: it.epoch,
            sequence: it.sequence,
        }));
        let latest = CallKind::VARIANTS
            .iter()
            .filter_map(|kind| Some((kind.to_string(), saved.latest(*kind)?.to_string())));
        state
            .ops
            .extend(latest.map(|(kind, operation_id)| GoOperation {
                machine_id: machine_id(),
                kind,
                operation_id,
            }));
        state.machines.push(filed);
    }
    // It numbers its operations, and must not reuse a number from before the import.
    state.next_op = state.rev;
    let with_our_ids = state
        .machines
        .iter()
        .filter(|machine| GoId::parse(&machine.id).is_none())
        .count();
    if with_our_ids > 0 {
        say!(
            "{with_our_ids} machines have ids of ours, which the Go provider would add to its offerings' counts for \
             good. Drain and delete them here and export again, or start it with --reconcile-interval=0."
        );
    }
    if under_way > 0 {
        say!(
            "{under_way} machines are between states, and the Go provider will fail them. To spare them, wait and \
             export again."
        );
    }
    Ok(state)
}
