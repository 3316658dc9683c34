//! A shard's request to move a machine, and the limits on its size.

use std::fmt;

use super::{
    ids::{ClusterId, MachineId},
    lifecycle::CallKind,
    machine::{Binding, Phase},
    shards::BY_HAND,
};

const MAX_ID_BYTES: usize = 512;
/// The cluster is stamped on the server, and Nova's metadata holds no longer value.
const MAX_CLUSTER_BYTES: usize = 255;
const MAX_BLOB_BYTES: usize = 4 << 20;
/// The codec counts the entries before it decodes them.
pub const MAX_METADATA_ENTRIES: usize = 4096;
const MAX_METADATA_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Call {
    pub machine: MachineId,
    pub token: Option<Token>,
    pub request: Request,
}

#[derive(Clone, Debug)]
pub enum Request {
    Create,
    Configure { binding: Binding, blob: Blob },
    Drain { grace_seconds: i64 },
    Delete,
}

/// A shard's proof that it has not been replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub shard: String,
    pub epoch: i64,
    pub sequence: i64,
}

/// A cluster's join secret. It has no `Display`, and its `Debug` gives only its size.
#[derive(Clone, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.0.len())
    }
}

impl Token {
    /// `None` for the one token that skips the fence.
    pub fn new(shard: String, epoch: i64, sequence: i64) -> Option<Self> {
        if shard.is_empty() && epoch == 0 && sequence == 0 {
            return None;
        }
        Some(Self {
            shard,
            epoch,
            sequence,
        })
    }

    /// The shard that takes a machine by moving it. A person's call takes no machine.
    pub fn mover(&self) -> Option<&str> {
        Some(self.shard.as_str()).filter(|shard| !shard.is_empty() && *shard != BY_HAND)
    }
}

impl Request {
    /// The size in bytes of the request's parts that can be large.
    pub fn size(&self) -> usize {
        match self {
            Self::Configure { binding, blob } => metadata_bytes(binding) + blob.0.len(),
            Self::Create | Self::Drain { .. } | Self::Delete => 0,
        }
    }

    /// For a Configure, the machine's cluster if that is not the one requested.
    pub fn other_cluster<'a>(&self, phase: &'a Phase) -> Option<&'a ClusterId> {
        let Self::Configure { binding, .. } = self else {
            return None;
        };
        let current = &phase.binding()?.cluster;
        (*current != binding.cluster).then_some(current)
    }

    pub fn kind(&self) -> CallKind {
        match self {
            Self::Create => CallKind::Create,
            Self::Configure { .. } => CallKind::Configure,
            Self::Drain { .. } => CallKind::Drain,
            Self::Delete => CallKind::Delete,
        }
    }
}

impl Call {
    pub fn mover(&self) -> Option<&str> {
        self.token.as_ref()?.mover()
    }

    /// The checks that come before the fence.
    pub fn validate(&self) -> Result<(), String> {
        check_machine_id(&self.machine)?;
        if let Some(token) = &self.token {
            check_limit("shard_id", token.shard.len(), MAX_ID_BYTES, "bytes")?;
        }
        match &self.request {
            Request::Configure { binding, blob } => validate_configure(binding, blob),
            Request::Drain { grace_seconds } if *grace_seconds < 0 => Err(format!(
                "grace_period_seconds is {grace_seconds}; it must be 0 or more"
            )),
            Request::Create | Request::Drain { .. } | Request::Delete => Ok(()),
        }
    }
}

fn validate_configure(binding: &Binding, blob: &Blob) -> Result<(), String> {
    let cluster = binding.cluster.as_str();
    if cluster.is_empty() {
        return Err("cluster_id is empty; name the cluster to join".into());
    }
    check_limit("cluster_id", cluster.len(), MAX_CLUSTER_BYTES, "bytes")?;
    check_limit("bootstrap_blob", blob.0.len(), MAX_BLOB_BYTES, "bytes")?;
    let metadata_size = metadata_bytes(binding);
    check_limit("shard_metadata", metadata_size, MAX_METADATA_BYTES, "bytes")
}

fn metadata_bytes(binding: &Binding) -> usize {
    binding
        .metadata
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum()
}

pub fn check_machine_id(id: &MachineId) -> Result<(), String> {
    if id.as_str().is_empty() {
        return Err("the machine id is empty; take one from List".into());
    }
    check_limit("the machine id", id.as_str().len(), MAX_ID_BYTES, "bytes")
}

pub fn check_limit(field: &str, size: usize, limit: usize, unit: &str) -> Result<(), String> {
    if size > limit {
        return Err(format!("{field} has {size} {unit}; the limit is {limit}"));
    }
    Ok(())
}
