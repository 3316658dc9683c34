//! What we write on a server, so that we can find its owner when the store has no record.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        fault::Fault,
        ids::{ClusterId, MachineId, OperationId, ShardId, StoreId},
        server::{HostKey, MAX_METADATA_CHARS, Origin, ResolvedIds, Stamp},
        slot::GoId,
    },
};

pub type Metadata = BTreeMap<String, String>;

// The Go provider writes these four keys too.
const MANAGED: &str = "bigfleet-managed";
const MACHINE: &str = "bigfleet-machine-id";
const HOST_KEY: &str = "bigfleet-host-key-fp";
pub const CLUSTER: &str = "bigfleet-cluster";

const OWNER: &str = "bigfleet-owner";
const STORE: &str = "bigfleet-store";
const OPERATION: &str = "bigfleet-operation";
const FLAVOR: &str = "bigfleet-flavor";
const SHARD: &str = "bigfleet-shard";
const SHARD_AS_OF: &str = "bigfleet-shard-as-of";
pub const SSH_NETWORK: &str = "bigfleet-ssh-network";
pub const SSH_NETWORK_ID: &str = "bigfleet-ssh-network-id";
/// The key that the user data gave the server, while `HOST_KEY` names a key that the server may not
/// show yet.
const OLD_HOST_KEY: &str = "bigfleet-old-host-key-fp";
const REBUILT_FOR: &str = "bigfleet-rebuilt-for";
const CLUSTER_OPERATION: &str = "bigfleet-cluster-operation";
const LAST_CLUSTER: &str = "bigfleet-last-cluster";
/// The prefix of `CLUSTER_OPERATION` once the server has been drained.
const DRAINED: &str = "drained:";

pub fn of_origin(origin: &Origin, resolved_ids: &ResolvedIds) -> Metadata {
    from_pairs([
        (MANAGED, Some("true")),
        (MACHINE, Some(origin.machine.as_str())),
        (HOST_KEY, Some(&origin.host_key.0)),
        (OWNER, Some(&origin.owner)),
        (STORE, origin.store.as_ref().map(StoreId::as_str)),
        (
            OPERATION,
            origin.operation.as_ref().map(OperationId::as_str),
        ),
        (FLAVOR, Some(&origin.flavor)),
        (SHARD, origin.shard.as_ref().map(ShardId::as_str)),
        (SSH_NETWORK, resolved_ids.ssh_network.as_deref()),
        (SSH_NETWORK_ID, resolved_ids.ssh_network_id.as_deref()),
    ])
}

/// The Go provider's servers have no owner, but their machine's id begins with the provider's name.
pub fn origin(metadata: &Metadata) -> Option<Origin> {
    if metadata.get(MANAGED)? != "true" {
        return None;
    }
    let machine = metadata.get(MACHINE)?;
    let go_id = GoId::parse(machine);
    let owner = match metadata.get(OWNER) {
        Some(owner) => owner.as_str(),
        None => go_id.as_ref()?.provider,
    };
    let flavor = match metadata.get(FLAVOR) {
        Some(flavor) => flavor.as_str(),
        None => go_id.as_ref().map_or("", |id| id.flavor),
    };
    Some(Origin {
        owner: owner.into(),
        store: metadata.get(STORE).map(StoreId::new),
        machine: MachineId::new(machine),
        operation: metadata.get(OPERATION).map(OperationId::new),
        flavor: flavor.into(),
        shard: metadata
            .get(SHARD)
            .filter(|shard| !shard.is_empty())
            .map(ShardId::new),
        shard_as_of: metadata.get(SHARD_AS_OF).and_then(|time| time.parse().ok()),
        host_key: host_key_under(metadata, OLD_HOST_KEY)
            .or_else(|| host_key_under(metadata, HOST_KEY))
            .unwrap_or_default(),
    })
}

fn host_key_under(metadata: &Metadata, name: &str) -> Option<HostKey> {
    metadata
        .get(name)
        .filter(|pin| !pin.is_empty())
        .cloned()
        .map(HostKey)
}

pub fn of_shard(shard: &ShardId, as_of: Millis) -> Metadata {
    from_pairs([
        (SHARD, Some(shard.as_str())),
        (SHARD_AS_OF, Some(&as_of.to_string())),
    ])
}

