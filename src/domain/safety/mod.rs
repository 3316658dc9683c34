//! May we touch this server, and may we delete it?
//!
//! Nothing else decides, and nothing else makes a permit.
//!
//! | The record says | Nova shows no stamp | Nova shows the stamp of that same Configure |
//! |---|---|---|
//! | Never joined | may delete | |
//! | Joined | drain first, and put the stamp back | drain first |
//! | Drained | may delete, if it runs no pod | likewise: a late write |
//! | There is no record | may delete only a launch that this store knows | |
//!
//! Any other stamp or owner means hands off, whatever the record says.
//!
//! A stamp that has been removed still names its Configure. If the record lacks that Configure,
//! the answer is hands off too.
//!
//! A server that we found running may have been drained by someone who left no mark, so that
//! server too must run no pod.
//!
//! A person's `--force` overrides the table, and a hold or a pause overrides `--force`.

#[cfg(test)]
mod tests;
mod unrecorded_joins;
pub mod workload;

use self::unrecorded_joins::unrecorded_join;
use super::{
    code::Code,
    ids::{MachineId, OperationId, ServerId},
    machine::{Host, Phase},
    server::{Owner, Ownership, Server, Stamp, Status, Wake},
};

const IS_EMPTY: &str = "it is out of service, and runs no pod";

/// What a record knows of its server's stay in a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Membership {
    NeverJoined,
    /// Saved before the stamp and the hook.
    Joined(Stamp),
    /// Saved after the eviction.
    Drained(Stamp),
}

pub struct Evidence<'a> {
    pub record: Record<'a>,
    /// The server as Nova showed it just now.
    pub server: &'a Server,
    pub ownership: &'a Ownership,
    pub pods: &'a Pods,
    pub order: Option<Override>,
}

pub enum Record<'a> {
    /// This machine's record names the server.
    Names {
        machine: &'a MachineId,
        host: &'a Host,
        membership: Membership,
    },
    /// No record names the server. A known launch is a launch that this store wrote down, and that
    /// no Create took.
    Absent {
        is_known_launch: bool,
    },
    Unreadable,
}

/// What a drained server runs at this moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pods {
    NotAsked,
    None,
    /// The text says which pods they are.
    Some(String),
    /// Why neither its cluster nor the server could tell.
    Unknown(String),
}

/// The strongest of a person's orders that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Override {
    Force,
    Pause,
    Hold,
}

/// All but `HandsOff` and `Postponed` let us touch the server.
#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    MayDelete(Permit),
    /// The caller must fetch the server's pods, and call `decide` again.
    AskForPods,
    DrainFirst {
        has_lost_stamp: bool,
    },
    HasPods(String),
    MayHavePods(String),
    /// A hold or a pause keeps us from the server.
    Postponed(Code),
    HandsOff(String),
}

/// The right to ask Nova, once, to delete one server.
#[derive(Debug, PartialEq, Eq)]
pub struct Permit {
    server: ServerId,
    reason: &'static str,
}

impl Permit {
    pub fn server(&self) -> &ServerId {
        &self.server
    }

    /// For the audit trail.
    pub fn reason(&self) -> &'static str {
        self.reason
    }
}

impl Membership {
    /// `running` is the machine's operation, if it has one.
    pub fn of(phase: &Phase, host: &Host, running: Option<&OperationId>) -> Self {
        let Some(stamp) = host.stamp.clone() else {
            return match phase {
                Phase::Configured(_, binding) | Phase::Draining(_, binding) => {
                    Self::Joined(Stamp {
                        cluster: binding.cluster.clone(),
                        operation: None,
                    })
                }
                _ => Self::NeverJoined,
            };
        };
        let is_joined = match phase {
            Phase::Draining(..)
                if host
                    .removal
                    .as_ref()
                    .is_some_and(|removal| removal.has_left_cluster) =>
            {
                false
            }
            // A Drain's last steps still have their own stamp to deal with.
            Phase::Configured(..) | Phase::Draining(..) => true,
            // Until the Configure has stamped the server, the stamp on record is that of an earlier
            // join.
            Phase::Configuring(..) => {
                stamp.operation.is_some() && stamp.operation.as_ref() == running
            }
            Phase::Failed {
                binding: Some(binding),
                ..
            } => binding.cluster == stamp.cluster && !host.is_drained,
            Phase::Failed { binding: None, .. }
            | Phase::Speculative
            | Phase::Creating(_)
            | Phase::Idle(_)
            | Phase::Deleting(_) => false,
        };
        if is_joined {
            Self::Joined(stamp)
        } else {
            Self::Drained(stamp)
        }
    }
}

