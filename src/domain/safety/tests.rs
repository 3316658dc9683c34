//! The whole table, under every order, owner and answer about pods.

use super::*;
use crate::domain::{
    ids::{ClusterId, StoreId},
    machine::{Binding, Removal, RemovalReason},
    server::{HostKey, KeyState, Origin},
};

fn stamp(cluster: &str, operation: &str) -> Stamp {
    let operation = (!operation.is_empty()).then(|| OperationId::new(operation));
    Stamp {
        cluster: ClusterId::new(cluster),
        operation,
    }
}

fn host(stamp: Option<Stamp>, last_drained: Option<&str>) -> Host {
    let last_drained = last_drained.map(OperationId::new);
    Host {
        stamp,
        last_drained,
        ..Host::new(ServerId::new("s"), HostKey("pin".into()))
    }
}

fn server(stamp: Option<Stamp>, drained: Option<Stamp>) -> Server {
    let origin = Origin {
        shard: None,
        shard_as_of: None,
        owner: "us".into(),
        store: Some(StoreId::new("ours")),
        machine: MachineId::new("m"),
        operation: None,
        flavor: String::new(),
        host_key: HostKey("pin".into()),
    };
    Server {
        origin: Some(origin),
        stamp,
        drained,
        ..Server::bare(ServerId::new("s"), "m", Status::Active, "ACTIVE")
    }
}

const RECORDS: [&str; 11] = [
    "never joined",
    "joined",
    "joined by Go",
    "drained",
    "drained by Go",
    "drained by a version that left the operation's key",
    "known launch",
    "unknown launch",
    "unreadable",
    "found idle",
    "found with the stamp of `then` removed",
];

/// The record's Configure is `now`, and the Configure before that is `then`.
fn host_and_membership(record: &str) -> (Host, Membership) {
    let ours = stamp("prod", "now");
    let go_stamp = stamp("prod", "");
    match record {
        "joined" => (
            host(Some(ours.clone()), Some("then")),
            Membership::Joined(ours),
        ),
        "joined by Go" => (
            host(Some(go_stamp.clone()), None),
            Membership::Joined(go_stamp),
        ),
        "drained" => (
            host(Some(ours.clone()), Some("now")),
            Membership::Drained(ours),
        ),
        "drained by Go" => (
            host(Some(go_stamp.clone()), None),
            Membership::Drained(go_stamp),
        ),
        "used again" => (
            Host {
                may_be_in_use: true,
                ..host(Some(ours.clone()), None)
            },
            Membership::Drained(ours),
        ),
        "found idle" => (
            Host {
                was_found: true,
                ..host(None, None)
            },
            Membership::NeverJoined,
        ),
        "found with the stamp of `then` removed" => {
            let found_configure = Some(OperationId::new("then"));
            (
                Host {
                    was_found: true,
                    found_configure,
                    ..host(None, None)
                },
                Membership::NeverJoined,
            )
        }
        "imported with no pin" => (
            Host::new(ServerId::new("s"), HostKey(String::new())),
            Membership::NeverJoined,
        ),
        "never joined" => (host(None, None), Membership::NeverJoined),
        _ => (host(Some(ours.clone()), None), Membership::Drained(ours)),
    }
}

/// Returns the decision as the word that `table` uses.
fn decision(record: &str, server: &Server, pods: &Pods, order: Option<Override>) -> &'static str {
    let machine = MachineId::new("m");
    let (host, membership) = host_and_membership(record);
    let record = match record {
        "known launch" => Record::Absent {
            is_known_launch: true,
        },
        "unknown launch" => Record::Absent {
            is_known_launch: false,
        },
        "unreadable" => Record::Unreadable,
        _ => Record::Names {
            machine: &machine,
            host: &host,
            membership,
        },
    };
    let ownership = Ownership {
        provider: "us".into(),
        store: Some(StoreId::new("ours")),
        adopted: Vec::new(),
    };
    let evidence = Evidence {
        record,
        server,
        ownership: &ownership,
        pods,
        order,
    };
    match decide(&evidence) {
        Decision::MayDelete(_) => "delete",
        Decision::AskForPods => "ask",
        Decision::DrainFirst {
            has_lost_stamp: false,
        } => "drain",
        Decision::DrainFirst {
            has_lost_stamp: true,
        } => "stamp",
        Decision::HasPods(_) => "in use",
        Decision::MayHavePods(_) => "doubt",
        Decision::Postponed(_) => "wait",
        Decision::HandsOff(_) => "off",
    }
}

