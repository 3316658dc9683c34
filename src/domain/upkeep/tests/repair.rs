use super::*;

#[test]
fn a_dead_node_is_rebooted_after_ten_minutes_and_replaced_after_five_more() {
    let mut world = World::of(3);
    world.node(0).symptom = Some(not_ready());
    assert_eq!(world.run(10), []);
    assert_eq!(world.findings, []);
    assert_eq!(world.pass(), [REBOOT]);
    for _ in 1..60 {
        assert_eq!(world.pass(), []);
    }
    world.assert_reports(Code::NodeUnhealthy, "has been rebooted");
    assert!(!world.reports(Code::RepairStopped));
    assert_eq!(world.pass(), [REPAIR]);
    assert_eq!(world.evict(), 1);
    world.pass();
    world.add(State::Configured);
    world.run(31);
    assert_eq!(world.upkeep, Upkeep::default());
}

#[test]
fn a_node_that_falls_ill_again_within_an_hour_is_replaced_and_later_is_rebooted() {
    for (minutes_well, expected) in [(30, REPAIR), (61, REBOOT)] {
        let mut world = World::of(3);
        world.node(0).symptom = Some(not_ready());
        assert_eq!(world.run(11), [REBOOT]);
        world.node(0).symptom = None;
        assert_eq!(world.run(minutes_well), []);
        world.node(0).symptom = Some(not_ready());
        assert_eq!(world.run(10), []);
        assert_eq!(world.run(1), [expected]);
    }
}

#[test]
fn time_in_which_the_cluster_was_not_seen_counts_against_no_node() {
    for is_provider_away in [false, true] {
        let mut world = World::of(3);
        world.node(0).symptom = Some(not_ready());
        world.run(5);
        if is_provider_away {
            world.now += millis(MINUTE * 10);
        } else {
            world.is_away = true;
            assert_eq!(world.run(10), []);
            world.assert_reports(Code::RepairStopped, "no answer");
            world.is_away = false;
        }
        assert_eq!(world.run(5), []);
        assert_eq!(world.run(1), [REBOOT]);
    }
}

#[test]
fn repairs_wait_three_minutes_after_an_outage_but_not_after_one_failed_look() {
    for (passes_away, first_minutes) in [(12, vec![]), (1, vec![REBOOT])] {
        let mut world = World::of(3);
        world.node(0).symptom = Some(not_ready());
        world.run(9);
        world.is_away = true;
        for _ in 0..passes_away {
            world.pass();
        }
        world.is_away = false;
        assert_eq!(world.run(3), first_minutes);
        assert_eq!([first_minutes, world.run(1)].concat(), [REBOOT]);
    }
}

#[test]
fn repair_stops_above_a_fifth_of_the_nodes_and_above_one() {
    for (size, ill, others_ill, reboots) in [
        (1, 1, 0, 1),
        (2, 2, 0, 0),
        (9, 2, 0, 0),
        (10, 2, 0, 2),
        (10, 3, 0, 0),
        (10, 1, 3, 0),
    ] {
        let mut world = World::of(size);
        world.others_not_ready = others_ill;
        for index in 0..ill {
            world.node(index).symptom = Some(not_ready());
        }
        assert_eq!(world.run(11).len(), reboots, "{ill} of {size}");
        if reboots == 0 {
            world.assert_reports(Code::RepairStopped, "over 20%");
        }
    }
}

#[test]
fn a_node_that_is_being_replaced_counts_as_unhealthy() {
    let mut world = World::of(5);
    world.node(0).symptom = Some(Symptom::CordonedAndEmpty);
    assert_eq!(world.run(11), [REPAIR]);
    world.node(1).symptom = Some(not_ready());
    assert_eq!(world.run(20), []);
    world.evict();
    assert_eq!(world.run(1), [REBOOT]);
}

#[test]
fn a_node_is_only_reported_where_a_person_says_so_or_there_is_doubt() {
    type Change = fn(&mut World);
    let cases: [(&str, Change); 6] = [
        ("it is held", |world| {
            world.held = [world.machines[0].id.clone()].into()
        }),
        ("annotation", |world| world.node(0).is_exempt = true),
        ("--repair is off", |world| {
            world.policy.repair = RepairMode::Off
        }),
        ("wait for an image", |world| {
            world.node(0).symptom = Some(Symptom::PodsNotStarting {
                has_sandbox_failed: false,
            })
        }),
        ("another cluster", |world| {
            world.node(0).symptom = Some(Symptom::NotFound(String::new()))
        }),
        ("may be well", |world| {
            world.node(0).symptom = Some(Symptom::Unanswered(String::new()))
        }),
    ];
    for (words, change) in cases {
        let mut world = World::of(3);
        world.node(0).symptom = Some(not_ready());
        change(&mut world);
        assert_eq!(world.run(30), [], "{words}");
        world.assert_reports(Code::NodeUnhealthy, words);
    }
}

