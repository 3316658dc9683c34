use super::*;

#[test]
fn each_old_node_goes_only_for_a_new_one_that_is_well() {
    let mut world = World::rolling(30);
    assert_eq!(world.run(5), [ROLL; 3]);
    assert_eq!(world.evict(), 0);
    let new = world.add(State::Configured);
    world.node(new).symptom = Some(Symptom::PodsNotStarting {
        has_sandbox_failed: false,
    });
    assert_eq!((world.run(1), world.evict()), (vec![], 0));
    world.node(new).symptom = None;
    assert_eq!((world.run(1), world.evict()), (vec![], 1));
    assert_eq!((world.run(1), world.evict()), (vec![ROLL], 0));
    assert_eq!(
        world
            .upkeep
            .roll
            .as_ref()
            .map(|roll| (roll.replaced, roll.queued)),
        Some((1, 26))
    );
}

#[test]
fn the_replacement_of_a_lost_node_lets_no_old_node_go() {
    let mut world = World::rolling(10);
    world.run(1);
    world.machines[9].phase = Phase::Speculative;
    world.add(State::Configured);
    assert_eq!((world.run(1), world.evict()), (vec![], 0));
    world.add(State::Configured);
    assert_eq!((world.run(1), world.evict()), (vec![], 1));
}

#[test]
fn one_batch_may_go_unreplaced_and_a_second_stops_the_roll() {
    let mut world = World::rolling(20);
    assert_eq!((world.run(15), world.evict()), (vec![ROLL; 2], 0));
    assert_eq!((world.run(1), world.evict()), (vec![], 2));
    assert_eq!((world.run(60), world.evict()), (vec![ROLL], 0));
    world.assert_reports(Code::RollStopped, "two batches");
}

#[test]
fn a_machine_that_was_given_up_on_and_not_cordoned_in_time_waits_anew() {
    let mut world = World::rolling(10);
    world.run(16);
    let (late, leaving) = world.upkeep.leaving.first_key_value().unwrap();
    assert!(!leaving.is_waiting());
    world.upkeep.withdraw_eviction(&late.clone());
    assert_eq!((world.run(14), world.evict()), (vec![], 0));
    assert_eq!((world.run(1), world.evict()), (vec![], 1));
}

#[test]
fn a_machine_is_not_given_up_on_while_something_explains_the_wait() {
    type Change = fn(&mut World);
    let cases: [(&str, Change); 6] = [
        ("has the annotation", |world| world.node(0).is_exempt = true),
        ("cannot be read", |world| {
            world.node(0).symptom = Some(Symptom::Unanswered(String::new()))
        }),
        ("not listing", |world| world.is_shard_listing = false),
        ("no slot is free", |world| world.spares = 0),
        ("slow to join", |world| _ = world.add(State::Creating)),
        ("slow to join", |world| _ = world.add(State::Configuring)),
    ];
    for (words, change) in cases {
        let mut world = World::rolling(10);
        world.run(1);
        change(&mut world);
        assert_eq!((world.run(60), world.evict()), (vec![], 0), "{words}");
        world.assert_reports(Code::RollBlocked, words);
    }
}

#[test]
fn a_roll_stops_itself_when_replacements_fail_and_goes_on_after_a_resume() {
    type Change = fn(&mut World);
    let cases: [(&str, Change); 3] = [
        ("fail to join", |world| {
            let mut failing = FailingCluster::default();
            (failing.failures, failing.latest_at) = (3, world.now);
            world.failing = Some(failing);
        }),
        ("fail to start", |world| {
            world.backoff = Some(OfferingBackoff {
                level: 1,
                began_at: world.now,
                cause: String::new(),
            })
        }),
        ("is unhealthy", |world| {
            world.policy.repair = RepairMode::Off;
            let new = world.add(State::Configured);
            world.node(new).symptom = Some(Symptom::PodsNotStarting {
                has_sandbox_failed: true,
            });
        }),
    ];
    for (words, change) in cases {
        let mut world = World::rolling(10);
        world.run(1);
        change(&mut world);
        assert_eq!((world.run(60), world.evict()), (vec![], 0), "{words}");
        world.assert_reports(Code::RollStopped, words);
        world.pause = None;
        world.add(State::Configured);
        assert_eq!((world.run(1), world.evict()), (vec![], 1), "{words}");
        assert_eq!(world.run(1), [ROLL], "{words}");
    }
}