pub fn of_new_host_key(old: &HostKey, new: &HostKey) -> Metadata {
    from_pairs([(OLD_HOST_KEY, Some(&old.0)), (HOST_KEY, Some(&new.0))])
}

pub fn new_host_key(metadata: &Metadata) -> Option<HostKey> {
    host_key_under(metadata, OLD_HOST_KEY).and_then(|_| host_key_under(metadata, HOST_KEY))
}

pub fn after_rebuild(mut before: Metadata, operation: &OperationId, key: &HostKey) -> Metadata {
    before.remove(OLD_HOST_KEY);
    before.extend(from_pairs([
        (HOST_KEY, Some(&key.0)),
        (REBUILT_FOR, Some(operation.as_str())),
    ]));
    before
}

pub fn rebuilt_for(metadata: &Metadata) -> Option<OperationId> {
    metadata.get(REBUILT_FOR).map(OperationId::new)
}

/// Pods come next, so not even a rebuilt store may accept the old host key from here on.
pub fn of_stamp(stamp: &Stamp) -> Metadata {
    let operation = stamp.operation.as_ref().map(OperationId::as_str);
    from_pairs([
        (CLUSTER, Some(&stamp.cluster_as_metadata())),
        (CLUSTER_OPERATION, operation),
        (OLD_HOST_KEY, Some("")),
    ])
}

/// A drain overwrites the stamp's operation, so that a stamp which a person sets later cannot pass
/// for ours.
pub fn of_drain(stamp: &Stamp) -> Metadata {
    let operation = format!(
        "{DRAINED}{}",
        stamp.operation.as_ref().map_or("", OperationId::as_str)
    );
    from_pairs([
        (LAST_CLUSTER, Some(&stamp.cluster_as_metadata())),
        (CLUSTER_OPERATION, Some(&operation)),
    ])
}

/// A delayed request can put our stamp back just before the mark of its drain. Once the Drain has
/// ended, that stamp would pass for a person's, so the Drain must remove it again.
pub fn check_stamp_is_gone(after_drain: &Metadata) -> Outcome {
    match stamp(after_drain) {
        Some(_) => Err(Fault::transient(
            Code::CloudUnavailable,
            "a late request put the server's stamp back",
        )),
        None => Ok(()),
    }
}

pub fn stamp(metadata: &Metadata) -> Option<Stamp> {
    let cluster = metadata
        .get(CLUSTER)
        .filter(|cluster| !cluster.is_empty())?;
    let operation = metadata.get(CLUSTER_OPERATION);
    // The Go provider encodes nothing.
    let cluster = if operation.is_some() {
        decode_cluster(cluster)
    } else {
        ClusterId::new(cluster)
    };
    let operation = operation.filter(|operation| !operation.starts_with(DRAINED));
    Some(Stamp {
        cluster,
        operation: operation.map(OperationId::new),
    })
}

pub fn removed_stamp(metadata: &Metadata) -> Option<OperationId> {
    let operation = metadata.get(CLUSTER_OPERATION)?;
    let is_removed = stamp(metadata).is_none() && !operation.starts_with(DRAINED);
    is_removed.then(|| OperationId::new(operation))
}

pub fn was_ever_stamped(metadata: &Metadata) -> bool {
    metadata.contains_key(CLUSTER_OPERATION)
}

pub fn drained(metadata: &Metadata) -> Option<Stamp> {
    let operation = metadata.get(CLUSTER_OPERATION)?.strip_prefix(DRAINED)?;
    let operation = (!operation.is_empty()).then(|| OperationId::new(operation));
    Some(Stamp {
        cluster: decode_cluster(metadata.get(LAST_CLUSTER)?),
        operation,
    })
}

fn decode_cluster(cluster: &str) -> ClusterId {
    ClusterId::new(percent_decode_str(cluster).decode_utf8_lossy())
}

/// Leaves out a key with no value, and cuts each value to the length that Nova takes.
fn from_pairs<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Metadata {
    let mut metadata = Metadata::new();
    for (key, value) in pairs {
        if let Some(value) = value {
            let value = value.chars().take(MAX_METADATA_CHARS).collect();
            metadata.insert(key.into(), value);
        }
    }
    metadata
}
