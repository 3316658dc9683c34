//! The rules of repairs and rolls, on a cluster and a clock that the test owns.

use super::{
    health::{ClusterHealth, NodeHealth, Symptom},
    policy::{Budget, RepairMode, RollMode},
    spares::Supply,
    *,
};
use crate::domain::{
    ids::ShardId,
    machine::{Phase, Removal},
    supply::OfferingBackoff,
};

const MINUTE: Duration = Duration::from_mins(1);
const PASS: Duration = Duration::from_secs(5);
const REBOOT: ActionKind = ActionKind::Reboot;
const REPAIR: ActionKind = ActionKind::Replace(RemovalReason::Repair);
const ROLL: ActionKind = ActionKind::Replace(RemovalReason::Roll);

struct World {
    machines: Vec<Machine>,
    nodes: HashMap<MachineId, NodeHealth>,
    others_not_ready: usize,
    is_away: bool,
    held: HashSet<MachineId>,
    to_roll: HashMap<MachineId, String>,
    failing: Option<FailingCluster>,
    backoff: Option<OfferingBackoff>,
    spares: usize,
    pause: Option<String>,
    is_shard_listing: bool,
    policy: Policy,
    upkeep: Upkeep,
    findings: Vec<Finding>,
    now: Millis,
}

fn not_ready() -> Symptom {
    Symptom::NotReady("Ready=Unknown".into())
}

impl World {
    fn of(size: u32) -> Self {
        let mut world = Self {
            machines: Vec::new(),
            nodes: HashMap::new(),
            others_not_ready: 0,
            is_away: false,
            held: HashSet::new(),
            to_roll: HashMap::new(),
            failing: None,
            backoff: None,
            spares: 100,
            pause: None,
            is_shard_listing: true,
            policy: Policy {
                repair: RepairMode::On,
                unhealthy_after: MINUTE * 10,
                unhealthy_conditions: Vec::new(),
                reboot_wait: MINUTE * 5,
                roll: RollMode::Manual,
                roll_budget: Budget::Percent(10),
                roll_windows: Vec::new(),
                roll_wait: MINUTE * 15,
            },
            upkeep: Upkeep::default(),
            findings: Vec::new(),
            now: 1,
        };
        for _ in 0..size {
            world.add(State::Configured);
        }
        world
    }

    fn rolling(size: u32) -> Self {
        let mut world = Self::of(size);
        world.to_roll = world
            .machines
            .iter()
            .map(|machine| (machine.id.clone(), "old".into()))
            .collect();
        world
    }

    fn add(&mut self, state: State) -> usize {
        let index = self.machines.len();
        let machine = Machine::example(index.try_into().unwrap(), state, |_| {});
        self.nodes.insert(machine.id.clone(), NodeHealth::default());
        self.machines.push(Machine {
            since: self.now,
            ..machine
        });
        index
    }

    fn node(&mut self, index: usize) -> &mut NodeHealth {
        self.nodes.get_mut(&self.machines[index].id).unwrap()
    }

    /// Ends the Replace workflow of each machine that may be evicted, and says how many there were.
    fn evict(&mut self) -> usize {
        let leaving = &self.upkeep.leaving;
        let mut count = 0;
        for machine in &mut self.machines {
            if leaving
                .get(&machine.id)
                .is_some_and(|leaving| leaving.may_evict)
            {
                machine.phase = Phase::Speculative;
                count += 1;
            }
        }
        count
    }

    fn view(&self) -> View {
        if self.is_away {
            return View::Lost("no answer".into());
        }
        let health = ClusterHealth {
            nodes: self.nodes.clone(),
            all_nodes: self.nodes.len() + self.others_not_ready,
            all_not_ready: self.others_not_ready,
        };
        View::Seen {
            at: self.now,
            usual_gap: PASS * 6,
            health,
        }
    }

    fn pass(&mut self) -> Vec<ActionKind> {
        self.now += millis(PASS);
        let machines = self.machines.clone();
        let (members, unbound): (Vec<_>, Vec<_>) = machines
            .iter()
            .partition(|machine| machine.phase.binding().is_some());
        let creating: Vec<_> = unbound
            .into_iter()
            .filter(|machine| machine.phase.state() == State::Creating)
            .collect();
        let facts = Facts {
            cluster: &ClusterId::new("prod"),
            members: &members,
            view: &self.view(),
            held: &self.held,
            to_roll: &self.to_roll,
            creating: &creating,
            failing: self.failing.as_ref(),
            pause: self.pause.clone(),
            obstacle: None,
            is_shard_listing: self.is_shard_listing,
            is_decommissioning: false,
            policy: &self.policy,
            timing: &Timing::unscaled(),
            now: self.now,
        };
        let spec = &machines[0].spec;
        let supply = Supply {
            id: &spec.offering("ovh"),
            spec,
            backoff: self.backoff.as_ref(),
            free_slots: self.spares,
            machines: machines
                .iter()
                .filter(|machine| machine.phase.state() == State::Idle)
                .collect(),
        };
        let mut plan = plan(
            &facts,
            self.upkeep.clone(),
            &mut Spares::new("ovh", vec![supply]),
        );
        for action in &plan.actions {
            plan.upkeep.note_begun(action, self.now);
            plan.upkeep
                .set_reboot(&action.machine.id, Reboot::Sent { waited_ms: 0 });
            let machine = self
                .machines
                .iter_mut()
                .find(|machine| machine.id == action.machine.id)
                .unwrap();
            if let (ActionKind::Replace(reason), Phase::Configured(mut host, binding)) =
                (action.kind, machine.phase.clone())
            {
                host.removal = Some(Removal {
                    reason,
                    why: String::new(),
                    has_left_cluster: false,
                });
                machine.phase = Phase::Draining(host, binding);
                machine.since = self.now;
            }
        }
        self.pause = plan.stop.or(self.pause.take());
        self.upkeep = plan.upkeep;
        self.findings = plan.findings;
        plan.actions.iter().map(|action| action.kind).collect()
    }

    fn run(&mut self, minutes: u32) -> Vec<ActionKind> {
        (0..minutes * 12).flat_map(|_| self.pass()).collect()
    }

    #[track_caller]
    fn assert_reports(&self, code: Code, words: &str) {
        let is_it = |finding: &Finding| finding.code == code && finding.cause.contains(words);
        assert!(self.findings.iter().any(is_it), "{:?}", self.findings);
    }
}

#[test]
fn a_dead_node_is_rebooted_after_ten_minutes_and_replaced_after_five_more() {
    let mut world = World::of(3);
    world.node(0).symptom = Some(not_ready());
    assert_eq!(world.run(10), []);
    assert_eq!(world.findings, []);
    assert_eq!(world.run(5), [REBOOT]);
    world.assert_reports(Code::NodeUnhealthy, "has been rebooted");
    assert_eq!(world.run(1), [REPAIR]);
    assert_eq!(world.evict(), 1);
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
    world.node(0).symptom = None;
    assert_eq!(world.run(1), [ROLL]);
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