#[test]
fn no_machine_begins_to_leave_while_anything_is_in_the_way() {
    type Change = fn(&mut World);
    let cases: [Change; 10] = [
        |world| {
            world.machines.truncate(1);
            world.node(0).symptom = Some(Symptom::Unanswered(String::new()));
        },
        |world| {
            world.spares = 0;
            world.add(State::Idle);
            for machine in &mut world.machines {
                machine.owner = Some(ShardId::new(machine.phase.state().to_string()));
            }
        },
        |world| world.pause = Some("paused".into()),
        |world| world.is_away = true,
        |world| world.spares = 0,
        |world| world.is_shard_listing = false,
        |world| world.others_not_ready = 5,
        |world| world.policy.roll_windows = vec!["Sun".parse().unwrap()],
        |world| world.held = world.to_roll.keys().cloned().collect(),
        |world| {
            world
                .nodes
                .values_mut()
                .for_each(|node| node.is_exempt = true)
        },
    ];
    for (index, change) in cases.into_iter().enumerate() {
        let mut world = World::rolling(10);
        change(&mut world);
        assert_eq!(world.run(5), [], "case {index}");
        assert!(
            world.upkeep.roll.unwrap().waits_for.is_some(),
            "case {index}"
        );
    }
}

#[test]
fn a_reboot_uses_up_the_rolls_budget() {
    let mut world = World::of(10);
    world.node(0).symptom = Some(not_ready());
    assert_eq!(world.run(11), [REBOOT]);
    world
        .to_roll
        .insert(world.machines[1].id.clone(), "old".into());
    assert_eq!(world.run(1), []);
    let waits_for = world.upkeep.roll.as_ref().unwrap().waits_for.as_deref();
    assert_eq!(waits_for, Some("repairs use up its --roll-budget"));
    world.node(0).symptom = None;
    assert_eq!(world.run(1), [ROLL]);
    assert_eq!(world.run(1), []);
    assert_eq!(world.upkeep.roll.as_ref().unwrap().waits_for, None);
}

/// A repair that its server's state forbids is planned again in every pass.
#[test]
fn a_planned_repair_does_not_hide_that_a_roll_has_no_slot() {
    let mut world = World::of(30);
    world.node(0).symptom = Some(not_ready());
    world.run(10);
    world.roll_all();
    world.spares = 0;
    assert_eq!(world.pass(), [REBOOT]);
    world.assert_reports(Code::RollBlocked, "no slot is free");
}

#[test]
fn a_roll_that_unhealthy_nodes_hold_up_says_so() {
    let mut world = World::rolling(6);
    world.others_not_ready = 2;
    world.run(1);
    world.assert_reports(Code::RollBlocked, "over 20%");
}

#[test]
fn after_a_resume_an_old_node_waits_for_a_replacement_that_is_on_its_way() {
    let mut world = World::rolling(10);
    world.run(14);
    world.pause = Some("paused".into());
    world.run(60);
    world.pause = None;
    assert_eq!((world.run(2), world.evict()), (vec![], 0));
    world.add(State::Creating);
    assert_eq!((world.run(30), world.evict()), (vec![], 0));
}

#[test]
fn a_roll_whose_record_is_lost_still_evicts_one_old_node_for_each_new_one() {
    let mut world = World::rolling(30);
    world.run(1);
    world.upkeep = Upkeep::default();
    world.run(1);
    world.add(State::Configured);
    assert_eq!((world.run(1), world.evict()), (vec![], 1));
}

#[test]
fn a_new_node_that_someone_has_emptied_neither_stops_nor_holds_up_a_roll() {
    let mut world = World::rolling(10);
    world.policy.repair = RepairMode::Off;
    world.run(1);
    let emptied = world.add(State::Configured);
    world.node(emptied).symptom = Some(Symptom::CordonedAndEmpty);
    assert_eq!((world.run(11), world.evict()), (vec![], 0));
    world.add(State::Configured);
    assert_eq!((world.run(1), world.evict()), (vec![], 1));
    assert_eq!(world.run(1), [ROLL]);
}

#[test]
fn a_repair_that_begins_in_the_same_pass_uses_up_the_budget_and_keeps_its_machine() {
    let mut world = World::of(30);
    world.node(0).symptom = Some(not_ready());
    world.run(10);
    world.roll_all();
    assert_eq!(world.pass(), [REBOOT, ROLL, ROLL]);
    assert_eq!(world.machines[0].phase.state(), State::Configured);
}

#[test]
fn a_roll_that_is_short_of_slots_needs_no_person_while_it_moves_and_then_fills_its_budget() {
    let mut world = World::rolling(10);
    world.policy.roll_budget = Budget::Percent(50);
    world.spares = 2;
    for expected in [vec![ROLL; 2], vec![]] {
        assert_eq!(world.pass(), expected);
        assert!(!world.reports(Code::RollBlocked));
    }
    world.spares = 100;
    assert_eq!(world.pass(), [ROLL; 3]);
}

#[test]
fn of_the_machines_that_stay_only_an_annotated_one_in_a_decommission_needs_a_person() {
    for (is_decommissioning, is_exempt) in [(true, true), (true, false), (false, true)] {
        let mut world = World::rolling(1);
        world.is_decommissioning = is_decommissioning;
        world.node(0).is_exempt = is_exempt;
        if !is_exempt {
            world.held = [world.machines[0].id.clone()].into();
        }
        assert_eq!(world.run(1), []);
        assert_eq!(
            world.reports(Code::RollBlocked),
            is_decommissioning && is_exempt
        );
    }
}