#[test]
fn the_time_before_a_repair_begins_anew_when_a_person_or_a_doubt_has_had_the_node() {
    let slow_pod = Symptom::PodsNotStarting {
        has_sandbox_failed: false,
    };
    for (before, was_exempt, after) in [
        (Symptom::CordonedAndEmpty, true, Symptom::CordonedAndEmpty),
        (slow_pod.clone(), false, not_ready()),
        (slow_pod, false, Symptom::CordonedAndEmpty),
    ] {
        let mut world = World::of(3);
        *world.node(0) = NodeHealth {
            is_exempt: was_exempt,
            symptom: Some(before),
        };
        assert_eq!(world.run(60), []);
        *world.node(0) = NodeHealth {
            is_exempt: false,
            symptom: Some(after),
        };
        assert_eq!(world.run(9), []);
        assert_eq!(world.run(2).len(), 1);
    }
}

#[test]
fn repair_stops_buying_when_three_replacements_in_a_row_fall_ill() {
    let mut world = World::of(5);
    let replace_an_ill_node = |world: &mut World| {
        let new = world.add(State::Configured);
        world.node(new).symptom = Some(not_ready());
        world.run(20);
        world.evict()
    };
    assert_eq!(
        [(); 4].map(|()| replace_an_ill_node(&mut world)),
        [1, 1, 1, 0]
    );
    world.assert_reports(Code::RepairStopped, "3 replacements in a row");
    world.add(State::Configured);
    assert_eq!(world.run(31), [REPAIR]);
}

#[test]
fn a_machine_that_is_leaving_still_counts_in_its_clusters_size() {
    let mut repairing = World::of(10);
    repairing.node(0).symptom = Some(Symptom::CordonedAndEmpty);
    assert_eq!(repairing.run(11), [REPAIR]);
    repairing.node(1).symptom = Some(not_ready());
    assert_eq!(repairing.run(11), [REBOOT]);

    let mut rolling = World::rolling(10);
    assert_eq!(rolling.run(1), [ROLL]);
    rolling.node(8).symptom = Some(not_ready());
    rolling.node(9).symptom = Some(not_ready());
    assert_eq!(rolling.run(11), [REBOOT; 2]);
}

#[test]
fn a_cordoned_and_empty_node_counts_as_unhealthy_unless_it_is_exempt() {
    for (is_exempt, expected) in [(false, vec![]), (true, vec![REBOOT])] {
        let mut world = World::of(5);
        let symptom = Some(Symptom::CordonedAndEmpty);
        *world.node(0) = NodeHealth { is_exempt, symptom };
        world.node(1).symptom = Some(not_ready());
        assert_eq!(world.run(11), expected);
        assert!(world.upkeep.cases[&world.machines[0].id].is_cordoned);
    }
}

/// The last of three replacements began a moment ago.
fn after_failed_cures() -> World {
    let mut world = World::of(5);
    let failed = FailedCures {
        replacements: 3,
        latest_at: world.now,
    };
    let offering = world.machines[0].spec.offering_key();
    world.upkeep.failed_cures.insert(offering, failed);
    world.now += 1;
    world
}

/// Whether the failed cures are still remembered at a pass that comes that long from now.
fn remembers_after(world: &mut World, time: Duration) -> bool {
    world.now = world.now + millis(time) - millis(PASS);
    world.pass();
    !world.upkeep.failed_cures.is_empty()
}

#[test]
fn failed_cures_are_forgotten_once_a_newer_node_has_been_seen_well_for_half_an_hour() {
    let mut world = after_failed_cures();
    assert!(
        remembers_after(&mut world, MINUTE * 60),
        "older nodes prove nothing"
    );
    let unread = world.add(State::Configured);
    world.nodes.remove(&world.machines[unread].id);
    assert!(remembers_after(&mut world, MINUTE * 60));
    world.add(State::Configured);
    assert!(remembers_after(&mut world, MINUTE * 29));
    assert!(!remembers_after(&mut world, MINUTE));
}

#[test]
fn failed_cures_are_forgotten_after_a_day_unless_a_newer_node_is_ill() {
    for is_newer_node_ill in [false, true] {
        let mut world = after_failed_cures();
        if is_newer_node_ill {
            let new = world.add(State::Configured);
            world.node(new).symptom = Some(not_ready());
        }
        world.now -= 1;
        assert!(remembers_after(&mut world, MINUTE * (24 * 60 - 1)));
        assert_eq!(remembers_after(&mut world, MINUTE), is_newer_node_ill);
    }
}
