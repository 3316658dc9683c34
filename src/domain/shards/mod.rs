//! Which shard each machine belongs to, and how a shard that has lost count gets it back.
//!
//! `docs/shards.md` gives these rules as an operator sees them.

pub mod connection;
pub mod dealing;
pub mod purchases;
pub mod roster;
pub mod sharing;
mod unanswered;

pub use self::unanswered::UnansweredConfigure;
use super::{ids::ShardId, server::MAX_METADATA_CHARS};

/// The shard id for calls that a person makes. These calls have fence marks of their own, and take
/// no machine from its shard.
pub const BY_HAND: &str = "by-hand";

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A shard that its certificate or its own address names. It has its own machines.
    Named(ShardId),
    /// Whoever dials an address that belongs to no one shard. It sees every machine.
    Shared,
    /// A person with the certificate for `BY_HAND`, who sees and may move every machine.
    Person,
}

impl Caller {
    pub fn name(&self) -> Option<&ShardId> {
        match self {
            Self::Named(name) => Some(name),
            Self::Shared | Self::Person => None,
        }
    }

    /// The name under which the roster has this caller.
    pub fn roster_name(&self) -> ShardId {
        self.name().cloned().unwrap_or_else(ShardId::shared)
    }
}

impl ShardId {
    /// Stands for every caller of the shared address. No named shard has an empty name.
    pub fn shared() -> Self {
        Self::new("")
    }

    /// False for a name that Nova would refuse or alter, which must not fail a launch.
    pub fn fits_in_metadata(&self) -> bool {
        let name = self.as_str();
        name.len() <= MAX_METADATA_CHARS && name.chars().all(|c| c.is_ascii_graphic())
    }

    pub fn is_shared(&self) -> bool {
        self.as_str().is_empty()
    }
}

/// One named shard's share of the machines.
#[derive(Clone, Debug)]
pub struct Share {
    pub shard: ShardId,
    /// The first shard also has every machine whose record names no shard.
    pub is_first: bool,
}

impl Share {
    pub fn includes(&self, owner: Option<&ShardId>) -> bool {
        owner.map_or(self.is_first, |owner| *owner == self.shard)
    }
}

/// What to do with a machine that its shard has written off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ForgottenPolicy {
    Retire,
    Report,
}
