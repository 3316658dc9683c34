//! Does a server show a stay in a cluster that its record does not account for?

use super::Membership;
use crate::domain::{
    ids::OperationId,
    machine::Host,
    server::{Server, Stamp},
};

/// Says how the server shows such a stay, if it does.
///
/// Only one sign counts: the stamp, or else a removed stamp, or else the mark of a drain.
pub(super) fn unrecorded_join(
    host: &Host,
    membership: &Membership,
    server: &Server,
) -> Option<String> {
    if let Some(shown) = &server.stamp {
        if accounts_for_stamp(host, membership, shown) {
            return None;
        }
        let cluster = shown.cluster.as_str();
        return Some(format!(
            "is stamped for cluster {cluster:?} by no Configure on its record, so it may run pods"
        ));
    }
    if let Some(configure) = &server.removed_stamp {
        if accounts_for_removed_stamp(host, membership, configure) {
            return None;
        }
        let why = "joined a cluster by no Configure on its record, \
                   and its stamp has been removed, so it may run pods";
        return Some(why.into());
    }
    let drained = server.drained.as_ref()?;
    if accounts_for_drain(host, membership, drained) {
        return None;
    }
    let cluster = drained.cluster.as_str();
    Some(format!(
        "was drained from cluster {cluster:?} by no Drain on its record"
    ))
}

fn accounts_for_stamp(host: &Host, membership: &Membership, shown: &Stamp) -> bool {
    let (Membership::Joined(latest) | Membership::Drained(latest)) = membership else {
        return false;
    };
    let is_joined = matches!(membership, Membership::Joined(_));
    if is_joined && shown.confirms(latest) {
        return true;
    }
    // A worker that was paused can put our own stamp back after its drain.
    let Some(configure) = &shown.operation else {
        return false;
    };
    if shown.operation == latest.operation {
        return host.has_drained(configure) && shown.confirms(latest);
    }
    match host.earlier_stamp(configure) {
        Some(earlier) => shown.confirms(earlier),
        // A record may lack that Configure's cluster. The server is drained in any case.
        None => is_joined && host.has_drained(configure),
    }
}

fn accounts_for_removed_stamp(
    host: &Host,
    membership: &Membership,
    configure: &OperationId,
) -> bool {
    let latest = match membership {
        Membership::NeverJoined => None,
        Membership::Joined(stamp) | Membership::Drained(stamp) => stamp.operation.as_ref(),
    };
    let on_record = [latest, host.found_configure.as_ref()];
    on_record.contains(&Some(configure)) || host.has_drained(configure)
}

fn accounts_for_drain(host: &Host, membership: &Membership, drained: &Stamp) -> bool {
    match (membership, &drained.operation) {
        // The Go provider's join names no Configure, so the mark of its drain names none either.
        (Membership::Joined(stamp), None) => host.is_drained || stamp.operation.is_some(),
        (_, None) => true,
        (Membership::Drained(stamp), Some(_)) if stamp.operation == drained.operation => true,
        (_, Some(configure)) => host.has_drained(configure),
    }
}
