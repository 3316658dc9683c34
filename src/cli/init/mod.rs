//! `init`: a folder from which one command starts a provider for this project.

mod certificates;
mod folder;
mod offerings;

use std::{
    path::{Path, PathBuf},
    process::{Command, ExitCode, ExitStatus},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use self::folder::{Folder, PUBLIC_FILE};
use super::{output::say, user_data};
use crate::{
    activities::{Cloud, files, host_key::HostKeyPair, openstack::OpenStack, ssh},
    app::{backend, scratch::Scratch},
    config::{
        flags::{ProviderFlags, Readiness},
        go_style::Settings,
        problems::Problems,
    },
    domain::ids::{MachineId, Region},
    workflows::adapters::NoCoordinator,
};

/// The name of the key pair and of the security group.
const DEFAULT_NAME: &str = "bigfleet";
const DEFAULT_IMAGE: &str = "Ubuntu 24.04";

#[derive(Args)]
pub struct InitFlags {
    /// The folder to fill; a file that is there already is kept
    #[arg(long, default_value = ".", value_name = "DIR")]
    dir: PathBuf,
    /// Write only an offerings file, which must not exist yet, and no folder
    #[arg(long, short, value_name = "FILE")]
    #[arg(conflicts_with_all = ["dir", "kubernetes", "make_key_pair", "tls_name", "shard_id"])]
    output: Option<PathBuf>,
    /// The flavors to offer [default: up to four common flavors]
    #[arg(long, value_delimiter = ',')]
    flavors: Vec<String>,
    /// Write user data that installs this minor version, such as v1.34, on a stock image
    #[arg(
        long,
        value_name = "VERSION",
        value_parser = user_data::minor_version,
        conflicts_with = "base_user_data"
    )]
    kubernetes: Option<u16>,
    /// Make an SSH key, unless --ssh-key names one, and upload it as the key pair --key-name, or
    /// bigfleet
    #[arg(long)]
    make_key_pair: bool,
    /// The security group that the offerings name
    #[arg(long, value_name = "NAME")]
    security_group: Option<String>,
    /// Make that group, or bigfleet: it lets in SSH from anywhere, and all else only from its own
    /// members
    #[arg(long)]
    make_security_group: bool,
    /// A name or address that shards dial, besides this machine's own; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tls_name: Vec<String>,
    /// A shard to make a certificate for; may be repeated
    #[arg(
        long,
        value_name = "ID",
        value_delimiter = ',',
        default_value = "shard-0",
        value_parser = certificates::shard_id
    )]
    shard_id: Vec<String>,
    #[command(flatten)]
    provider: ProviderFlags,
}

