//! What we write on a server, so that it can say whose it is when no record can.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::domain::{
    ids::{ClusterId, MachineId, OperationId, StoreId},
    server::{HostKey, MAX_METADATA_CHARS, Origin, ResolvedIds, Stamp},
    slot::GoId,
};

pub type Metadata = BTreeMap<String, String>;

// These four are the Go provider's too.
const MANAGED: &str = "bigfleet-managed";
const MACHINE: &str = "bigfleet-machine-id";
const HOST_KEY: &str = "bigfleet-host-key-fp";
pub const CLUSTER: &str = "bigfleet-cluster";

const OWNER: &str = "bigfleet-owner";
const STORE: &str = "bigfleet-store";
const OPERATION: &str = "bigfleet-operation";
const FLAVOR: &str = "bigfleet-flavor";
pub const SSH_NETWORK: &str = "bigfleet-ssh-network";
pub const SSH_NETWORK_ID: &str = "bigfleet-ssh-network-id";
/// The key that the user data gave it, while `HOST_KEY` names one that it may not show yet.
const OLD_HOST_KEY: &str = "bigfleet-old-host-key-fp";
const REBUILT_FOR: &str = "bigfleet-rebuilt-for";
const CLUSTER_OPERATION: &str = "bigfleet-cluster-operation";
const LAST_CLUSTER: &str = "bigfleet-last-cluster";
/// Stands before the operation once its life has been drained.
const DRAINED: &str = "drained:";

pub fn of_origin(origin: &Origin, resolved_ids: &ResolvedIds) -> Metadata {
    collect([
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
        (SSH_NETWORK, resolved_ids.ssh_network.as_deref()),
        (SSH_NETWORK_ID, resolved_ids.ssh_network_id.as_deref()),
    ])
}

/// The Go provider's servers have no owner, but their machine's id begins with its name.
pub fn origin(metadata: &Metadata) -> Option<Origin> {
    let machine = metadata
        .get(MACHINE)
        .filter(|_| metadata.get(MANAGED).is_some_and(|value| value == "true"))?;
    let go = GoId::parse(machine);
    Some(Origin {
        owner: metadata
            .get(OWNER)
            .map(String::as_str)
            .or(go.as_ref().map(|go| go.provider))?
            .into(),
        store: metadata.get(STORE).map(StoreId::new),
        machine: MachineId::new(machine),
        operation: metadata.get(OPERATION).map(OperationId::new),
        flavor: metadata
            .get(FLAVOR)
            .map(String::as_str)
            .or(go.map(|go| go.flavor))
            .unwrap_or_default()
            .into(),
        host_key: key_at(metadata, OLD_HOST_KEY)
            .or_else(|| key_at(metadata, HOST_KEY))
            .unwrap_or_default(),
    })
}

fn key_at(metadata: &Metadata, name: &str) -> Option<HostKey> {
    metadata
        .get(name)
        .filter(|pin| !pin.is_empty())
        .cloned()
        .map(HostKey)
}

pub fn of_new_host_key(old: &HostKey, new: &HostKey) -> Metadata {
    collect([(OLD_HOST_KEY, Some(&old.0)), (HOST_KEY, Some(&new.0))])
}

pub fn new_host_key(metadata: &Metadata) -> Option<HostKey> {
    key_at(metadata, OLD_HOST_KEY).and_then(|_| key_at(metadata, HOST_KEY))
}

pub fn after_rebuild(mut before: Metadata, operation: &OperationId, key: &HostKey) -> Metadata {
    before.remove(OLD_HOST_KEY);
    before.extend(collect([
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
    collect([
        (CLUSTER, Some(&stamp.cluster_as_metadata())),
        (CLUSTER_OPERATION, operation),
        (OLD_HOST_KEY, Some("")),
    ])
}

/// It overwrites the stamp's operation, so that a stamp which a person sets later cannot pass for ours.
pub fn of_drain(stamp: &Stamp) -> Metadata {
    let operation = format!(
        "{DRAINED}{}",
        stamp.operation.as_ref().map_or("", OperationId::as_str)
    );
    collect([
        (LAST_CLUSTER, Some(&stamp.cluster_as_metadata())),
        (CLUSTER_OPERATION, Some(&operation)),
    ])
}

pub fn stamp(metadata: &Metadata) -> Option<Stamp> {
    let cluster = metadata
        .get(CLUSTER)
        .filter(|cluster| !cluster.is_empty())?;
    let operation = metadata.get(CLUSTER_OPERATION);
    // The Go provider encodes nothing.
    let cluster = if operation.is_some() {
        decoded(cluster)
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
        cluster: decoded(metadata.get(LAST_CLUSTER)?),
        operation,
    })
}

fn decoded(cluster: &str) -> ClusterId {
    ClusterId::new(percent_decode_str(cluster).decode_utf8_lossy())
}

fn collect<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Metadata {
    pairs
        .into_iter()
        .filter_map(|(key, value)| {
            Some((
                key.into(),
                value?.chars().take(MAX_METADATA_CHARS).collect(),
            ))
        })
        .collect()
}