/// Each server, with its decision under each of `RECORDS`.
fn table() -> [(Server, &'static str); 14] {
    let stamped = |cluster, operation| server(Some(stamp(cluster, operation)), None);
    let drained = |operation| server(None, Some(stamp("prod", operation)));
    let removed = |operation| Server {
        removed_stamp: Some(OperationId::new(operation)),
        ..server(None, None)
    };
    [
        (
            server(None, None),
            "delete stamp stamp ask ask ask delete off off ask ask",
        ),
        (
            stamped("prod", "now"),
            "off drain drain ask off off off off off off off",
        ),
        (
            stamped("prod", ""),
            "off drain drain off off off off off off off off",
        ),
        (
            stamped("prod", "then"),
            "off stamp drain off off off off off off off off",
        ),
        (
            stamped("prod", "later"),
            "off off drain off off off off off off off off",
        ),
        (
            stamped("other", "now"),
            "off off off off off off off off off off off",
        ),
        (
            stamped("other", ""),
            "off off off off off off off off off off off",
        ),
        (
            drained("now"),
            "off off off ask off ask off off off off off",
        ),
        (
            drained("then"),
            "off stamp off off off off off off off off off",
        ),
        (
            drained("later"),
            "off off off off off off off off off off off",
        ),
        (
            drained(""),
            "delete stamp off ask ask ask off off off ask ask",
        ),
        (
            removed("now"),
            "off stamp off ask off ask off off off off off",
        ),
        (
            removed("then"),
            "off stamp off off off off off off off off ask",
        ),
        (
            removed("later"),
            "off off off off off off off off off off off",
        ),
    ]
}

#[test]
fn every_record_meets_every_server_every_answer_about_pods_and_every_order() {
    let answers = [
        (Pods::NotAsked, "ask"),
        (Pods::None, "delete"),
        (Pods::Some("shop/cart".into()), "in use"),
        (Pods::Unknown("no answer".into()), "doubt"),
    ];
    for (server, decisions) in table() {
        for (record, expected) in RECORDS.iter().zip(decisions.split(' ')) {
            for (pods, if_drained) in &answers {
                let case = format!("{record}; {server:?}; {pods:?}");
                let expected = if expected == "ask" {
                    if_drained
                } else {
                    expected
                };
                assert_eq!(decision(record, &server, pods, None), expected, "{case}");
                let ordered = [Override::Force, Override::Pause, Override::Hold]
                    .map(|order| decision(record, &server, pods, Some(order)));
                assert_eq!(ordered, ["delete", "wait", "wait"], "{case}");
            }
        }
    }
}

#[test]
fn a_late_write_about_any_of_eight_earlier_joins_changes_no_decision() {
    let join = |number: u32| stamp(&format!("cluster-{number}"), &format!("join-{number}"));
    let mut joined = host(None, None);
    for number in 0..=10 {
        joined.note_joining(join(number));
    }
    let mut drained = joined.clone();
    drained.note_drained();

    for (host, membership) in [
        (joined, Membership::Joined(join(10))),
        (drained, Membership::Drained(join(10))),
    ] {
        let decision = |server| decide_with_record(&server, &host, &membership, &Pods::NotAsked);
        for number in 0..10 {
            let moved_by_hand = server(Some(stamp("other", &format!("join-{number}"))), None);
            assert!(matches!(decision(moved_by_hand), Decision::HandsOff(_)));

            let with_stamp_removed = Server {
                removed_stamp: join(number).operation,
                ..server(None, None)
            };
            let with_stamp = server(Some(join(number)), None);
            let with_mark_of_drain = server(None, Some(join(number)));
            for shown in [with_stamp, with_stamp_removed, with_mark_of_drain] {
                let case = format!("{membership:?}; {shown:?}");
                if number >= 2 {
                    assert_eq!(decision(shown), decision(server(None, None)), "{case}");
                } else {
                    assert!(matches!(decision(shown), Decision::HandsOff(_)), "{case}");
                }
            }
        }
    }
}

#[test]
fn a_server_that_is_not_plainly_ours_is_left_alone_whatever_its_record_says() {
    let changes: [fn(&mut Option<Origin>); 3] = [
        |origin| *origin = None,
        |origin| origin.as_mut().unwrap().owner = "them".into(),
        |origin| origin.as_mut().unwrap().store = Some(StoreId::new("theirs")),
    ];
    for change in changes {
        for (mut server, _) in table() {
            change(&mut server.origin);
            assert_eq!(
                RECORDS.map(|record| decision(record, &server, &Pods::None, None)),
                ["off"; 11],
                "{server:?}"
            );
        }
    }
    let mut anothers = server(None, None);
    anothers.origin.as_mut().unwrap().machine = MachineId::new("another");
    assert_eq!(
        decision("never joined", &anothers, &Pods::None, None),
        "off"
    );
}

#[test]
fn only_an_imported_server_that_never_had_marks_may_lack_them() {
    let mut server = server(None, None);
    server.origin.as_mut().unwrap().owner = "them".into();
    assert_eq!(
        decision("imported with no pin", &server, &Pods::None, None),
        "off"
    );
    server.origin = None;
    assert_eq!(
        decision("imported with no pin", &server, &Pods::None, None),
        "delete"
    );
}

#[test]
fn a_permit_names_its_server_and_its_reason() {
    let (host, membership) = host_and_membership("drained");
    let decision = decide_with_record(&server(None, None), &host, &membership, &Pods::None);
    let Decision::MayDelete(permit) = decision else {
        panic!("{decision:?}")
    };
    assert_eq!((permit.server().as_str(), permit.reason()), ("s", IS_EMPTY));
}

#[test]
fn a_machine_that_is_being_replaced_is_joined_until_it_has_left_its_cluster() {
    for has_left_cluster in [false, true] {
        let mut host = host(Some(stamp("prod", "now")), None);
        host.removal = Some(Removal {
            reason: RemovalReason::Roll,
            why: String::new(),
            has_left_cluster,
        });
        let binding = Binding {
            cluster: ClusterId::new("prod"),
            metadata: [].into(),
        };
        let membership = Membership::of(&Phase::Draining(host.clone(), binding), &host, None);
        assert_eq!(
            matches!(membership, Membership::Drained(_)),
            has_left_cluster
        );
    }
}

#[test]
fn only_a_server_that_is_switched_off_or_leaving_needs_no_answer_about_its_pods() {
    let unknown = Pods::Unknown("no answer".into());
    for (status, expected) in [
        (Status::Stopped(Wake::Start), "delete"),
        (Status::Stopped(Wake::Unshelve), "delete"),
        (Status::Stopped(Wake::Unpause), "doubt"),
        (Status::Deleting, "delete"),
        (Status::Error, "doubt"),
        (Status::Unknown, "doubt"),
    ] {
        let server = Server {
            status,
            ..server(None, None)
        };
        assert_eq!(
            decision("drained", &server, &unknown, None),
            expected,
            "{status:?}"
        );
    }
    let stopped = Server {
        status: Status::Stopped(Wake::Start),
        ..server(None, None)
    };
    assert_eq!(decision("used again", &stopped, &unknown, None), "doubt");
}

#[test]
fn a_records_state_and_stamp_give_its_membership() {
    let ours = stamp("prod", "now");
    let running = OperationId::new("now");
    let fresh = host(None, None);
    let stamped = host(Some(ours.clone()), None);
    let drained = Host {
        is_drained: true,
        ..stamped.clone()
    };
    let bound = |cluster| Binding {
        cluster: ClusterId::new(cluster),
        metadata: [].into(),
    };
    let failed = |binding| Phase::Failed {
        host: None,
        binding,
        error: String::new(),
    };
    let configuring = Phase::Configuring(fresh.clone(), bound("prod"));
    let as_joined = Membership::Joined(ours.clone());
    let as_drained = Membership::Drained(ours);
    for (phase, host, running, expected) in [
        (
            &Phase::Idle(fresh.clone()),
            &fresh,
            None,
            &Membership::NeverJoined,
        ),
        (&Phase::Idle(fresh.clone()), &stamped, None, &as_drained),
        (&Phase::Deleting(fresh.clone()), &stamped, None, &as_drained),
        (
            &configuring,
            &fresh,
            Some(&running),
            &Membership::NeverJoined,
        ),
        (&configuring, &stamped, Some(&running), &as_joined),
        (
            &configuring,
            &stamped,
            Some(&OperationId::new("next")),
            &as_drained,
        ),
        (
            &Phase::Configured(fresh.clone(), bound("prod")),
            &stamped,
            None,
            &as_joined,
        ),
        (
            &Phase::Configured(fresh.clone(), bound("prod")),
            &fresh,
            None,
            &Membership::Joined(stamp("prod", "")),
        ),
        (
            &Phase::Draining(fresh.clone(), bound("prod")),
            &drained,
            None,
            &as_joined,
        ),
        (
            &failed(Some(bound("prod"))),
            &fresh,
            None,
            &Membership::NeverJoined,
        ),
        (&failed(Some(bound("prod"))), &stamped, None, &as_joined),
        (&failed(Some(bound("prod"))), &drained, None, &as_drained),
        (&failed(Some(bound("next"))), &stamped, None, &as_drained),
        (&failed(None), &stamped, None, &as_drained),
    ] {
        assert_eq!(
            Membership::of(phase, host, running),
            *expected,
            "{phase:?}, {host:?}"
        );
    }
}

#[test]
fn a_late_write_for_the_last_cluster_is_still_ours_once_the_next_drain_has_evicted() {
    let (then, now) = (stamp("staging", "then"), stamp("prod", "now"));
    let mut host = host(Some(then.clone()), None);
    host.note_joining(now.clone());
    host.note_drained();
    let draining = Membership::Joined(now);
    let objection = |server| unrecorded_join(&host, &draining, &server);

    assert_eq!(objection(server(None, Some(then.clone()))), None);
    assert_eq!(objection(server(Some(then), None)), None);
    assert!(objection(server(None, Some(stamp("staging", "unknown")))).is_some());
}

#[test]
fn a_late_write_does_not_bring_back_the_host_key_of_an_earlier_disk() {
    let showing = |key: &str| {
        let mut server = server(None, None);
        server.origin.as_mut().unwrap().host_key = HostKey(key.into());
        server
    };
    let mut host = host(None, None);
    host.key_state = KeyState::Own;
    let machine = MachineId::new("m");

    host.learn_pin(&machine, &showing("of the new disk"));
    host.learn_pin(&machine, &showing("pin"));
    assert_eq!(host.key, HostKey("of the new disk".into()));
}
