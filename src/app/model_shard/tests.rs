//! The model's rules that no test of the provider would miss if they were wrong.

use super::{inventory::PRIORITY_KEY, plan::decide, *};
use crate::domain::{lifecycle::State::*, node::INSTANCE_TYPE_LABEL, pairs::pairs};

/// It has 4 CPUs, and is in the cluster `web` if its state has a cluster.
fn machine(id: &str, state: State, price_per_hour: f64) -> wire::Machine {
    let is_bound = matches!(state, Configuring | Configured | Draining);
    wire::Machine {
        price_per_hour,
        instance_type: format!("flavor-{id}"),
        cluster: if is_bound {
            "web".into()
        } else {
            String::new()
        },
        allocatable: Some(wire::Resources {
            resources: pairs([("cpu", "4")]),
        }),
        ..wire::id_and_state(&MachineId::new(id), state)
    }
}

fn actions(machines: &[wire::Machine], needs: &[Need]) -> String {
    let mut inventory = Inventory::default();
    for machine in machines {
        inventory.apply(machine.clone());
    }
    let describe = |(id, action): (String, Action<'_>)| match action {
        Action::Configure(_) => format!("Configure {id}"),
        Action::Drain { grace_seconds } => format!("Drain {id} in {grace_seconds}"),
        other => format!("{other:?} {id}"),
    };
    let decided = decide(&inventory, needs, Duration::ZERO).into_iter();
    decided.map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn it_takes_idle_machines_and_then_the_cheapest_slots_and_counts_no_draining_or_foreign_one() {
    let machines = [
        machine("a", Speculative, 2.0),
        machine("b", Speculative, 1.0),
        machine("c", Speculative, 1.0),
        machine("d", Idle, 9.0),
        machine("e", Draining, 1.0),
        machine("f", Creating, 1.0),
        machine("g", Failed, 0.0),
        machine("h", Configuring, 1.0),
    ];
    assert_eq!(
        actions(&machines, &[Need::machines("web", 3)]),
        "Configure d, Create b"
    );
}

#[test]
fn a_need_counts_only_machines_that_match_it_and_cover_its_unit() {
    let slots = [
        machine("a", Speculative, 1.0),
        machine("b", Speculative, 2.0),
    ];
    let need = |change: fn(&mut Need)| {
        let mut need = Need::machines("web", 3);
        need.unit = pairs([("cpu", "1500m")]);
        change(&mut need);
        actions(&slots, &[need])
    };
    assert_eq!(need(|_| {}), "Create a, Create b");
    assert_eq!(need(|need| need.replicas = 2), "Create a");
    assert_eq!(
        need(|need| need.selector = pairs([(INSTANCE_TYPE_LABEL, "flavor-b")])),
        "Create b"
    );
    assert_eq!(need(|need| need.selector = pairs([("team", "ml")])), "");
    assert_eq!(need(|need| need.topology_keys = vec!["rack".into()]), "");
    assert_eq!(
        need(|need| need.unit.extend(pairs([("hugepages-2Mi", "1")]))),
        ""
    );
}

#[test]
fn it_reclaims_the_dearest_one_at_a_time_and_never_deletes_a_reserved_machine() {
    let mut reserved = machine("r", Idle, 0.0);
    reserved.set_capacity_type(wire::CapacityType::Reserved);
    let machines = [
        machine("a", Configured, 3.0),
        machine("b", Configured, 1.0),
        machine("c", Idle, 1.0),
        reserved,
    ];
    assert_eq!(
        actions(&machines, &[Need::machines("web", 0)]),
        "Drain a in 600, Delete c"
    );
}

#[test]
fn with_nothing_to_buy_it_preempts_a_lesser_machine_of_any_cluster() {
    let mut important = machine("a", Configured, 1.0);
    important.shard_metadata = pairs([(PRIORITY_KEY, "9")]);
    let need = Need {
        priority: 5,
        ..Need::machines("ml", 2)
    };
    assert_eq!(
        actions(&[important, machine("b", Configured, 2.0)], &[need]),
        "Drain b in 10"
    );
}

#[test]
fn it_takes_one_legal_step_and_only_absence_clears_a_write_off() {
    let mut inventory = Inventory::default();
    let mut list = |state, price, is_written_off: bool| {
        inventory.apply(machine("a", state, price));
        if is_written_off {
            inventory.write_off("a");
        }
        (inventory["a"].state, inventory["a"].record.price_per_hour)
    };
    assert_eq!(list(Configured, 1.0, false), (Configured, 1.0));
    assert_eq!(list(Configured, 2.0, false), (Configured, 1.0));
    assert_eq!(list(Failed, 2.0, false), (Configured, 1.0));
    assert_eq!(list(Draining, 2.0, true), (Failed, 2.0));
    assert_eq!(list(Idle, 3.0, false), (Failed, 2.0));
    inventory.forget_all_but(&[]);
    inventory.apply(machine("a", Idle, 3.0));
    assert_eq!(inventory["a"].state, Idle);
}