/// `given` is the provider's settings that are on the command line or in variables.
pub async fn run(flags: InitFlags, given: Settings) -> Result<ExitCode> {
    certificates::ensure_distinct_files(&flags.shard_id)?;
    let output = flags
        .output
        .clone()
        .unwrap_or_else(|| flags.dir.join("offerings.json"));
    let has_offerings = output.exists();
    ensure!(
        !has_offerings || flags.output.is_none(),
        "{} exists; name a new file with --output",
        output.display()
    );
    let cloud = open_cloud(&flags.provider)?;
    let region = choose_region(&flags.provider, &cloud).await?;
    let mut choices = Vec::new();
    if !has_offerings {
        choices = offerings::choose(&flags.provider, &flags.flavors, &cloud, &region).await?;
    }
    let group = choose_or_make_security_group(&flags, &cloud, &region).await?;
    if flags.output.is_some() {
        offerings::write(&output, &region, &choices, group.as_deref())?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut folder = Folder::make(&flags.dir, given)?;
    fill_folder(&flags, &cloud, &region, &mut folder).await?;
    if has_offerings {
        say!("Kept {}, which was there already.", output.display());
    } else {
        offerings::write(&output, &region, &choices, group.as_deref())?;
    }
    folder.set_path("offerings", &output)?;
    let script = folder.write_scripts(&flags.provider.listeners)?;

    let is_healthy = run_doctor(&script)?.success();
    let first_machine = choices
        .first()
        .map(|choice| choice.first_machine(&flags.provider.provider, &region));
    print_next_steps(&folder, is_healthy, first_machine);
    // With no SSH key doctor cannot pass, and the user wanted only the offerings.
    let has_key = flags.make_key_pair || !flags.provider.nodes.ssh_key.is_empty();
    Ok(if is_healthy || !has_key {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn open_cloud(flags: &ProviderFlags) -> Result<OpenStack> {
    let mut problems = Problems::default();
    let cloud = backend::cloud(&flags.cloud, Arc::new(NoCoordinator), &mut problems);
    problems.ensure_no_errors()?;
    cloud.context("there is no cloud")
}

/// Adds everything but the offerings and the scripts.
async fn fill_folder(
    flags: &InitFlags,
    cloud: &OpenStack,
    region: &Region,
    folder: &mut Folder,
) -> Result<()> {
    folder.set("provider", &flags.provider.provider);
    folder.set("region", region.as_str());
    folder.set(
        "image",
        flags
            .provider
            .cloud
            .image
            .as_deref()
            .unwrap_or(DEFAULT_IMAGE),
    );
    copy_credentials(&flags.provider, folder)?;
    prepare_nodes(flags, folder)?;
    if flags.make_key_pair {
        make_key_pair(&flags.provider, cloud, region, folder).await?;
    }
    let listeners = &flags.provider.listeners;
    if listeners.tls_cert.is_none() && !listeners.allow_unauthenticated {
        certificates::make(folder, &listeners.addr, &flags.tls_name, &flags.shard_id)?;
    }
    Ok(())
}

fn run_doctor(script: &Path) -> Result<ExitStatus> {
    say!("\n$ {} doctor", script.display());
    Command::new(script)
        .arg("doctor")
        .status()
        .context("cannot run doctor")
}

async fn choose_region(flags: &ProviderFlags, cloud: &OpenStack) -> Result<Region> {
    let regions = cloud.regions().await?;
    let from_openrc = flags
        .cloud
        .credentials()
        .load()
        .ok()
        .and_then(|credentials| credentials.region());
    let only = match regions.as_slice() {
        [only] => Some(only.clone()),
        _ => None,
    };
    let region = flags
        .cloud
        .region
        .clone()
        .or(from_openrc.filter(|region| regions.contains(region)))
        .or(only);
    let names: Vec<_> = regions.iter().map(ToString::to_string).collect();
    region.with_context(|| {
        format!(
            "choose a region with --region; these have compute: {}",
            names.join(", ")
        )
    })
}

/// The provider must start from any shell, and not only from this one.
fn copy_credentials(flags: &ProviderFlags, folder: &mut Folder) -> Result<()> {
    let credentials = flags
        .cloud
        .credentials()
        .load()
        .map_err(|why| anyhow!(why))?;
    if !credentials.is_one_file {
        let path = folder.add_secret("credentials.sh", &credentials.as_openrc())?;
        folder.set_path("os-credentials", &path)?;
        say!(
            "{} has a copy of your credentials, with their secret.",
            path.display()
        );
    }
    Ok(())
}

fn prepare_nodes(flags: &InitFlags, folder: &mut Folder) -> Result<()> {
    if let Some(minor) = flags.kubernetes {
        let path = folder.add("user-data.yaml", &user_data::text(minor), PUBLIC_FILE)?;
        folder.set_path("base-user-data", &path)?;
    } else if flags.provider.cloud.image.is_none() && flags.provider.cloud.base_user_data.is_none()
    {
        say!(
            "A stock image cannot join a cluster: give --kubernetes, \
             or an --image that has the hook."
        );
    }
    let nodes = &flags.provider.nodes;
    if nodes.kubeconfig_dir.is_none() && nodes.readiness == Readiness::Auto {
        let path = folder.add_private_folder("kubeconfigs")?;
        folder.set_path("kubeconfig-dir", &path)?;
    }
    Ok(())
}

async fn make_key_pair(
    flags: &ProviderFlags,
    cloud: &OpenStack,
    region: &Region,
    folder: &mut Folder,
) -> Result<()> {
    let path = match flags.nodes.ssh_key.first() {
        Some(path) => path.clone(),
        None => folder.add_secret("id_ed25519", &HostKeyPair::generate().private_text())?,
    };
    let private_key = files::read_text(&path).map_err(|why| anyhow!(why))?;
    let public_key = ssh::tools::derive_public_key(&private_key, Scratch::new()?.path())
        .map_err(|why| anyhow!("{} {why}", path.display()))?;
    let name = flags.cloud.key_name.as_deref().unwrap_or(DEFAULT_NAME);
    if cloud.upload_key_pair(region, name, &public_key).await? {
        say!(
            "Made the key pair {name:?} in {region}, from {}.",
            path.display()
        );
    } else {
        say!(
            "The key pair {name:?} is in {region} already, and is left as it is; \
             --key-name chooses another."
        );
    }
    folder.set("key-name", name);
    folder.set_path("ssh-key", &path)
}

async fn choose_or_make_security_group(
    flags: &InitFlags,
    cloud: &OpenStack,
    region: &Region,
) -> Result<Option<String>> {
    if !flags.make_security_group {
        return Ok(flags.security_group.clone());
    }
    let name = flags.security_group.as_deref().unwrap_or(DEFAULT_NAME);
    if cloud
        .make_security_group(region, name, flags.provider.nodes.ssh_port)
        .await?
    {
        say!(
            "Made the security group {name:?} in {region}. \
             Add your clusters' other nodes to it, or let them in."
        );
    } else {
        say!("The security group {name:?} is in {region} already, and is left as it is.");
    }
    Ok(Some(name.into()))
}

fn print_next_steps(folder: &Folder, is_healthy: bool, first_machine: Option<MachineId>) {
    let provider = folder.path("provider");
    let shard = folder.path("shard");
    if !is_healthy {
        say!(
            "\nThe settings are in {0}. Put right what doctor found, and run `{0} doctor` again.",
            provider.display()
        );
        return;
    }
    say!("\nStart it:           {}", provider.display());
    if let Some(machine) = first_machine
        && shard.exists()
    {
        say!(
            "Buy a first server: {} create {machine} --wait",
            shard.display()
        );
    }
}
