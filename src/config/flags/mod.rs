//! The provider's flags. Their comments are its `--help`.

pub mod cloud;
mod listeners;
mod log;
mod offerings;
mod storage;
mod timing;
mod upkeep;

use clap::{Args, ValueEnum};

pub use self::{
    cloud::{Backend, CloudFlags, JoinTokens, NodeFlags, Readiness},
    listeners::{ADMIN_ADDRESS, ListenerFlags, METRICS_ADDRESS, ShardAddress, read_token},
    log::LogFormat,
    offerings::OfferingFlags,
    storage::StorageFlags,
    timing::TimingFlags,
    upkeep::UpkeepFlags,
};

const MAX_PROVIDER_NAME_LENGTH: usize = 100;

#[derive(Args, Clone)]
pub struct ProviderFlags {
    /// This installation's name: HostRef.provider, the start of machine ids, and the owner of its
    /// servers
    #[arg(long, default_value = "ovh-public", value_name = "NAME", value_parser = provider_name)]
    pub provider: String,
    /// What this process does; api and worker need --redis-url
    #[arg(long, default_value = "all")]
    pub role: Role,
    /// How many steps this worker runs at once; an operation that is waiting takes no place
    #[arg(
        long,
        default_value_t = 128,
        value_name = "N",
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    pub concurrency: u16,
    /// How logs are written, on stderr
    #[arg(long, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    /// The least grave lines to log: error, warn, info or debug
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
    #[command(flatten)]
    pub listeners: ListenerFlags,
    #[command(flatten)]
    pub storage: StorageFlags,
    #[command(flatten)]
    pub cloud: CloudFlags,
    #[command(flatten)]
    pub nodes: NodeFlags,
    #[command(flatten)]
    pub offerings: OfferingFlags,
    #[command(flatten)]
    pub timing: TimingFlags,
    #[command(flatten)]
    pub upkeep: UpkeepFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    All,
    Api,
    Worker,
}

impl Role {
    pub fn has_api(self) -> bool {
        self != Self::Worker
    }

    pub fn has_worker(self) -> bool {
        self != Self::Api
    }
}

/// The name goes into Redis keys and Nova's metadata.
fn provider_name(name: &str) -> Result<String, String> {
    let has_valid_length = (1..=MAX_PROVIDER_NAME_LENGTH).contains(&name.len());
    let has_valid_characters = name
        .chars()
        .all(|c| c.is_ascii_graphic() && !"{}".contains(c));
    if !has_valid_length || !has_valid_characters {
        return Err(format!(
            "use up to {MAX_PROVIDER_NAME_LENGTH} ASCII characters, without spaces or braces"
        ));
    }
    Ok(name.into())
}
