//! Two hundred nodes in two clusters move to a new image, under steady demand and seeded faults.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::{Instant, sleep};

use super::{
    assert_promises_held,
    faults::{self, FaultKind},
    history::History,
    player::Player,
    rig::Rig,
    sample_budgets,
    settling::{Settling, collect_endings},
};
use crate::simulator::Takedown;

const DEMAND: [(&str, usize); 2] = [("web", 100), ("batch", 100)];
const OFFERINGS: &str = r#"[{"flavor": "c2-7", "count": 260}, {"flavor": "c2-15", "count": 4, "create_timeout": "3s"}]"#;
const FLAGS: &str = "--roll=outdated --roll-wait=1m --unhealthy-after=5s --reboot-wait=5s";
const PATIENCE: Duration = Duration::from_mins(20);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it takes several minutes; ./dev roll runs it"]
async fn day_two_two_hundred_nodes_move_to_a_new_image_under_faults() {
    let seed = super::seed_from_environment();
    println!("seed {seed}");
    let rig = Rig::start(seed, 2, OFFERINGS, FLAGS).await;
    let history = RefCell::<History>::default();
    let mut players = Player::all(&rig, &history, seed);
    let began = Instant::now();
    for player in &mut players {
        player.set_demand(&DEMAND);
    }
    while !players.iter().all(Player::is_demand_met) {
        assert!(began.elapsed() < PATIENCE, "the fleet does not come up");
        join_all(players.iter_mut().map(Player::tick)).await;
    }
    for (cluster, nodes) in DEMAND {
        assert_eq!(rig.simulator.cloud().serving(cluster), nodes);
        history
            .borrow_mut()
            .roll_began_with
            .insert(cluster.into(), nodes);
    }

    let began = Instant::now();
    let image = rig.simulator.cloud().publish_new_image();
    let is_over = Cell::new(false);
    let mut random = StdRng::seed_from_u64(seed);
    let lanes = faults::LANES.map(|kinds| inject_faults(&rig, kinds, random.random(), &is_over));
    let shards = players.iter_mut().map(async |player| {
        while !is_over.get() {
            player.tick().await;
        }
    });
    let (faults, ..) = tokio::join!(
        join_all(lanes),
        join_all(shards),
        sample_budgets(&rig, &history, &is_over),
        async {
            follow_roll(&rig, &history, &image).await;
            is_over.set(true);
        }
    );
    let (took, faults) = (began.elapsed(), faults.into_iter().sum::<usize>());
    rig.heal().await;
    let settling = Settling {
        rig: &rig,
        history: &history,
        players,
        seed,
        patience: Duration::from_mins(3),
    };
    let history = settling.run().await;

    let bad_replies = rig.simulator.cloud().mischief_done;
    let cordons = history
        .disruptions
        .iter()
        .filter(|disruption| disruption.kind == Takedown::Cordon);
    let fewest = cordons.map(|cordon| cordon.serving).min().unwrap();
    let counts = history
        .budget_samples
        .iter()
        .flat_map(|sample| sample.clusters.values());
    let most = counts.map(|counts| counts.roll).max().unwrap();
    println!("the roll took {took:.0?}, under {faults} faults and {bad_replies} bad HTTP replies");
    println!(
        "at most {most} machines of a cluster left at once, and an eviction left at least {fewest} nodes"
    );
    assert_promises_held(seed, &history, &rig);
}

/// Slower than in the other runs, so that repairs keep up. Returns how many it injected.
async fn inject_faults(rig: &Rig, kinds: &[FaultKind], seed: u64, is_over: &Cell<bool>) -> usize {
    let mut random = StdRng::seed_from_u64(seed);
    let mut injected = 0;
    while !is_over.get() {
        sleep(Duration::from_millis(random.random_range(1000..8000))).await;
        let kind = *kinds.choose(&mut random).unwrap();
        // These two are an operator's doing, and would keep the roll from ending.
        if !matches!(kind, FaultKind::OrderRoll | FaultKind::UncordonDrained) {
            injected += usize::from(rig.inject(kind, &mut random).await);
        }
    }
    injected
}

/// Ends when no machine is outdated. Until then, it does what the findings ask of an operator.
async fn follow_roll(rig: &Rig, history: &RefCell<History>, image: &str) {
    let began = Instant::now();
    loop {
        sleep(Duration::from_secs(2)).await;
        collect_endings(rig, history).await;
        let api = &rig.processes.lock().await[0];
        let said = api.cli("roll status").await.out;
        assert!(
            began.elapsed() < PATIENCE,
            "the roll does not end:\n{said}{}",
            api.cli("stuck").await.out
        );
        if said.contains("it was stopped") {
            api.cli("roll resume").await;
        }
        // A machine whose Replace the run has made fail keeps its server until a person decides.
        let lost_keys = rig.harm.borrow().machines_with_lost_keys.clone();
        let cloud = rig.simulator.cloud();
        let mut old = cloud.live().filter(|server| server.image() != image);
        if old.all(|server| lost_keys.contains(&server.name)) {
            return;
        }
    }
}
