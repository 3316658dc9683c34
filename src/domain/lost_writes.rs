//! Does a server show a launch, a join or a drain that is newer than its record?
//!
//! We ask this only about a store that may have lost writes. Anywhere else, the same signs are
//! someone else's doing.

use super::{
    ids::OperationId,
    machine::{Host, Phase},
    server::{Owner, Ownership, Server, Stamp},
};

/// What the store has on the machine that a server says it is.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Recorded<'a> {
    pub phase: Option<&'a Phase>,
    pub running: Option<&'a OperationId>,
    /// The store has the Create that the server names.
    pub knows_create: bool,
    /// That Create wrote this launch down.
    pub knows_launch: bool,
    /// The store has the server's `latest_configure`.
    pub knows_configure: bool,
    /// The record names another server, which still exists.
    pub has_other_server: bool,
}

/// The Configure that the server's stamp names, or else the Configure in the mark of its last
/// drain.
pub fn latest_configure(server: &Server) -> Option<&OperationId> {
    let latest = server.stamp.as_ref().or(server.drained.as_ref());
    Stamp::configure_of(latest)
}

/// False where the record plainly accounts for the server, so that most servers need no second
/// read.
pub fn may_show_lost_write(host: &Host, server: &Server) -> bool {
    let on_record = Stamp::configure_of(host.stamp.as_ref());
    let accounted_for = if server.stamp.is_some() {
        on_record
    } else {
        host.last_drained.as_ref()
    };
    latest_configure(server).is_some_and(|shown| Some(shown) != accounted_for)
        || has_unrecorded_drain_of_import(host, server)
}

/// The Go provider's stamp names no Configure, and so neither does the mark of the drain that
/// removes such a stamp.
fn has_unrecorded_drain_of_import(host: &Host, server: &Server) -> bool {
    let names_no_configure = |stamp: &Option<Stamp>| {
        stamp
            .as_ref()
            .is_some_and(|stamp| stamp.operation.is_none())
    };
    names_no_configure(&host.stamp)
        && !host.is_drained
        && server.stamp.is_none()
        && names_no_configure(&server.drained)
}

/// Says what has happened to the server since its record was written. Returns `None` if nothing
/// has, or if the server's metadata must not replace the record.
pub fn find_lost_write(
    record: &Recorded<'_>,
    server: &Server,
    ownership: &Ownership,
) -> Option<String> {
    let Owner::Ours(origin) = ownership.owner_of(server) else {
        return None;
    };
    let event = match record.phase {
        // The shard lets no id leave FAILED.
        Some(Phase::Failed { .. }) => return None,
        Some(phase) if phase.host().is_some_and(|host| host.server == server.id) => {
            unrecorded_join_or_drain(record, phase, server)?
        }
        // With no store's id, the server could be another installation's. Under another name, the
        // server is a copy.
        _ if origin.store.is_none()
            || server.name != origin.machine.as_str()
            || record.has_other_server =>
        {
            return None;
        }
        Some(Phase::Creating(None)) if record.running == origin.operation.as_ref() => {
            // The running Create is about to take the server.
            if record.knows_launch && latest_configure(server).is_none() {
                return None;
            }
            "was launched"
        }
        _ if record.knows_create => return None,
        _ => "was launched",
    };
    Some(format!(
        "server {} {event} after its record was last written",
        server.id
    ))
}

