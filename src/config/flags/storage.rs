//! Where the store is.

use std::{
    env,
    path::{Path, PathBuf},
};

use clap::Args;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::fs::{Access, access};

const NOT_IN_A_FOLDER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Args, Clone)]
#[command(next_help_heading = "Store")]
pub struct StorageFlags {
    /// Where the embedded Redis keeps its data: in PATH.redis, or inside PATH if that is a folder.
    /// The Go provider's file at PATH is imported once. [default: this user's state folder, or
    /// memory on the fake backend]
    #[arg(long, value_name = "PATH")]
    pub state: Option<PathBuf>,
    /// With no --state and no --redis-url, keep nothing: a restart loses calls in flight, fence
    /// marks and shard metadata
    #[arg(long)]
    pub state_in_memory: bool,
    #[arg(
        long,
        value_name = "URL",
        help = "A shared Redis or Valkey, in place of the embedded one: redis://, rediss://, \
        unix:// or redis+sentinel://host:port,host:port/primary-name"
    )]
    pub redis_url: Option<String>,
    /// Its password, which is then no part of the command line
    #[arg(long, value_name = "FILE")]
    pub redis_password_file: Option<PathBuf>,
    /// The CA of its TLS certificate, if the system does not trust that already
    #[arg(long, value_name = "FILE")]
    pub redis_ca: Option<PathBuf>,
    /// How many replicas must receive a write before the call is acknowledged [default: 1 if Redis
    /// has replicas]
    #[arg(long, value_name = "N")]
    pub redis_min_replicas: Option<usize>,
    /// Let the real backend use a shared Redis that can lose an acknowledged write
    #[arg(long)]
    pub allow_lossy_redis: bool,
    /// 32 bytes or more, which seal blobs in Redis. Repeat it to rotate: the first seals, and any
    /// opens
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    pub secret_key_file: Vec<PathBuf>,
}

impl StorageFlags {
    /// The embedded Redis's folder, if it is durable.
    pub fn data(&self) -> Option<PathBuf> {
        let state = self.state.as_ref()?;
        Some(if state.is_dir() {
            state.join("redis")
        } else {
            state.with_added_extension("redis")
        })
    }

    /// Sets `--state` for the real backend, whose store is durable by default. This makes no
    /// folder.
    pub fn choose_default_state(&mut self, provider: &str) -> Result<(), String> {
        if self.is_durable() || self.state_in_memory {
            return Ok(());
        }
        let name = utf8_percent_encode(provider, NOT_IN_A_FOLDER_NAME).to_string();
        let folder = state_home().map(|home| home.join("bigfleet-ovh").join(name));
        let Some(folder) = folder.filter(|folder| can_create(folder)) else {
            return Err("there is no state folder to keep the store in, \
                since neither XDG_STATE_HOME nor HOME names a writable one; \
                give --state or --redis-url, \
                or accept with --state-in-memory that a restart loses calls in flight"
                .into());
        };
        self.state = Some(folder.join("state"));
        Ok(())
    }

    pub fn is_durable(&self) -> bool {
        self.state.is_some() || self.redis_url.is_some()
    }
}

fn can_create(folder: &Path) -> bool {
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists());
    nearest.is_some_and(|ancestor| ancestor.is_dir() && access(ancestor, Access::WRITE_OK).is_ok())
}

/// A missing home folder means that the user has no home, so the provider never makes that folder.
fn state_home() -> Option<PathBuf> {
    if let Some(state_home) = absolute_path_in("XDG_STATE_HOME") {
        return Some(state_home);
    }
    let home = absolute_path_in("HOME")?;
    home.is_dir().then(|| home.join(".local/state"))
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable)?);
    path.is_absolute().then_some(path)
}