pub fn decide(evidence: &Evidence<'_>) -> Decision {
    let server = evidence.server;
    match evidence.order {
        Some(Override::Hold) => return Decision::Postponed(Code::Held),
        Some(Override::Pause) => return Decision::Postponed(Code::Paused),
        Some(Override::Force) => return may_delete(server, "a person ordered it, with --force"),
        None => {}
    }
    if let Some(why) = other_owner(evidence) {
        return hands_off(server, why);
    }
    match &evidence.record {
        Record::Names {
            host, membership, ..
        } => decide_with_record(server, host, membership, evidence.pods),
        Record::Absent { is_known_launch } => decide_without_record(server, *is_known_launch),
        Record::Unreadable => hands_off(server, "has a record that cannot be read"),
    }
}

fn decide_without_record(server: &Server, is_known_launch: bool) -> Decision {
    if server.stamp.is_some() || server.removed_stamp.is_some() {
        return hands_off(server, "is in a cluster, but no machine's record names it");
    }
    if is_known_launch && server.drained.is_none() {
        return may_delete(
            server,
            "it is a duplicate, from a launch whose answer was lost",
        );
    }
    hands_off(
        server,
        "has no record, and is not a launch that this store knows",
    )
}

fn decide_with_record(
    server: &Server,
    host: &Host,
    membership: &Membership,
    pods: &Pods,
) -> Decision {
    if let Some(why) = unrecorded_join(host, membership, server) {
        return hands_off(server, &why);
    }
    match membership {
        Membership::NeverJoined if !host.was_found => {
            may_delete(server, "it never joined a cluster")
        }
        Membership::Joined(stamp) => {
            let shows_stamp = server
                .stamp
                .as_ref()
                .is_some_and(|shown| shown.confirms(stamp));
            Decision::DrainFirst {
                has_lost_stamp: !shows_stamp,
            }
        }
        Membership::NeverJoined | Membership::Drained(_) => decide_by_pods(server, host, pods),
    }
}

/// Decides about a server that is out of service, but that may have been in a cluster.
fn decide_by_pods(server: &Server, host: &Host, pods: &Pods) -> Decision {
    // Nova can drop a deletion that it has begun, and nothing on the server can be saved by then.
    if server.is_leaving() {
        return may_delete(server, IS_EMPTY);
    }
    match pods {
        Pods::NotAsked => Decision::AskForPods,
        Pods::None => may_delete(server, IS_EMPTY),
        Pods::Some(pods) => {
            Decision::HasPods(format!("server {} is in use again: {pods}", server.id))
        }
        Pods::Unknown(_) if is_switched_off(server) && !host.may_be_in_use => {
            may_delete(server, "it is out of service, and switched off")
        }
        Pods::Unknown(why) => Decision::MayHavePods(format!(
            "server {} cannot be seen to be empty now: {why}",
            server.id
        )),
    }
}

fn may_delete(server: &Server, reason: &'static str) -> Decision {
    Decision::MayDelete(Permit {
        server: server.id.clone(),
        reason,
    })
}

fn hands_off(server: &Server, why: &str) -> Decision {
    Decision::HandsOff(format!("server {} {why}", server.id))
}

fn is_switched_off(server: &Server) -> bool {
    matches!(server.status, Status::Stopped(Wake::Start | Wake::Unshelve))
}

/// Says why the server is not this machine's, if it is not.
fn other_owner(evidence: &Evidence<'_>) -> Option<&'static str> {
    let owner = evidence.ownership.owner_of(evidence.server);
    match (owner, &evidence.record) {
        (Owner::Disputed(_), _) => Some("has our --provider name, but another store launched it"),
        (Owner::Ours(origin), Record::Names { machine, .. }) if origin.machine != **machine => {
            Some("is marked as another machine's")
        }
        (Owner::Ours(_), _) => None,
        // An imported server that has never shown us any marks has lost none.
        (Owner::Theirs, Record::Names { host, .. })
            if evidence.server.origin.is_none() && !host.has_pin() =>
        {
            None
        }
        (Owner::Theirs, _) => Some("is not marked as this provider's"),
    }
}
