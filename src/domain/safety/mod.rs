//! May we touch this server, and may we delete it? Nothing else decides, and nothing else makes a permit.
//!
//! | The record says | Nova shows no stamp | the stamp of that same Configure | any other stamp or owner |
//! |---|---|---|---|
//! | Never joined | may delete | | hands off |
//! | Joined | drain first, and put the stamp back | drain first | hands off |
//! | Drained | may delete, if it runs no pod | likewise: a late write | hands off |
//! | There is no record | may delete only a launch that this store knows | | hands off |
//!
//! A stamp that has been removed still names its Configure. If the record lacks that one, it is hands off too.
//! A server that we found running may have been drained by someone who left no mark, so it too must run no pod.
//! A person's `--force` overrides the table, and a hold or a pause overrides that.

#[cfg(test)]
mod tests;

use super::{
    code::Code,
    ids::{MachineId, OperationId, ServerId},
    machine::{Host, Phase},
    server::{Owner, Ownership, Server, Stamp, Status, Wake},
};

const IS_EMPTY: &str = "it is out of service, and runs no pod";

/// What a record knows of its server's life in a cluster.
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
    /// Read just now.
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
    /// No record does. A known launch is one that this store wrote down, and that no Create took.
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
    /// Which they are.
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
    /// Ask again, with its pods.
    AskForPods,
    DrainFirst {
        has_lost_stamp: bool,
    },
    HasPods(String),
    MayHavePods(String),
    /// By a hold or a pause.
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
            // A Drain's last steps still have their own stamp to deal with.
            Phase::Configured(..) | Phase::Draining(..) => true,
            // Until it has stamped the server, the stamp on record is that of an earlier life.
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
    let may_delete = |reason| {
        Decision::MayDelete(Permit {
            server: server.id.clone(),
            reason,
        })
    };
    let hands_off = |why: &str| Decision::HandsOff(format!("server {} {why}", server.id));
    match evidence.order {
        Some(Override::Hold) => return Decision::Postponed(Code::Held),
        Some(Override::Pause) => return Decision::Postponed(Code::Paused),
        Some(Override::Force) => return may_delete("a person ordered it, with --force"),
        None => {}
    }
    if let Some(why) = other_owner(evidence) {
        return hands_off(why);
    }
    let (host, membership) = match &evidence.record {
        Record::Names {
            host, membership, ..
        } => (host, membership),
        Record::Unreadable => return hands_off("has a record that cannot be read"),
        Record::Absent { .. } if server.stamp.is_some() || server.removed_stamp.is_some() => {
            return hands_off("is in a cluster, but no machine's record names it");
        }
        Record::Absent {
            is_known_launch: true,
        } if server.drained.is_none() => {
            return may_delete("it is a duplicate, from a launch whose answer was lost");
        }
        Record::Absent { .. } => {
            return hands_off("has no record, and is not a launch that this store knows");
        }
    };
    if let Some(why) = other_life(host, membership, server) {
        return hands_off(&why);
    }
    match (membership, evidence.pods) {
        (Membership::NeverJoined, _) if !host.was_found => may_delete("it never joined a cluster"),
        (Membership::Joined(stamp), _) => Decision::DrainFirst {
            has_lost_stamp: !server
                .stamp
                .as_ref()
                .is_some_and(|shown| shown.confirms(stamp)),
        },
        // Nova can drop a deletion that it has begun, and nothing on the server can be saved by then.
        _ if server.is_leaving() => may_delete(IS_EMPTY),
        (_, Pods::NotAsked) => Decision::AskForPods,
        (_, Pods::None) => may_delete(IS_EMPTY),
        (_, Pods::Some(pods)) => {
            Decision::HasPods(format!("server {} is in use again: {pods}", server.id))
        }
        (_, Pods::Unknown(_)) if is_switched_off(server) && !host.was_used_again => {
            may_delete("it is out of service, and switched off")
        }
        (_, Pods::Unknown(why)) => Decision::MayHavePods(format!(
            "server {} cannot be seen to be empty now: {why}",
            server.id
        )),
    }
}

fn is_switched_off(server: &Server) -> bool {
    matches!(server.status, Status::Stopped(Wake::Start | Wake::Unshelve))
}

fn other_owner(evidence: &Evidence<'_>) -> Option<&'static str> {
    match (
        evidence.ownership.owner_of(evidence.server),
        &evidence.record,
    ) {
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

/// How the server shows a life in a cluster that its record does not account for.
fn other_life(host: &Host, membership: &Membership, server: &Server) -> Option<String> {
    if let Some(shown) = &server.stamp {
        let is_current = matches!(membership, Membership::Joined(stamp) if shown.confirms(stamp));
        // A worker that was paused can put our own stamp back after its drain.
        let is_late_write = match membership {
            Membership::NeverJoined => false,
            Membership::Joined(stamp) => {
                host.has_drained(shown) && shown.operation != stamp.operation
            }
            Membership::Drained(stamp) => host.has_drained(shown) && shown.confirms(stamp),
        };
        let cluster = shown.cluster.as_str();
        return (!is_current && !is_late_write)
            .then(|| format!("is stamped for cluster {cluster:?} by no Configure on its record, so it may run pods"));
    }
    if let Some(configure) = &server.removed_stamp {
        let latest = match membership {
            Membership::NeverJoined => None,
            Membership::Joined(stamp) | Membership::Drained(stamp) => stamp.operation.as_ref(),
        };
        let on_record = [
            latest,
            host.last_drained.as_ref(),
            host.found_configure.as_ref(),
        ];
        let is_accounted_for = on_record.contains(&Some(configure));
        let why = "joined a cluster by no Configure on its record, and its stamp has been removed, so it may run pods";
        return (!is_accounted_for).then(|| why.into());
    }
    let drained = server.drained.as_ref()?;
    let is_accounted_for = match (membership, &drained.operation) {
        // The drain of a life that the Go provider began, which names no Configure.
        (Membership::Joined(stamp), None) => host.is_drained || stamp.operation.is_some(),
        (_, None) => true,
        (Membership::Drained(stamp), Some(_)) if stamp.operation == drained.operation => true,
        (_, Some(_)) => host.has_drained(drained),
    };
    let cluster = drained.cluster.as_str();
    (!is_accounted_for)
        .then(|| format!("was drained from cluster {cluster:?} by no Drain on its record"))
}