fn unrecorded_join_or_drain(
    record: &Recorded<'_>,
    phase: &Phase,
    server: &Server,
) -> Option<&'static str> {
    let host = phase.host()?;
    if matches!(phase, Phase::Configured(..) | Phase::Draining(..))
        && has_unrecorded_drain_of_import(host, server)
    {
        return Some("was drained");
    }
    let shown = latest_configure(server)?;
    if host.has_drained(shown) {
        return None;
    }
    let on_record = Stamp::configure_of(host.stamp.as_ref());
    let is_current = Some(shown) == on_record || Some(shown) == record.running;
    match &server.stamp {
        Some(_) => (!is_current && !record.knows_configure).then_some("joined a cluster"),
        None => (is_current || !record.knows_configure).then_some("was drained"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        ids::{ClusterId, MachineId, ServerId, StoreId},
        machine::Binding,
        server::{HostKey, Origin, Status},
    };

    fn stamp(operation: &str) -> Stamp {
        Stamp {
            cluster: ClusterId::new("prod"),
            operation: (!operation.is_empty()).then(|| OperationId::new(operation)),
        }
    }

    fn server(stamped: Option<&str>, drained: Option<&str>) -> Server {
        let origin = Origin {
            shard: None,
            shard_as_of: None,
            owner: "us".into(),
            store: Some(StoreId::new("ours")),
            machine: MachineId::new("m"),
            operation: Some(OperationId::new("create")),
            flavor: String::new(),
            host_key: HostKey::default(),
        };
        let bare = Server::bare(ServerId::new("s"), "m", Status::Active, "ACTIVE");
        Server {
            origin: Some(origin),
            stamp: stamped.map(stamp),
            drained: drained.map(stamp),
            ..bare
        }
    }

    fn shows_lost_write(phase: &Phase, server: &Server, change: fn(&mut Recorded<'_>)) -> bool {
        let running = OperationId::new("create");
        let mut record = Recorded {
            phase: Some(phase),
            running: matches!(phase, Phase::Creating(_)).then_some(&running),
            knows_create: false,
            knows_launch: false,
            knows_configure: false,
            has_other_server: false,
        };
        change(&mut record);
        let ownership = Ownership {
            provider: "us".into(),
            store: Some(StoreId::new("ours")),
            adopted: Vec::new(),
        };
        find_lost_write(&record, server, &ownership).is_some()
    }

    #[test]
    fn only_a_configure_or_a_drain_that_the_store_lacks_is_a_lost_write() {
        let host = |operation| Host {
            stamp: Some(stamp(operation)),
            last_drained: Some(OperationId::new("then")),
            ..Host::new(ServerId::new("s"), HostKey::default())
        };
        let joined = |operation| {
            Phase::Configured(
                host(operation),
                Binding {
                    cluster: ClusterId::new("prod"),
                    metadata: [].into(),
                },
            )
        };
        let failed = Phase::Failed {
            host: Some(host("now")),
            binding: None,
            error: String::new(),
        };
        for (phase, stamped, drained, expected) in [
            (joined("now"), Some("now"), None, false),
            (joined("now"), None, None, false),
            (joined("now"), Some(""), None, false),
            (joined("now"), Some("then"), None, false),
            (joined("now"), None, Some("then"), false),
            (joined("now"), Some("later"), None, true),
            (joined("now"), None, Some("now"), true),
            (joined("now"), None, Some("later"), true),
            (joined(""), None, Some("then"), false),
            (joined(""), None, Some(""), true),
            (joined(""), None, Some("later"), true),
            (Phase::Idle(host("then")), None, Some("then"), false),
            (Phase::Idle(host("then")), Some("later"), None, true),
            (failed, Some("later"), None, false),
        ] {
            let server = server(stamped, drained);
            assert_eq!(
                shows_lost_write(&phase, &server, |_| {}),
                expected,
                "{phase:?} {stamped:?} {drained:?}"
            );
            assert!(!expected || may_show_lost_write(phase.host().unwrap(), &server));
        }
        assert!(!shows_lost_write(
            &joined("now"),
            &server(Some("old"), None),
            |record| {
                record.knows_configure = true;
            }
        ));
    }

    #[test]
    fn only_a_launch_that_the_store_lacks_fills_a_slot() {
        let free = Phase::Speculative;
        let creating = Phase::Creating(None);
        let launched = server(None, None);
        let joined = server(Some("later"), None);
        assert!(shows_lost_write(&free, &launched, |_| {}));
        assert!(shows_lost_write(&creating, &launched, |record| {
            record.knows_create = true;
        }));
        assert!(shows_lost_write(&creating, &joined, |record| {
            record.knows_launch = true;
        }));
        assert!(!shows_lost_write(&creating, &launched, |record| {
            record.knows_launch = true;
        }));
        assert!(!shows_lost_write(&free, &launched, |record| {
            record.knows_create = true;
        }));
        assert!(!shows_lost_write(&free, &launched, |record| {
            record.has_other_server = true;
        }));
        let copy = Server {
            name: "a copy".into(),
            ..launched.clone()
        };
        assert!(!shows_lost_write(&free, &copy, |_| {}));
        let origin = launched.origin.clone().map(|origin| Origin {
            store: None,
            ..origin
        });
        assert!(!shows_lost_write(
            &free,
            &Server { origin, ..launched },
            |_| {}
        ));
    }
}
